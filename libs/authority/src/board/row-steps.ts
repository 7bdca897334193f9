import type { Step } from "#protocol/board/mutations";
import type { Row, StoredRow } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import { JsonText, textOf } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { State } from "#state/state";
import { textBytes } from "#state/table";
import { Transaction } from "#state/transaction";
import { Catalog, type CatalogLimits } from "./catalog.ts";
import type { RecordedStep, Verdict } from "./record.ts";
import { quote, Rejection } from "./rejection.ts";
import { parseRow, rowsOf, rowText, WrittenRow } from "./tables.ts";

export interface RowLimits extends CatalogLimits {
  /** Bounds a row too, so that each can be written again. */
  mutationBytesMax: number;
  changeBytesMax: number;
}

type StepOf<Kind extends Step["kind"]> = Extract<Step, { kind: Kind }>;

/** A column may be named `constructor` or `__proto__`, so only a row's own fields count. */
function field(row: Row, name: string): Json {
  return Object.hasOwn(row, name) ? (row[name] as Json) : null;
}

/** With `id` first. V8 is also ten times slower to add `_seq` to a copy that begins with a spread. */
function copyOf({ id, ...columns }: Row): Row {
  return { id, ...columns };
}

function oldValues(old: StoredRow, next: Row): Row {
  const differs = (name: string): boolean =>
    field(old, name) !== field(next, name) && textOf(field(old, name)) !== textOf(field(next, name));
  const changed = Object.keys({ ...old, ...next }).filter(differs);
  return {
    id: old.id,
    ...Object.fromEntries(changed.map((name) => [name, field(old, name)])),
    _seq: old._seq,
  };
}

/** A row in a change is held as text, again in the record's text, and again in the bytes of the append. */
const copiesInChange = 3;

/** Works out what a mutation's steps would do to a board, without doing it. Throws a `Rejection`. */
export class RowSteps {
  /** The size of the stored rows that it has read, or that its change repeats. The rest is bounded by the request. */
  storedBytes = 0;
  /** By how much the rows would grow. */
  growth = 0;
  readonly catalog: Catalog;
  readonly #tx: Transaction;
  readonly #seq: number;
  readonly #limits: RowLimits;
  readonly #hold: (bytes: number) => void;
  /** The `_seq` of each stored row that an `expect` has read, by entity and id. That pays for changing it once. */
  #seqs: Map<string, number> | undefined;

  /** `hold` is told of the memory that the change takes, and may throw. */
  constructor(state: State, seq: number, limits: RowLimits, hold: (bytes: number) => void) {
    this.#tx = new Transaction(state);
    this.#seq = seq;
    this.#limits = limits;
    this.#hold = hold;
    this.catalog = new Catalog(state, limits, hold);
  }

  *run(steps: Step[]): Task<Verdict> {
    const changes: RecordedStep[] = [];
    let affected = 0;
    for (const [index, step] of steps.entries()) {
      try {
        yield;
        const change = yield* this.#step(step);
        if (!change) continue;
        changes.push(change);
        affected += change.kind === "delete" ? change.ids.length : change.rows.length;
      } catch (error) {
        if (error instanceof Rejection && steps.length > 1)
          error.error.details = { ...error.error.details, step: index };
        throw error;
      }
    }
    return { kind: "rows", steps: changes, affected, columns: this.catalog.changedColumns() };
  }

  #step(step: Step): Task<RecordedStep | undefined> {
    this.catalog.find(step.entity);
    switch (step.kind) {
      case "insert":
        return this.#insert(step);
      case "update":
        return this.#update(step);
      case "delete":
        return this.#delete(step);
      case "check":
        return this.#check(step);
    }
  }

  *#insert({ entity, rows, onConflict }: StepOf<"insert">): Task<RecordedStep> {
    assertDistinct(entity, rows);
    const change = { kind: "insert" as const, entity, rows: [] as JsonText[], before: [] as JsonText[] };
    for (const given of rows) {
      if (onConflict === "reject") this.#mustBeAbsent(entity, given.id);
      const old = this.#read(entity, given.id);
      const row = copyOf(given);
      change.rows.push(this.#write(entity, row, old));
      if (old) change.before.push(this.#inChange(rowText(oldValues(yield* parseRow(old), row))));
      yield;
    }
    return change;
  }

  *#update(step: StepOf<"update">): Task<RecordedStep> {
    const { entity, rows } = step;
    assertDistinct(entity, rows);
    const increments = new Map(Object.entries(step.increment ?? {}));
    const edits = new Map<string, Row>(rows.map((row) => [row.id, row]));
    for (const id of increments.keys()) if (!edits.has(id)) edits.set(id, { id });
    for (const id of edits.keys()) yield this.#mustExist(entity, id);
    yield* this.#expect(step);

    const change = { kind: "update" as const, entity, rows: [] as JsonText[], before: [] as JsonText[] };
    for (const edit of edits.values()) {
      const oldText = this.#read(entity, edit.id) as string;
      const old = yield* parseRow(oldText);
      const edited = { ...old, ...edit };
      const amounts = increments.get(edit.id);
      const row = amounts ? { ...edited, ...sums(entity, edited, amounts) } : edited;
      const written = this.#write(entity, row, oldText);
      this.#checkSize(entity, row.id, written.text);
      change.rows.push(written);
      yield;
      change.before.push(this.#inChange(rowText(oldValues(old, row))));
      yield;
    }
    return change;
  }

  *#delete(step: StepOf<"delete">): Task<RecordedStep> {
    const { entity } = step;
    yield* this.#expect(step);
    const change = { kind: "delete" as const, entity, ids: [] as string[], before: [] as JsonText[] };
    for (const id of step.ids) {
      yield;
      const old = this.#read(entity, id);
      if (!old) continue;
      this.#tx.delete(rowsOf(entity), id);
      this.growth -= old.length;
      change.ids.push(id);
      change.before.push(this.#inChange(old));
    }
    return change;
  }

  *#check(step: StepOf<"check">): Task<undefined> {
    for (const id of step.exists ?? []) yield this.#mustExist(step.entity, id);
    for (const id of step.absent ?? []) yield this.#mustBeAbsent(step.entity, id);
    yield* this.#expect(step);
    return undefined;
  }

  /** Takes over `row`, and makes it the stored form. */
  #write(entity: string, row: Row, old: string | undefined): JsonText {
    const columns = this.catalog.findOrCreate(entity);
    for (const name of Object.keys(row)) {
      if (name === "id" || name === "_seq") continue;
      const value = row[name] as Json;
      if (value === null) delete row[name];
      else columns.admitValue(row.id, name, value);
    }
    row._seq = this.#seq;
    const text = rowText(row);
    this.#tx.set(rowsOf(entity), row.id, text);
    this.growth += text.length - (old?.length ?? 0);
    this.#hold(copiesInChange * textBytes(text));
    return new WrittenRow(row.id, text);
  }

  #inChange(text: string): JsonText {
    this.#hold(copiesInChange * textBytes(text));
    return new JsonText(text);
  }

  #exists(entity: string, id: string): boolean {
    return this.#tx.get(rowsOf(entity), id) !== undefined;
  }

  /** The text of a row that is about to be changed. */
  #read(entity: string, id: string): string | undefined {
    const text = this.#tx.get(rowsOf(entity), id);
    if (text && !this.#seqs?.delete(`${entity}\0${id}`)) this.#charge(text);
    return text;
  }

  *#seqOf(entity: string, id: string): Task<number | null> {
    const text = this.#tx.get(rowsOf(entity), id);
    if (text === undefined) return null;
    if (this.#tx.hasWritten(rowsOf(entity), id)) return this.#seq;
    this.#seqs ??= new Map();
    const name = `${entity}\0${id}`;
    if (!this.#seqs.has(name)) {
      this.#charge(text);
      this.#seqs.set(name, (yield* parseRow(text))._seq);
    }
    return this.#seqs.get(name) as number;
  }

  #charge(text: string): void {
    this.storedBytes += Buffer.byteLength(text);
    const max = this.#limits.changeBytesMax;
    if (this.storedBytes <= max) return;
    throw new Rejection(
      "LimitExceeded",
      `the rows that this mutation touches are past the limit of ${max} bytes; split it into smaller ones`,
      { limit: "changeBytesMax", max },
    );
  }

  #checkSize(entity: string, id: string, text: string): void {
    const max = this.#limits.mutationBytesMax;
    if (Buffer.byteLength(text) <= max) return;
    throw new Rejection(
      "LimitExceeded",
      `${describe(entity, id)} would grow past the limit of ${max} bytes`,
      {
        entity,
        id,
        limit: "mutationBytesMax",
        max,
      },
    );
  }

  #mustExist(entity: string, id: string): void {
    if (this.#exists(entity, id)) return;
    throw new Rejection("RowNotFound", `${describe(entity, id)} does not exist`, { entity, id });
  }

  #mustBeAbsent(entity: string, id: string): void {
    if (!this.#exists(entity, id)) return;
    throw new Rejection("DuplicateId", `${describe(entity, id)} already exists`, { entity, id });
  }

  *#expect({ entity, expect }: StepOf<"update" | "delete" | "check">): Task {
    for (const [id, expected] of Object.entries(expect ?? {})) {
      yield;
      const actual = yield* this.#seqOf(entity, id);
      if (actual === expected) continue;
      const found = actual === null ? "does not exist" : `is at _seq ${actual}`;
      throw new Rejection("StaleRow", `${describe(entity, id)} ${found}, but _seq ${expected} was expected`, {
        entity,
        id,
        expected,
        actual,
      });
    }
  }
}

function describe(entity: string, id: string): string {
  return `row ${quote(id)} of ${quote(entity)}`;
}

function assertDistinct(entity: string, rows: Row[]): void {
  if (rows.length < 2) return;
  const seen = new Set<string>();
  for (const { id } of rows) {
    if (seen.has(id))
      throw new Rejection("DuplicateId", `${describe(entity, id)} is given twice`, { entity, id });
    seen.add(id);
  }
}

function sums(entity: string, row: Row, amounts: Record<string, number>): Record<string, number> {
  const sum = (column: string, amount: number): number => {
    const details = { entity, id: row.id, column };
    const where = `column ${quote(column)} of ${describe(entity, row.id)}`;
    const current = field(row, column) ?? 0;
    if (typeof current !== "number") {
      throw new Rejection("TypeMismatch", `${where} is not a number, so it cannot be incremented`, details);
    }
    if (Math.abs(current + amount) <= Number.MAX_SAFE_INTEGER) return current + amount;
    throw new Rejection(
      "LimitExceeded",
      `${where} would pass 2^53 - 1, beyond which sums are rounded`,
      details,
    );
  };
  const wanted = Object.entries(amounts).filter(([column]) => column !== "_seq");
  return Object.fromEntries(wanted.map(([column, amount]) => [column, sum(column, amount)]));
}
