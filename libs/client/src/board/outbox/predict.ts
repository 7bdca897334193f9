// What a live result will be once an outbox's writes are applied. The node still judges them. No I/O.
import { decimalOf } from "#protocol/board/decimal";
import { bind, evaluate, type Filter, partsOf, type Scope } from "#protocol/board/filter";
import { defaultEntity } from "#protocol/board/limits";
import type { Amounts, Step } from "#protocol/board/mutations";
import { Order } from "#protocol/board/order";
import type { ParsedInput } from "#protocol/board/procedures";
import { Rejection } from "#protocol/board/rejection";
import type { ColumnType, Row, StoredRow } from "#protocol/board/rows";
import { field, fits, sum, typeOf } from "#protocol/board/values";
import type { Json, JsonObject } from "#protocol/json";
import type { LiveResult } from "../live.ts";
import { defaultLimit, own } from "../row-types.ts";
import type { ColumnDefinition } from "../schema/define.ts";
import type { BatchStep } from "../steps.ts";

export interface Edit {
  steps: readonly BatchStep[];
  /** Of a write that was accepted. */
  seq?: number | undefined;
  /** Of one that has left and has no outcome yet: if it has been applied, then after this watermark. */
  after?: number | undefined;
}

export interface Search {
  input: Partial<ParsedInput<"rows.find">> & { entity: string };
  /** From the schema. Without one, a column's type is taken from its values. */
  columns: Record<string, ColumnDefinition> | undefined;
  claims: JsonObject | undefined;
}

type Result = LiveResult<StoredRow>;

interface Known {
  /** As the node gave it, at `watermark`. */
  stored: StoredRow | undefined;
  watermark: number;
  /** As the edits so far leave it. */
  row: Row | undefined;
  /** Whether it has only the columns of the search's `select`. */
  isPartial?: boolean;
}

/** A written row is compared and ordered as if it had a `_seq` above any that a board reaches. */
const unwrittenSeq = 2 ** 52;

/**
 * Returns `base` itself if the edits do not alter it. A row that they write has `_seq` 0. `others` are results of the
 * same entity with whole rows, from which an edit can bring one into this result.
 */
export function predict(search: Search, base: Result, others: Result[], edits: Edit[]): Result {
  if (edits.every(({ seq }) => seq !== undefined && seq <= base.watermark)) return base;
  try {
    const prediction = new Prediction(search, base, others);
    for (const [place, edit] of edits.entries()) prediction.apply(edit, unwrittenSeq + place);
    return prediction.result();
  } catch (error) {
    if (error instanceof Rejection) return base;
    throw error;
  }
}

class Prediction {
  readonly #search: Search;
  readonly #base: Result;
  readonly #scope: Scope;
  readonly #known = new Map<string, Known>();
  /** The ids of the rows that are written by edits which the base may lack. */
  readonly #written = new Set<string>();
  readonly #seenTypes = new Map<string, ColumnType>();

  constructor(search: Search, base: Result, others: Result[]) {
    this.#search = search;
    this.#base = base;
    this.#scope = {
      entity: search.input.entity,
      claims: search.claims,
      typeOf: (name) => this.#typeOf(name),
    };
    for (const { rows, watermark } of others.toSorted((a, b) => a.watermark - b.watermark))
      for (const row of rows) this.#known.set(row.id, { stored: row, watermark, row });
    for (const given of base.rows) {
      const whole = search.input.select ? this.#known.get(given.id)?.stored : given;
      const row = whole?._seq === given._seq ? whole : given;
      this.#known.set(row.id, { stored: row, watermark: base.watermark, row, isPartial: row !== whole });
    }
  }

  apply(edit: Edit, _seq: number): void {
    // They have passed their schema. Only its defaults are missing.
    for (const step of edit.steps as Step[]) {
      if ((step.entity ?? defaultEntity) !== this.#scope.entity) continue;
      const write = (id: string, change: (old?: Row) => Row | undefined, amounts?: Amounts): void =>
        this.#write(edit, _seq, id, change, amounts);
      switch (step.kind) {
        case "insert":
          for (const given of withNamed(step.rows, step.increment, step.next)) {
            const { onConflict } = step;
            const inserted = (old?: Row): Row => {
              if (!old || onConflict === "replace") return { ...this.#defaults(), ...given };
              return onConflict === "merge" ? { ...old, ...given } : old;
            };
            write(given.id, inserted, own(step.increment, given.id));
          }
          break;
        case "update":
          for (const patch of withNamed(step.rows, step.increment))
            write(patch.id, (old) => old && { ...old, ...patch }, own(step.increment, patch.id));
          break;
        case "updateWhere":
          for (const { id } of this.#matches(step.where))
            write(id, (old) => ({ ...old, ...step.set, id }), step.increment);
          break;
        case "delete":
          for (const id of step.ids) write(id, () => undefined);
          break;
        case "deleteWhere":
          for (const { id } of this.#matches(step.where)) write(id, () => undefined);
      }
    }
  }

  result(): Result {
    const base = this.#base;
    if (this.#written.size === 0) return base;
    const { entity, where = {}, orderBy, cursor, limit = defaultLimit } = this.#search.input;
    const filter = bind(where, this.#scope);
    const order = new Order({ name: entity, typeOf: this.#scope.typeOf }, orderBy);
    const start = cursor === undefined ? undefined : order.placeAt(cursor).place;
    // Past the end of a full page lie rows that this client has not seen.
    const end = base.cursor === undefined ? undefined : order.placeAt(base.cursor).place;
    const inBase = new Set(base.rows.map(({ id }) => id));
    const rows = base.rows.filter(({ id }) => !this.#written.has(id));
    const placed = rows.map((row) => ({ row, place: order.placeOf(row) }));
    const keptCount = placed.length;
    let gained = 0;

    for (const id of this.#written) {
      const { stored, row } = this.#known.get(id) as Known;
      const matches = (each?: Row): boolean => !!each && isMatch(filter, each, inBase.has(id));
      const place = row && matches(row) ? order.placeOf(row) : undefined;
      gained += Number(!!place) - Number(inBase.has(id) || matches(stored));
      if (!place || (start && order.compare(place, start) <= 0) || (end && order.compare(place, end) > 0))
        continue;
      // The other rows stay in the node's order, even where a type was guessed wrongly.
      const at = placed.findIndex((other) => order.compare(place, other.place) < 0);
      placed.splice(at < 0 ? placed.length : at, 0, { row: row as StoredRow, place });
    }

    const count = base.count === undefined ? undefined : Math.max(0, base.count + gained);
    if (keptCount === base.rows.length && placed.length === keptCount && count === base.count) return base;
    const last = placed.length > limit ? placed[limit - 1] : undefined;
    return {
      ...base,
      rows: placed.slice(0, limit).map(({ row }) => (row._seq < unwrittenSeq ? row : { ...row, _seq: 0 })),
      ...(count !== undefined && { count }),
      ...(last && { cursor: order.cursorAt(last.row) }),
    };
  }

  #write(
    { seq, after }: Edit,
    _seq: number,
    id: string,
    change: (old?: Row) => Row | undefined,
    amounts: Amounts = {},
  ): void {
    const { watermark } = this.#base;
    const known = this.#known.get(id) ?? { stored: undefined, row: undefined, watermark };
    this.#known.set(id, known);
    const isIn = (at: number): boolean => seq !== undefined && seq <= at;
    if (!isIn(known.watermark)) {
      const changed = change(known.row);
      if (changed === known.row) return;
      // A row that has changed since the write left may hold it already. Only an increment would then show twice.
      const mayHoldIt = seq === undefined && after !== undefined && (known.stored?._seq ?? 0) > after;
      const row = changed && this.#completed({ ...changed, _seq }, mayHoldIt ? {} : amounts);
      if (changed && !row) return;
      known.row = row;
    }
    if (!isIn(watermark)) this.#written.add(id);
  }

  /** Undefined if the node would reject a value, which must not reach a program that trusts its types. */
  #completed(row: Row, amounts: Amounts): Row | undefined {
    const fields = new Map<string, Json | undefined>(Object.entries(row));
    for (const [column, amount] of Object.entries(amounts)) {
      const isDecimal = this.#typeOf(column) === "decimal";
      const current = field(row, column) ?? (isDecimal ? "0" : 0);
      const added = isDecimal && typeof amount === "number" ? decimalOf(amount) : amount;
      const suits = fits(current, isDecimal ? "decimal" : "float") && typeof added === typeof current;
      fields.set(column, suits ? sum(current as number | string, added as number | string) : undefined);
    }
    for (const [column, value] of fields) {
      if (value === null) fields.delete(column);
      else if (value === undefined || !fits(value, this.#typeOf(column) ?? "json")) return undefined;
    }
    return Object.fromEntries(fields) as Row;
  }

  #matches(where: NonNullable<Search["input"]["where"]>): Row[] {
    let filter: Filter;
    try {
      filter = bind(where, this.#scope);
    } catch (error) {
      // The node will reject this write. The others must still show.
      if (error instanceof Rejection) return [];
      throw error;
    }
    const selected = ["id", "_seq", ...(this.#search.input.select ?? [])];
    // A column that was not selected would pass for null.
    const needsWhole = partsOf(filter).some((part) => "column" in part && !selected.includes(part.column));
    return [...this.#known.values()].flatMap(({ row, isPartial }) =>
      row && !(isPartial && needsWhole) && evaluate(filter, row) ? [row] : [],
    );
  }

  #defaults(): JsonObject {
    const columns = Object.entries(this.#search.columns ?? {});
    return Object.fromEntries(
      columns.map(([name, column]) => [name, typeof column === "string" ? null : (column.default ?? null)]),
    ) as JsonObject;
  }

  #typeOf(column: string): ColumnType | undefined {
    if (column === "id") return "text";
    const declared = own(this.#search.columns, column);
    if (declared) return typeof declared === "string" ? declared : declared.type;
    for (const { row, stored } of this.#seenTypes.has(column) ? [] : this.#known.values()) {
      const value = (stored && field(stored, column)) ?? (row && field(row, column)) ?? null;
      if (value === null) continue;
      this.#seenTypes.set(column, typeOf(value));
      break;
    }
    return column === "_seq" ? "integer" : this.#seenTypes.get(column);
  }
}

/** Only the node can answer an `$exists`. Where it decides, a row stays in the result or out of it, as it was. */
function isMatch(filter: Filter, row: Row, wasMatch: boolean): boolean {
  const answers = new Map<Filter, boolean>();
  const assume = (part: Filter, truth: boolean): void => {
    if (part.kind === "exists") answers.set(part, truth);
    else if (part.kind === "not") assume(part.part, !truth);
    else if ("parts" in part) for (const inner of part.parts) assume(inner, truth);
  };
  assume(filter, wasMatch);
  return evaluate(filter, row, answers) === true;
}

/** The rows of a step, and an empty one for each further id that its maps name. */
function withNamed(rows: readonly Row[] = [], ...maps: (object | undefined)[]): Iterable<Row> {
  const byId = new Map<string, Row>(maps.flatMap((map) => Object.keys(map ?? {})).map((id) => [id, { id }]));
  for (const row of rows) byId.set(row.id, row);
  return byId.values();
}
