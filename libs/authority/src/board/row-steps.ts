import { decimalOf } from "#protocol/board/decimal";
import { ruleLimits } from "#protocol/board/limits";
import { type Amounts, idsIn, type Step } from "#protocol/board/mutations";
import { describeRow, quote, Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import { field, fits, sum } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import type { Task } from "#protocol/task";
import type { EntityDraft } from "./catalog.ts";
import { checkMatches, type Past } from "./checks.ts";
import { UserWrites } from "./policy/user-writes.ts";
import type { Judgement } from "./record.ts";
import { setField } from "./row-rules.ts";
import { type Old, type OpenStep, RowWriter } from "./row-writer.ts";
import { type Match, RowSearch } from "./search/search.ts";
import { parseRow, rowText, sequences } from "./tables.ts";
import { columnBytes, lookupBytes, type Workspace } from "./workspace.ts";

type StepOf<Kind extends Step["kind"]> = Extract<Step, { kind: Kind }>;

/** With `id` first. V8 is also ten times slower to add `_seq` to a copy that begins with a spread. */
function copyOf({ id, ...columns }: Row): Row {
  return { id, ...columns };
}

/** Works out what a mutation's steps would do to a board, without doing it. Throws a `Rejection`. */
export class RowSteps {
  readonly #space: Workspace;
  readonly #writer: RowWriter;
  readonly #user: UserWrites | undefined;
  readonly #past: Past | undefined;
  /** With `returning`: by row id, its entity and what its increments and sequences came to. */
  readonly #returned: Map<string, { entity: string; values: Map<string, Json> }> | undefined;
  #returnedChars = 0;

  constructor(space: Workspace, returning: boolean | undefined, past: Past | undefined) {
    this.#space = space;
    this.#user = space.asker.user && new UserWrites(space);
    this.#writer = new RowWriter(space, this.#user);
    this.#past = past;
    this.#returned = returning ? new Map() : undefined;
  }

  /** By how much the rows would grow. */
  get growth(): number {
    return this.#writer.growth;
  }

  *run(steps: Step[]): Task<Judgement> {
    const writer = this.#writer;
    let affected = 0;
    for (const [index, step] of steps.entries()) {
      try {
        yield;
        const entity = this.#entityOf(step);
        if (this.#user) yield* this.#user.begin(entity, step, idsIn(step));
        const written = yield* this.#step(entity, step);
        if (!written) continue;
        affected +=
          written.recorded.kind === "delete" ? written.recorded.ids.length : written.recorded.rows.length;
        if (written.changes || written.byUser) yield* writer.close(written);
      } catch (error) {
        if (error instanceof Rejection && steps.length > 1)
          error.error.details = { ...error.error.details, step: index };
        throw error;
      }
    }
    const writes = yield* writer.finish();
    const columns = this.#space.catalog.changedColumns();
    for (const { default: value = "" } of columns?.flatMap((entity) => entity.columns) ?? [])
      yield this.#space.charge(columnBytes + JSON.stringify(value).length);
    const values =
      this.#returned && [...this.#returned].map(([id, own]) => [id, Object.fromEntries(own.values)]);
    return {
      verdict: {
        kind: "rows",
        steps: writer.steps,
        affected,
        columns,
        values: values && JSON.stringify(Object.fromEntries(values)),
      },
      effect: writes && { writes },
    };
  }

  #entityOf(step: Step): EntityDraft {
    const space = this.#space;
    const creates =
      step.kind === "insert" && (step.rows.length > 0 || hasFields(step.increment) || hasFields(step.next));
    return creates && !this.#user ? space.catalog.findOrCreate(step.entity) : space.entity(step.entity);
  }

  /** For a row that the step names. One that its user may not read is as good as absent. */
  #sees(id: string): boolean {
    return this.#user?.sees(id) ?? true;
  }

  #step(entity: EntityDraft, step: Step): Task<OpenStep | undefined> {
    switch (step.kind) {
      case "insert":
        return this.#insert(entity, step);
      case "update":
        return this.#update(entity, step);
      case "delete":
        return this.#delete(entity, step);
      case "updateWhere":
        return this.#updateWhere(entity, step);
      case "deleteWhere":
        return this.#deleteWhere(entity, step);
      case "check":
        return this.#check(entity, step);
    }
  }

  *#insert(entity: EntityDraft, { rows, onConflict, increment, next }: StepOf<"insert">): Task<OpenStep> {
    const writer = this.#writer;
    const step = writer.open("insert", entity);
    for (const given of withNamed(entity, rows, increment, next)) {
      const { id } = given;
      const [amounts, numbered] = [own(increment, id), own(next, id)];
      if (onConflict === "reject") this.#mustBeAbsent(entity, id);
      const isSeen = this.#sees(id);
      const text = isSeen ? writer.read(entity, id) : undefined;
      const old = text === undefined ? undefined : { text, row: yield* parseRow(text) };
      const kept = onConflict === "replace" ? undefined : old?.row;
      const isSkipped = kept && onConflict === "skip";
      const row = isSkipped ? kept : kept ? { ...kept, ...given } : this.#withDefaults(entity, copyOf(given));
      const drawn: string[] = [];
      for (const [column, sequence] of Object.entries(numbered ?? {})) {
        if (isSkipped || column === "_seq") continue;
        // A row that is there keeps its number, so that none is lost.
        const number = kept ? field(kept, column) : null;
        if (number === null) {
          this.#user?.checkDraw(entity, row, column, sequence, amounts);
          drawn.push(column);
        }
        setField(row, column, number ?? this.#draw(sequence));
      }
      if (amounts && !isSkipped) add(entity, row, amounts);
      if (isSkipped) yield;
      else yield* writer.write(step, row, old, drawn);
      // Only a user who could have made this row learns that its id is taken.
      if (!isSeen && writer.exists(entity, id)) throw duplicate(entity, id);
      if (amounts || numbered) this.#giveBack(entity, row, { ...amounts, ...numbered });
    }
    return step;
  }

  *#update(entity: EntityDraft, given: StepOf<"update">): Task<OpenStep> {
    const edits = withNamed(entity, given.rows, given.increment);
    for (const { id } of edits) yield this.#mustExist(entity, id);
    yield* this.#expect(entity, given);
    const step = this.#writer.open("update", entity);
    for (const edit of edits) {
      const text = this.#writer.read(entity, edit.id) as string;
      yield* this.#edit(step, { text, row: yield* parseRow(text) }, edit, own(given.increment, edit.id));
    }
    return step;
  }

  *#updateWhere(entity: EntityDraft, { where, set = {}, increment }: StepOf<"updateWhere">): Task<OpenStep> {
    // A misspelt column is an error even when no row matches.
    for (const column of Object.keys({ ...set, ...increment })) entity.typeOf(column);
    const matches = yield* this.#matches(entity, where);
    const step = this.#writer.open("update", entity);
    const addedBytes = rowText({ id: "", ...set, ...increment }).length;
    for (const { id, text } of matches) {
      this.#space.charge(addedBytes);
      yield* this.#edit(step, { text, row: yield* parseRow(text) }, { ...set, id }, increment);
    }
    return step;
  }

  *#edit(step: OpenStep, old: Old, edit: Row, amounts: Amounts | undefined): Task {
    const row = { ...old.row, ...edit };
    if (amounts) {
      add(step.entity, row, amounts);
      this.#giveBack(step.entity, row, amounts);
    }
    yield* this.#writer.write(step, row, old);
    yield;
  }

  *#delete(entity: EntityDraft, given: StepOf<"delete">): Task<OpenStep> {
    yield* this.#expect(entity, given);
    const step = this.#writer.open("delete", entity);
    for (const id of new Set(given.ids)) {
      const text = this.#sees(id) && this.#writer.read(entity, id);
      if (text) yield* this.#writer.remove(step, id, text);
      else yield;
    }
    return step;
  }

  *#deleteWhere(entity: EntityDraft, { where }: StepOf<"deleteWhere">): Task<OpenStep> {
    const matches = yield* this.#matches(entity, where);
    const step = this.#writer.open("delete", entity);
    for (const { id, text } of matches) yield* this.#writer.remove(step, id, text);
    return step;
  }

  *#matches(entity: EntityDraft, where: StepOf<"deleteWhere">["where"]): Task<Match[]> {
    const matches = yield* new RowSearch(this.#space, entity, { where }).first(this.#writer.unnamedRoom + 1);
    this.#writer.countUnnamed(matches.length, entity);
    return matches;
  }

  *#check(entity: EntityDraft, step: StepOf<"check">): Task<undefined> {
    for (const id of step.exists ?? []) yield this.#mustExist(entity, id);
    for (const id of step.absent ?? []) yield this.#mustBeAbsent(entity, id);
    yield* this.#expect(entity, step);
    yield* checkMatches(this.#space, entity, step, this.#past);
    return undefined;
  }

  /** As in SQL, a column that is given as null does not take its default. */
  #withDefaults({ ruledColumns }: EntityDraft, row: Row): Row {
    for (const { name, default: value } of ruledColumns) {
      if (value === undefined || Object.hasOwn(row, name)) continue;
      this.#space.charge(name.length + JSON.stringify(value).length);
      setField(row, name, value);
    }
    return row;
  }

  #draw(sequence: string): number {
    const { tx } = this.#space;
    const number = (tx.get(sequences, sequence) ?? 0) + 1;
    this.#space.charge(lookupBytes + sequence.length);
    if (!Number.isSafeInteger(number))
      throw new Rejection("LimitExceeded", `sequence ${quote(sequence)} has reached 2^53 - 1`, { sequence });
    tx.set(sequences, sequence, number);
    return number;
  }

  #giveBack({ name: entity }: EntityDraft, row: Row, columns: object): void {
    if (!this.#returned) return;
    const { id } = row;
    const returned = this.#returned.get(id) ?? { entity, values: new Map() };
    if (returned.entity !== entity) {
      const message = `the receipt cannot tell ${describeRow(entity, id)} from that of ${quote(returned.entity)}`;
      throw new Rejection("DuplicateId", message, { entity, id });
    }
    this.#returned.set(id, returned);
    this.#returnedChars += id.length;
    for (const column of Object.keys(columns)) {
      const value = column === "_seq" ? null : field(row, column);
      if (typeof value !== "number" && typeof value !== "string") continue;
      returned.values.set(column, value);
      this.#returnedChars += column.length + String(value).length + 8;
    }
    const limit = this.#user ? "userReturnedCharsMax" : "returnedCharsMax";
    const max = ruleLimits[limit];
    if (this.#returnedChars <= max) return;
    const message = `the values to return are past the limit of ${max} characters`;
    throw new Rejection("LimitExceeded", message, { limit, max });
  }

  #mustExist(entity: EntityDraft, id: string): void {
    if (this.#sees(id) && this.#writer.exists(entity, id)) return;
    throw new Rejection("RowNotFound", `${describeRow(entity.name, id)} does not exist`, {
      entity: entity.name,
      id,
    });
  }

  #mustBeAbsent(entity: EntityDraft, id: string): void {
    if (this.#sees(id) && this.#writer.exists(entity, id)) throw duplicate(entity, id);
  }

  *#expect(entity: EntityDraft, { expect }: StepOf<"update" | "delete" | "check">): Task {
    for (const [id, expected] of Object.entries(expect ?? {})) {
      yield;
      const actual = this.#sees(id) ? yield* this.#writer.seqOf(entity, id) : null;
      if (actual === expected) continue;
      const found = actual === null ? "does not exist" : `is at _seq ${actual}`;
      const message = `${describeRow(entity.name, id)} ${found}, but _seq ${expected} was expected`;
      throw new Rejection("StaleRow", message, { entity: entity.name, id, expected, actual });
    }
  }
}

function duplicate({ name: entity }: EntityDraft, id: string): Rejection {
  return new Rejection("DuplicateId", `${describeRow(entity, id)} already exists`, { entity, id });
}

function hasFields(object: object | undefined): boolean {
  return object !== undefined && Object.keys(object).length > 0;
}

function own<Value>(byId: Record<string, Value> | undefined, id: string): Value | undefined {
  return byId && Object.hasOwn(byId, id) ? byId[id] : undefined;
}

/** The rows, which must be distinct, and then an empty one for each further id that the maps name. */
function withNamed({ name: entity }: EntityDraft, rows: Row[], ...maps: (object | undefined)[]): Row[] {
  if (rows.length < 2 && maps.every((map) => !map)) return rows;
  const byId = new Map<string, Row>();
  for (const row of rows) {
    const { id } = row;
    if (byId.has(id))
      throw new Rejection("DuplicateId", `${describeRow(entity, id)} is given twice`, { entity, id });
    byId.set(id, row);
  }
  for (const id of maps.flatMap((map) => Object.keys(map ?? {}))) if (!byId.has(id)) byId.set(id, { id });
  return [...byId.values()];
}

function add(entity: EntityDraft, row: Row, amounts: Amounts): void {
  for (const [column, given] of Object.entries(amounts)) {
    if (column === "_seq") continue;
    const isDecimal = entity.typeOf(column) === "decimal";
    const amount = isDecimal && typeof given === "number" ? decimalOf(given) : given;
    const current = field(row, column) ?? (isDecimal ? "0" : 0);
    const fault = (tag: "TypeMismatch" | "LimitExceeded", problem: string): Rejection =>
      new Rejection(tag, `column ${quote(column)} of ${describeRow(entity.name, row.id)} ${problem}`, {
        entity: entity.name,
        id: row.id,
        column,
      });
    if (isDecimal ? !fits(current, "decimal") : typeof current !== "number")
      throw fault("TypeMismatch", "is not a number, so it cannot be incremented");
    if (typeof amount !== typeof current)
      throw fault("TypeMismatch", `cannot be incremented by ${JSON.stringify(given)}`);
    const total = sum(current as number | string, amount as number | string);
    if (total === undefined)
      throw fault(
        "LimitExceeded",
        isDecimal ? "would pass 20 digits" : "would pass 2^53 - 1, beyond which sums are rounded",
      );
    setField(row, column, total);
  }
}
