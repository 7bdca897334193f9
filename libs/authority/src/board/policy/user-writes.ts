// What policies add to the judging of a user's mutation.
import type { Amounts, Step } from "#protocol/board/mutations";
import { type Action, fillSequence, type Policy } from "#protocol/board/policy";
import { describeColumn, describeRow, quote, Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Json, JsonObject } from "#protocol/json";
import { textOf } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { EntityDraft } from "../catalog.ts";
import type { RowChange } from "../indexes.ts";
import { danglingReference, type Link } from "../references.ts";
import { guardOf, readableRows } from "../search/search.ts";
import { policies } from "../tables.ts";
import type { Workspace } from "../workspace.ts";

const actionOf: Record<Step["kind"], Action> = {
  insert: "insert",
  update: "update",
  updateWhere: "update",
  delete: "delete",
  deleteWhere: "delete",
  check: "read",
};

/**
 * The rules of a step must see the board as it was before that step, or a new membership could vouch for itself. So
 * a step's rows are written only at its end. The methods throw a `Rejection`.
 */
export class UserWrites {
  readonly #space: Workspace;
  /** Of the step's entity. */
  #policy: Policy = {};
  #writable: Set<string> | undefined;
  /** Of the rows that the step names, those that exist and may be read. */
  #readable = new Set<string>();

  constructor(space: Workspace) {
    this.#space = space;
  }

  /** `ids` are those that the step names. */
  *begin(entity: EntityDraft, step: Step, ids: Iterable<string>): Task {
    const policy = this.#space.base.get(policies, entity.name) ?? {};
    if (policy !== this.#policy) this.#writable = policy.writable && new Set(policy.writable);
    this.#policy = policy;
    const action = actionOf[step.kind];
    const mayUpdate =
      step.kind === "insert" && (step.onConflict === "merge" || step.onConflict === "replace");
    if (!policy[action] && !(mayUpdate && policy.update))
      throw denied(entity, action, `${quote(entity.name)} has no policy that lets a user ${action} rows`);
    this.#readable = new Set((yield* readableRows(this.#space, entity, ids)).keys());
  }

  sees(id: string): boolean {
    return this.#readable.has(id);
  }

  /** Before a number is drawn, since even a failure could tell what it was. */
  checkDraw(entity: EntityDraft, row: Row, column: string, sequence: string, amounts: Amounts = {}): void {
    const { sequences = {} } = this.#policy;
    let isFit = Object.hasOwn(sequences, column) && !Object.hasOwn(amounts, column);
    const granted = fillSequence(isFit ? (sequences[column] as string) : "", (name) => {
      const value = field(row, name);
      isFit &&= typeof value !== "object" && !Object.hasOwn(amounts, name);
      return isFit ? String(value) : "";
    });
    if (isFit && granted === sequence) return;
    const message = `a user may not number ${describeColumn(entity.name, column)} from the sequence ${quote(sequence)}`;
    throw denied(entity, "insert", message, { id: row.id, column });
  }

  /** Before the row's values are admitted, which would add the columns that are new. */
  checkColumns(entity: EntityDraft, row: Row): void {
    for (const name of Object.keys(row))
      if (row[name] !== null && entity.typeOf(name) === undefined) throw entity.unknown(name);
  }

  /** `row` is as it would be stored. `drawn` has the columns that `next` has set. */
  *checkWrite(entity: EntityDraft, row: Row, old: Row | undefined, drawn: readonly string[]): Task {
    const action = old ? "update" : "insert";
    if (old) yield* this.checkRule(entity, action, old);
    const { sequences = {} } = this.#policy;
    for (const column of Object.keys({ ...old, ...row, ...(!old && defaultsOf(entity)) })) {
      if (column === "id" || column === "_seq" || drawn.includes(column)) continue;
      if (this.#writable?.has(column) ?? !Object.hasOwn(sequences, column)) continue;
      if (old && Object.hasOwn(sequences, column))
        checkStays(entity, row, old, column, sequences[column] as string);
      const before = old ? field(old, column) : (entity.column(column)?.default ?? null);
      if (isSame(before, field(row, column))) continue;
      const message = `a user may not set ${describeColumn(entity.name, column)}`;
      throw denied(entity, action, message, { id: row.id, column });
    }
    yield* this.checkRule(entity, action, row);
  }

  *checkRule(entity: EntityDraft, action: Action, row: Row): Task {
    if (yield* guardOf(this.#space, entity, action).allows(row)) return;
    const message = `the policy does not let this user ${action} ${describeRow(entity.name, row.id)}`;
    throw denied(entity, action, message, { id: row.id });
  }

  /** At the end of the mutation. `changes` are the child's, and only the user's own steps give it a new parent. */
  *checkParentsReadable(link: Link, changes: readonly RowChange[]): Task {
    const targetOf = (row: Row | undefined): string | null =>
      (row ? field(row, link.column) : null) as string;
    const moved = changes.filter(({ old, row }) => targetOf(row) !== null && targetOf(row) !== targetOf(old));
    if (moved.length === 0) return;
    const targets = moved.map(({ row }) => targetOf(row) as string);
    const parent = this.#space.entity(link.parent);
    const readable = yield* readableRows(this.#space, parent, targets);
    for (const [at, target] of targets.entries()) {
      if (readable.has(target)) continue;
      const { id } = moved[at] as RowChange;
      throw parent.stored ? danglingReference(link, id, target) : referenceToHidden(link, id);
    }
  }
}

/** Runs the board's own rules, which see every row, and takes from a rejection what it says of other rows. */
export function* discreetly<Result>(rules: Task<Result>): Task<Result> {
  try {
    return yield* rules;
  } catch (error) {
    if (!(error instanceof Rejection)) throw error;
    const { _tag, details = {} } = error.error;
    const { entity, id, columns, limit, max } = details as JsonObject & { entity: string; id: string };
    if (_tag === "ReferenceViolation")
      throw new Rejection(_tag, "a row cannot be deleted, since another refers to it", {});
    if (_tag === "UniqueViolation") {
      const names = (columns as string[]).map(quote).join(" and ");
      const message = `${describeRow(entity, id)} has the same ${names} as another, which must be unique`;
      throw new Rejection(_tag, message, { entity, id, columns: columns as Json });
    }
    if (limit === undefined || entity === undefined) throw error;
    const message = `the write, with its indexes and cascades, is past the limit ${limit} of ${max}`;
    throw new Rejection(_tag, message, { limit, max: max as Json });
  }
}

/** A number that was carried to another sequence would collide with a later one, and a unique index then stops that sequence. */
function checkStays(entity: EntityDraft, row: Row, old: Row, numbered: string, pattern: string): void {
  if (field(row, numbered) === null) return;
  fillSequence(pattern, (column) => {
    if (isSame(field(old, column), field(row, column))) return "";
    const message = `a user may not change ${describeColumn(entity.name, column)} in a row that keeps its ${quote(numbered)}`;
    throw denied(entity, "update", message, { id: row.id, column });
  });
}

function denied({ name }: EntityDraft, action: Action, message: string, details = {}): Rejection {
  return new Rejection("PolicyDenied", message, { entity: name, action, ...details });
}

/** For a parent entity that has no policy, and so may not be named. */
function referenceToHidden({ child, column }: Link, id: string): Rejection {
  const message = `column ${quote(column)} of ${describeRow(child, id)} refers to a row that does not exist`;
  return new Rejection("ReferenceViolation", message, { entity: child, id, column });
}

/** A column that is given as null has lost its default, which is a change too. */
function defaultsOf({ ruledColumns }: EntityDraft): object {
  return Object.fromEntries(ruledColumns.map(({ name }) => [name, null]));
}

function isSame(a: Json, b: Json): boolean {
  return a === b || (typeof a === "object" && typeof b === "object" && textOf(a) === textOf(b));
}
