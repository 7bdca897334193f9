import { ruleLimits } from "#protocol/board/limits";
import { quote, Rejection } from "#protocol/board/rejection";
import type { Row, StoredRow } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { JsonText, textOf } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import { renamed } from "#state/fields";
import { forEachLoaded, scanEachLoaded } from "#state/stored-table";
import type { Scan } from "#state/table";
import { textBytes } from "#state/table";
import type { Write } from "#state/transaction";
import type { EntityDraft } from "./catalog.ts";
import { idsReferringTo, type RowChange, reindex } from "./indexes.ts";
import { isWatched, mirror, type Running, runningJob } from "./job.ts";
import { discreetly, type UserWrites } from "./policy/user-writes.ts";
import type { RecordedStep } from "./record.ts";
import { checkNoneOrphaned, checkParentsExist, linksFrom, linksTo } from "./references.ts";
import { checkRequired, checkSize } from "./row-rules.ts";
import { parseRow, rowText, WrittenRow } from "./tables.ts";
import type { Workspace } from "./workspace.ts";

/** A stored row, as text and parsed. */
export interface Old {
  text: string;
  row: StoredRow;
}

/** A row in a change is held as text, again in the record's text, and again in the bytes of the append. */
const copiesInChange = 3;
/** A parsed row that is kept until the mutation ends, beside its text. */
const parsedFactor = 8;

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

/** One step's changes to one entity. `changes` is kept only where rules need it. */
export interface OpenStep {
  entity: EntityDraft;
  recorded: RecordedStep;
  changes: RowChange[] | undefined;
  /** Of a user's own step: who judges it, and the rows to store at its end. A cascade passes over policies. */
  byUser?: { user: UserWrites; held: [id: string, text: string | undefined][] } | undefined;
}

/**
 * Writes one mutation's rows, and holds them to the board's rules. Types and required columns are checked at each
 * row, unique indexes at the end of each step, and references at the end of the mutation. Throws a `Rejection`.
 */
export class RowWriter {
  readonly steps: RecordedStep[] = [];
  /** By how much the rows would grow. */
  growth = 0;
  readonly #space: Workspace;
  readonly #user: UserWrites | undefined;
  readonly #job: Running | undefined;
  /** For entities with rules: each row as the mutation found it and as it leaves it. */
  readonly #net = new Map<EntityDraft, Map<string, RowChange>>();
  readonly #rowTables = new Set<string>();
  #rowWrites = 0;
  #unnamedRows = 0;
  /** The `_seq` of each stored row that has been read for it alone, by entity and id. That pays for changing it once. */
  #seqs: Map<string, number> | undefined;

  constructor(space: Workspace, user: UserWrites | undefined) {
    this.#user = user;
    this.#space = space;
    this.#job = runningJob(space.base);
  }

  exists({ rows }: EntityDraft, id: string): boolean {
    return this.#space.tx.get(rows, id) !== undefined;
  }

  /** The text of a row that is about to be changed. */
  read({ name, rows }: EntityDraft, id: string): string | undefined {
    const text = this.#space.tx.get(rows, id);
    if (text && !this.#seqs?.delete(`${name}\0${id}`)) this.#space.charge(Buffer.byteLength(text));
    return text && renamed(text, rows.toShown);
  }

  *seqOf({ name, rows }: EntityDraft, id: string): Task<number | null> {
    const { tx, seq } = this.#space;
    const text = tx.get(rows, id);
    if (text === undefined) return null;
    if (tx.hasWritten(rows, id)) return seq;
    this.#seqs ??= new Map();
    const key = `${name}\0${id}`;
    if (!this.#seqs.has(key)) {
      this.#space.charge(Buffer.byteLength(text));
      this.#seqs.set(key, (yield* parseRow(text))._seq);
    }
    return this.#seqs.get(key) as number;
  }

  /** How many more rows may be changed that the request does not name. */
  get unnamedRoom(): number {
    return ruleLimits.matchedRowsMax - this.#unnamedRows;
  }

  countUnnamed(rows: number, { name }: EntityDraft): void {
    this.#unnamedRows += rows;
    if (this.unnamedRoom >= 0) return;
    const max = ruleLimits.matchedRowsMax;
    const message = `conditions and cascades would change more than ${max} rows, the last of them in ${quote(name)}; change fewer at a time`;
    throw new Rejection("LimitExceeded", message, { entity: name, limit: "matchedRowsMax", max });
  }

  open(kind: RecordedStep["kind"], entity: EntityDraft, isCascade = false): OpenStep {
    const { name, shape, rows } = entity;
    const recorded: RecordedStep =
      kind === "delete"
        ? { kind, entity: name, ids: [], before: [] }
        : { kind, entity: name, rows: [], before: [] };
    const hasRules = shape.indexes || shape.referrers || (this.#job && isWatched(this.#job, entity));
    this.steps.push(recorded);
    this.#rowTables.add(rows.name);
    const byUser = this.#user && !isCascade ? { user: this.#user, held: [] } : undefined;
    return { entity, recorded, changes: hasRules ? [] : undefined, byUser };
  }

  /** Takes over `row`, and makes it the stored form. Answers the length of its text. `next` has set `drawn`. */
  *write(step: OpenStep, row: Row, old: Old | undefined, drawn: readonly string[] = []): Task<number> {
    const { entity, recorded, changes, byUser } = step;
    const { tx, seq, asker } = this.#space;
    byUser?.user.checkColumns(entity, row);
    for (const name of Object.keys(row)) {
      if (name === "id" || name === "_seq") continue;
      const value = row[name] as Json;
      if (value !== null) entity.admitValue(row.id, name, value);
      else if (delete row[name]) entity.typeOf(name);
    }
    for (const { name, required } of entity.ruledColumns) if (required) checkRequired(entity.name, row, name);
    row._seq = seq;
    if (byUser) yield* byUser.user.checkWrite(entity, row, old?.row, drawn);
    const text = rowText(row);
    checkSize(entity.name, row.id, text, asker.limits);
    const stored = renamed(text, entity.rows.toStored);
    if (byUser) byUser.held.push([row.id, stored]);
    else tx.set(entity.rows, row.id, stored);
    this.#rowWrites++;
    this.growth += text.length - (old?.text.length ?? 0);
    asker.hold((copiesInChange + (changes ? parsedFactor : 0)) * textBytes(text));
    if ("rows" in recorded) recorded.rows.push(new WrittenRow(row.id, text));
    changes?.push({ id: row.id, old: old?.row, row });
    yield;
    if (old) recorded.before.push(this.#inChange(rowText(oldValues(old.row, row)), 0));
    return text.length;
  }

  *remove({ entity, recorded, changes, byUser }: OpenStep, id: string, text: string): Task {
    if (byUser) {
      yield* byUser.user.checkRule(entity, "delete", yield* parseRow(text));
      byUser.held.push([id, undefined]);
    } else this.#space.tx.delete(entity.rows, id);
    this.#rowWrites++;
    this.growth -= text.length;
    if ("ids" in recorded) recorded.ids.push(id);
    recorded.before.push(this.#inChange(text, changes ? parsedFactor : 0));
    changes?.push({ id, old: yield* parseRow(text) });
    yield;
  }

  /** Ends a step, and adds those that follow from its deletes. */
  *close(step: OpenStep): Task {
    const { entity, changes, byUser } = step;
    if (byUser) yield* forEachLoaded(byUser.held, ([id, text]) => this.#space.tx.set(entity.rows, id, text));
    if (changes) yield* byUser ? discreetly(this.#cascade(step)) : this.#cascade(step);
  }

  *#cascade(first: OpenStep): Task {
    yield* this.#index(first);
    const deletes = [first];
    for (const { entity, recorded } of deletes) {
      if (recorded.kind !== "delete" || recorded.ids.length === 0) continue;
      for (const { child: name, column, index, onDelete } of yield* linksTo(this.#space, entity)) {
        if (onDelete === "restrict") continue;
        const child = this.#space.catalog.findOrEmpty(name);
        const ids: string[] = [];
        const referrersOf = (parent: string): Scan<string> => idsReferringTo(this.#space, index, parent);
        yield* scanEachLoaded(recorded.ids, referrersOf, (id) => {
          this.countUnnamed(1, child);
          ids.push(id);
          return true;
        });
        if (ids.length === 0) continue;
        yield* forEachLoaded(ids, (id) => this.exists(child, id));
        const step = this.open(onDelete === "cascade" ? "delete" : "update", child, true);
        for (const id of ids) {
          const text = this.read(child, id) as string;
          const row = onDelete === "setNull" && (yield* parseRow(text));
          yield* row
            ? this.write(step, { ...row, [column]: null }, { text, row })
            : this.remove(step, id, text);
        }
        yield* this.#index(step);
        deletes.push(step);
      }
    }
  }

  /** Ends the mutation. Answers what it writes besides rows, if anything. */
  *finish(): Task<Write[] | undefined> {
    const space = this.#space;
    const changed = [...this.#net].map(([entity, changes]) => ({ entity, changes: [...changes.values()] }));
    const user = this.#user;
    for (const { entity, changes } of user ? changed : [])
      for (const link of linksFrom(space, entity))
        yield* (user as UserWrites).checkParentsReadable(link, changes);
    yield* user ? discreetly(this.#checkReferences(changed)) : this.#checkReferences(changed);
    if (this.#job) yield* mirror(space, this.#job, changed);
    return space.tx.writeCount > this.#rowWrites ? yield* space.tx.netWrites(this.#rowTables) : undefined;
  }

  *#checkReferences(changed: { entity: EntityDraft; changes: RowChange[] }[]): Task {
    const space = this.#space;
    for (const { entity, changes } of changed) {
      for (const link of linksFrom(space, entity)) yield* checkParentsExist(space, link, changes);
      if (changes.every(({ row }) => row)) continue;
      for (const link of yield* linksTo(space, entity))
        if (link.onDelete === "restrict") yield* checkNoneOrphaned(space, link, changes);
    }
  }

  *#index({ entity, changes = [] }: OpenStep): Task {
    yield* reindex(this.#space, entity.name, entity.shape.indexes ?? [], changes);
    const net = this.#net.get(entity) ?? new Map<string, RowChange>();
    for (const change of changes) net.set(change.id, { ...change, old: (net.get(change.id) ?? change).old });
    this.#net.set(entity, net);
  }

  #inChange(text: string, furtherCopies: number): JsonText {
    this.#space.asker.hold((copiesInChange + furtherCopies) * textBytes(text));
    return new JsonText(text);
  }
}
