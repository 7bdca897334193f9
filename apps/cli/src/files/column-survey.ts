import type { Json } from "#protocol/json";
import { codePattern } from "./numbers.ts";
import { type Reading, readings } from "./readings.ts";

export interface Sighting {
  place: number;
  value: Json;
}

export type ValueKind = "string" | "number" | "boolean" | "object";

const allReadings = Object.keys(readings) as Reading[];
/** A number with a unit, a currency, brackets or odd separators, or a date with a short year. */
const nearNumber = /^[^\p{L}\d]{0,3}\p{Nd}[\p{Nd}.,'\s/-]{0,40}\D{0,6}$/u;
const isoDate = /^\d{4}-\d\d-\d\d/;

/** What the values of one column have in common, in memory that does not grow with their number. */
export class ColumnSurvey {
  /** The first value of each kind. Blank text has none, since it fits every type. */
  readonly kinds = new Map<ValueKind, Sighting>();
  /** For each reading, the first text that it does not fit. */
  readonly misfits = new Map<Reading, Sighting>();
  /** The first text whose value depends on the decimal mark, or on the order of day and month. */
  readonly doubts: { decimal?: Sighting; date?: Sighting } = {};
  hasComma = false;
  /** Whether any date is spelled otherwise than ISO 8601. */
  hasLocalDate = false;
  #values = 0;
  #nearNumbers = 0;
  #fitting = allReadings;

  get mostlyNumeric(): boolean {
    return this.#nearNumbers * 2 >= this.#values;
  }

  fits(reading: Reading): boolean {
    return !this.misfits.has(reading);
  }

  add(value: Exclude<Json, null>, place: number): void {
    const text = typeof value === "string" ? value.trim() : undefined;
    if (text === "") return;
    const kind = typeof value as ValueKind;
    if (!this.kinds.has(kind)) this.kinds.set(kind, { place, value });
    this.#values++;
    if (text === undefined) return;
    if (nearNumber.test(text) || codePattern.test(text)) this.#nearNumbers++;
    if (this.#fitting.length > 0) this.#read(text, { place, value });
  }

  #read(text: string, sighting: Sighting): void {
    const read: Partial<Record<Reading, Json>> = {};
    for (const reading of this.#fitting) {
      read[reading] = readings[reading](text);
      if (read[reading] !== undefined) continue;
      this.misfits.set(reading, sighting);
      this.#fitting = this.#fitting.filter((other) => other !== reading);
    }
    if (differ(read.point, read.comma)) this.doubts.decimal ??= sighting;
    if (differ(read.dmy, read.mdy)) this.doubts.date ??= sighting;
    this.hasComma ||= text.includes(",");
    this.hasLocalDate ||= !isoDate.test(text);
  }
}

function differ(one: Json | undefined, other: Json | undefined): boolean {
  return one !== undefined && other !== undefined && one !== other;
}
