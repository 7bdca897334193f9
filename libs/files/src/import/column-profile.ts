import type { ColumnType } from "#protocol/board/rows";
import { converted } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import {
  codePattern,
  type Parser,
  type Parsers,
  parsersFor,
  unguardFormula,
  usualParsers,
  withOffset,
} from "../cells.ts";

export interface Example {
  place: number;
  value: Json;
}

type ValueKind = "string" | "number" | "boolean" | "object";

const allParsers = Object.keys(usualParsers) as Parser[];
/** A number with a unit, a currency, brackets or odd separators, or a date with a short year. */
const nearNumber = /^[^\p{L}\d]{0,3}\p{Nd}[\p{Nd}.,'\s/-]{0,40}\D{0,6}$/u;
export const isoDate = /^\d{4}-\d\d-\d\d/;

/** What the values of one column have in common, in memory that does not grow with their number. */
export class ColumnProfile {
  /** The first value of each kind. Blank text has none, since it fits every type. */
  readonly kinds = new Map<ValueKind, Example>();
  /** For each parser, the first text that it does not fit. */
  readonly mismatches = new Map<Parser, Example>();
  /** The first text whose value depends on the decimal mark, or on the order of day and month. */
  readonly ambiguous: { decimal?: Example; date?: Example } = {};
  /** The first text that a number would not print as, and the first date that is not in ISO 8601. */
  readonly respelled: { point?: Example; comma?: Example; date?: Example } = {};
  /** The first text with the apostrophe that guards a formula. */
  guarded: Example | undefined;
  /** The first text that is empty, or only white space. */
  blank: Example | undefined;
  /** The first date that does not say its offset from UTC. */
  unzoned: Example | undefined;
  /** The first number, as against text, that the column's type cannot hold. */
  misfit: Example | undefined;
  /** In a decimal column, the first number with more digits than a spreadsheet shows. */
  noisy: Example | undefined;
  hasComma = false;
  readonly parsers: Parsers;
  readonly #type: ColumnType | undefined;
  #values = 0;
  #nearNumbers = 0;
  #fitting = allParsers;

  /** `type` is the one that the column must have, if that is known. */
  constructor(type?: ColumnType) {
    this.#type = type;
    this.parsers = parsersFor(type);
  }

  get mostlyNumeric(): boolean {
    return this.#nearNumbers * 2 >= this.#values;
  }

  fits(parser: Parser): boolean {
    return !this.mismatches.has(parser);
  }

  add(value: Exclude<Json, null>, place: number): void {
    const text = typeof value === "string" ? value.trim() : undefined;
    if (text === "") {
      this.blank ??= { place, value };
      return;
    }
    const kind = typeof value as ValueKind;
    if (!this.kinds.has(kind)) this.kinds.set(kind, { place, value });
    this.#values++;
    if (typeof value === "number") this.#weigh(value, place);
    if (text === undefined) return;
    if (unguardFormula(value as string) !== value) this.guarded ??= { place, value };
    if (nearNumber.test(text) || codePattern.test(text)) this.#nearNumbers++;
    if (this.#fitting.length > 0) this.#read(text, { place, value });
  }

  #weigh(value: number, place: number): void {
    const type = this.#type;
    if (type === "decimal" && asShown(value) !== value) this.noisy ??= { place, value };
    if ((type === "decimal" || type === "integer") && converted(value, type) === undefined)
      this.misfit ??= { place, value };
  }

  #read(text: string, example: Example): void {
    const read: Partial<Record<Parser, Json>> = {};
    for (const parser of this.#fitting) {
      read[parser] = this.parsers[parser](text);
      if (read[parser] !== undefined) continue;
      this.mismatches.set(parser, example);
      this.#fitting = this.#fitting.filter((other) => other !== parser);
    }
    if (differ(read.point, read.comma)) this.ambiguous.decimal ??= example;
    if (differ(read.dmy, read.mdy)) this.ambiguous.date ??= example;
    this.hasComma ||= text.includes(",");
    if (String(read.point ?? text) !== text) this.respelled.point ??= example;
    if (String(read.comma ?? text) !== text) this.respelled.comma ??= example;
    const date = read.dmy ?? read.mdy;
    if (typeof date === "string" && withOffset(date) !== date) this.unzoned ??= example;
    if (this.#type === "date" ? date !== text : !isoDate.test(text)) this.respelled.date ??= example;
  }
}

/** A spreadsheet shows 15 digits. Those after them are what its binary arithmetic left behind. */
export function asShown(value: number): number {
  return Number.isInteger(value) ? value : Number(value.toPrecision(15));
}

function differ(one: Json | undefined, other: Json | undefined): boolean {
  return one !== undefined && other !== undefined && one !== other;
}
