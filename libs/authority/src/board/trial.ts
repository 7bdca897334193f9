import type { ChangeStep } from "#protocol/board/changes";
import type { Step } from "#protocol/board/mutations";
import type { Row, StoredRow } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import type { State } from "../state/state.ts";
import { type CatalogLimits, TrialCatalog } from "./catalog.ts";
import type { Verdict } from "./record.ts";
import { quote, Rejection } from "./rejection.ts";
import { rowsOf } from "./tables.ts";

export interface TrialLimits extends CatalogLimits {
  /** Bounds a row too, so that each can be written again. */
  mutationBytesMax: number;
  changeBytesMax: number;
  boardBytesMax: number;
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

function oldValues(old: StoredRow, next: StoredRow): Row {
  const differs = (name: string): boolean =>
    field(old, name) !== field(next, name) &&
    JSON.stringify(field(old, name)) !== JSON.stringify(field(next, name));
  const changed = Object.keys({ ...old, ...next }).filter(differs);
  return {
    id: old.id,
    ...Object.fromEntries(changed.map((name) => [name, field(old, name)])),
    _seq: old._seq,
  };
}

/** Works out what a mutation's steps would do to a board, without doing it. Throws a `Rejection`. */
export class Trial {
  /** The size of the stored rows that the change repeats. The rest of it is bounded by the request. */
  storedBytes = 0;
  readonly #state: State;
  readonly #seq: number;
  readonly #limits: TrialLimits;
  readonly #catalog: TrialCatalog;
  /** What earlier steps wrote, by entity and id; null for a row that they deleted. */
  readonly #written = new Map<string, Map<string, StoredRow | null>>();

  constructor(state: State, seq: number, limits: TrialLimits) {
    this.#state = state;
    this.#seq = seq;
    this.#limits = limits;
    this.#catalog = new TrialCatalog(state, limits);
  }

  run(steps: Step[]): Verdict {
    const changes: ChangeStep[] = [];
    let affected = 0;
    for (const [index, step] of steps.entries()) {
      try {
        const change = this.#step(step);
        if (!change) continue;
        changes.push(change);
        affected += change.kind === "delete" ? change.ids.length : change.rows.length;
      } catch (error) {
        if (error instanceof Rejection && steps.length > 1)
          error.error.details = { ...error.error.details, step: index };
        throw error;
      }
    }
    this.#checkRoom();
    return { kind: "rows", steps: changes, affected, columns: this.#catalog.changedColumns() };
  }

  #step(step: Step): ChangeStep | undefined {
    this.#catalog.find(step.entity);
    switch (step.kind) {
      case "insert":
        return this.#insert(step);
      case "update":
        return this.#update(step);
      case "delete":
        return this.#delete(step);
      case "check":
        for (const id of step.exists ?? []) this.#mustExist(step.entity, id);
        for (const id of step.absent ?? []) this.#mustBeAbsent(step.entity, id);
        this.#expect(step);
        return undefined;
    }
  }

  #insert({ entity, rows, onConflict }: StepOf<"insert">): ChangeStep {
    assertDistinct(entity, rows);
    const before: Row[] = [];
    const written = rows.map((given) => {
      if (onConflict === "reject") this.#mustBeAbsent(entity, given.id);
      const old = onConflict === "replace" ? this.#load(entity, given.id) : undefined;
      const row = this.#write(entity, copyOf(given));
      if (old) before.push(oldValues(old, row));
      return row;
    });
    return { kind: "insert", entity, rows: written, before };
  }

  #update(step: StepOf<"update">): ChangeStep {
    const { entity, rows } = step;
    assertDistinct(entity, rows);
    const increments = new Map(Object.entries(step.increment ?? {}));
    const edits = new Map<string, Row>(rows.map((row) => [row.id, row]));
    for (const id of increments.keys()) if (!edits.has(id)) edits.set(id, { id });
    for (const id of edits.keys()) this.#mustExist(entity, id);
    this.#expect(step);

    const before: Row[] = [];
    const written = [...edits.values()].map((edit) => {
      const old = this.#load(entity, edit.id) as StoredRow;
      const edited = { ...old, ...edit };
      const amounts = increments.get(edit.id);
      const row = this.#write(entity, amounts ? { ...edited, ...sums(entity, edited, amounts) } : edited);
      this.#checkSize(entity, row);
      before.push(oldValues(old, row));
      return row;
    });
    return { kind: "update", entity, rows: written, before };
  }

  #delete(step: StepOf<"delete">): ChangeStep {
    const { entity } = step;
    this.#expect(step);
    const before = step.ids.flatMap((id) => {
      const old = this.#load(entity, id);
      this.#writtenTo(entity).set(id, null);
      return old ? [old] : [];
    });
    return { kind: "delete", entity, ids: before.map(({ id }) => id), before };
  }

  /** Takes over `row`, and makes it the stored form. */
  #write(entity: string, row: Row): StoredRow {
    const columns = this.#catalog.findOrCreate(entity);
    for (const name of Object.keys(row)) {
      if (name === "id" || name === "_seq") continue;
      const value = row[name] as Json;
      if (value === null) delete row[name];
      else columns.admitValue(row.id, name, value);
    }
    row._seq = this.#seq;
    this.#writtenTo(entity).set(row.id, row as StoredRow);
    return row as StoredRow;
  }

  #writtenTo(entity: string): Map<string, StoredRow | null> {
    let rows = this.#written.get(entity);
    if (!rows) {
      rows = new Map();
      this.#written.set(entity, rows);
    }
    return rows;
  }

  #exists(entity: string, id: string): boolean {
    const written = this.#written.get(entity)?.get(id);
    return written === undefined ? this.#state.get(rowsOf(entity), id) !== undefined : written !== null;
  }

  #load(entity: string, id: string): StoredRow | undefined {
    const written = this.#written.get(entity)?.get(id);
    const text =
      written === undefined ? this.#state.get(rowsOf(entity), id) : written && JSON.stringify(written);
    if (!text) return undefined;
    this.storedBytes += Buffer.byteLength(text);
    const max = this.#limits.changeBytesMax;
    if (this.storedBytes <= max) return JSON.parse(text);
    throw new Rejection(
      "LimitExceeded",
      `the rows that this mutation touches are past the limit of ${max} bytes; split it into smaller ones`,
      { limit: "changeBytesMax", max },
    );
  }

  #checkSize(entity: string, row: StoredRow): void {
    const max = this.#limits.mutationBytesMax;
    if (Buffer.byteLength(JSON.stringify(row)) <= max) return;
    throw new Rejection(
      "LimitExceeded",
      `${describe(entity, row.id)} would grow past the limit of ${max} bytes`,
      {
        entity,
        id: row.id,
        limit: "mutationBytesMax",
        max,
      },
    );
  }

  /** A board that outgrew a node would take down each node that it failed over to, and every other board with it. */
  #checkRoom(): void {
    const max = this.#limits.boardBytesMax;
    if (this.#state.bytes() < max) return;
    let growth = 0;
    for (const [entity, rows] of this.#written) {
      for (const [id, row] of rows) {
        growth += (row ? JSON.stringify(row).length : 0) - (this.#state.get(rowsOf(entity), id)?.length ?? 0);
      }
    }
    if (growth <= 0) return;
    throw new Rejection(
      "LimitExceeded",
      `the board has reached the limit of ${max} bytes; delete rows to make room`,
      { limit: "boardBytesMax", max },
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

  #expect({ entity, expect }: StepOf<"update" | "delete" | "check">): void {
    for (const [id, expected] of Object.entries(expect ?? {})) {
      const actual = this.#load(entity, id)?._seq ?? null;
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
