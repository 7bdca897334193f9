import { bind, conjuncts, type Filter, partsOf } from "#protocol/board/filter";
import { ruleLimits } from "#protocol/board/limits";
import { Order, type Place } from "#protocol/board/order";
import type { Action } from "#protocol/board/policy";
import { quote, Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { OrderBy, Where } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import type { Task } from "#protocol/task";
import { renamed } from "#state/fields";
import { forEachLoaded, scanEachLoaded } from "#state/stored-table";
import type { Transaction } from "#state/transaction";
import type { EntityDraft } from "../catalog.ts";
import { ruleFor } from "../policy/rules.ts";
import { noRows, parseRow } from "../tables.ts";
import { lookupBytes, type Workspace } from "../workspace.ts";
import { Guard } from "./guard.ts";
import { idealIndex, plan, type Search, type Source } from "./plan.ts";
import { type Exists, holds } from "./truth.ts";

export interface Match {
  id: string;
  text: string;
  /** Absent where the rows came in order. */
  place?: Place;
}

export interface Query {
  where?: Where | undefined;
  orderBy?: OrderBy | undefined;
  /** Cursors. Only the rows past the first, up to and with the second, match. */
  after?: string | undefined;
  through?: string | undefined;
  /** The row around an `$exists`. */
  outer?: ((column: string) => Json) | undefined;
  /** For a policy's own searches, which the user's policies do not limit. */
  seesAll?: boolean;
  /** In place of the user's. */
  guard?: Guard;
}

/** Rows are fetched in batches, so that those which are not in memory are loaded together. Each is twice the last. */
const batchRows = { first: 64, max: 4096 };
const entriesPerStep = 256;
/** What planning a subquery counts as, for each row around it. */
const subqueryBytes = 4 * lookupBytes;
/** What a listed value counts as, and an index for each condition. */
const planningBytes = 24;

/** Below this many rows in all, each source of a search gives a whole page. */
const mergeRowsMin = 256;

/**
 * Finds the rows of one entity that match a `where`, and that the workspace's user, if it has one, may read. It never
 * reads more than its workspace allows.
 */
export class RowSearch implements Search {
  readonly filter: Filter;
  readonly order: Order;
  readonly after: Place | undefined;
  readonly afterId: string | undefined;
  readonly #through: Place | undefined;
  readonly #space: Workspace;
  readonly #parts: Filter[];
  readonly #seesAll: boolean;
  readonly #guard: Guard | undefined;
  /** Under a guard, they are chosen on first use, since that may take searches of its own. */
  #sources: Source[] | undefined;
  #unserved: Filter[] = [];

  constructor(
    space: Workspace,
    readonly entity: EntityDraft,
    { where = {}, orderBy, after, through, outer, seesAll = false, guard }: Query,
  ) {
    const { claims, user } = space.asker;
    const typeOf = entity.typeOf.bind(entity);
    this.#space = space;
    this.filter = bind(where, { entity: entity.name, typeOf, claims, outer });
    this.#parts = partsOf(this.filter);
    this.order = new Order(entity, orderBy);
    const start = after === undefined ? undefined : this.order.placeAt(after);
    [this.after, this.afterId] = [start?.place, start?.id];
    this.#through = through === undefined ? undefined : this.order.placeAt(through).place;
    this.#seesAll = seesAll;
    const own = guard ?? (user && !seesAll ? guardOf(space, entity, "read") : undefined);
    this.#guard = own?.allowsAll ? undefined : own;
    this.#sources = this.#guard ? undefined : plan(this);
    // An `$exists` is bound and planned for each row around it, so this must cover all of that work.
    const partBytes = lookupBytes + planningBytes * (entity.shape.indexes?.length ?? 0);
    let bytes = lookupBytes * (this.#sources?.length ?? 0) + partBytes * this.#parts.length;
    for (const part of this.#parts)
      if ("operandChars" in part)
        bytes += part.operandChars + (part.kind === "in" ? planningBytes * part.listed : 0);
    space.charge(bytes);
  }

  /** The indexes that it uses, if any. */
  get index(): string | undefined {
    return [...new Set(this.#sources?.flatMap(({ index }) => index ?? []))].join() || undefined;
  }

  get hasSubquery(): boolean {
    return this.#parts.some(({ kind }) => kind === "exists");
  }

  get tx(): Transaction {
    return this.#space.tx;
  }

  /** The first `limit` matches, in order. */
  *first(limit: number): Task<Match[]> {
    if (limit === 0) return [];
    const sources = this.#sources ?? (yield* this.#plan());
    const [only, other] = sources;
    const isLong = other && limit * sources.length >= mergeRowsMin && Number.isFinite(limit);
    if (this.#guard && isLong && sources.every(({ isOrdered }) => isOrdered))
      return yield* this.#merge(sources, limit);
    const found = new Map<string, Match>();
    const needsNoParse = !other && !!only?.isExact && only.isOrdered && !this.#through;
    for (const source of sources) yield* this.#take(source, limit, needsNoParse, found);
    return (needsNoParse ? [...found.values()] : this.#sorted(found.values())).slice(0, limit);
  }

  /** How many rows match, or `limit` if that is fewer. */
  *count(limit = Number.POSITIVE_INFINITY): Task<number> {
    const sources = this.#sources ?? (yield* this.#plan());
    if (!sources.every(({ isExact }) => isExact) || this.after || this.#through)
      return (yield* this.first(limit)).length;
    if (conjuncts(this.filter).length === 0 && !this.#guard)
      return Math.min(this.tx.size(this.entity.rows), limit);
    // Two sources may have the same row.
    const seen = sources.length > 1 ? new Set<string>() : undefined;
    let [count, entries] = [0, 0];
    for (const source of sources) {
      yield;
      for (const id of source.ids()) {
        if (count === limit) return count;
        if (id === undefined) {
          yield;
          continue;
        }
        if (!this.#space.scan("entry")) throw this.#tooMany();
        this.#space.charge(lookupBytes / 8);
        if (seen) this.#space.asker.hold(lookupBytes + id.length);
        count = seen ? seen.add(id).size : count + 1;
        if (++entries % entriesPerStep === 0) yield;
      }
    }
    return count;
  }

  /** Whether a row matches, which need not be a stored one. */
  *matches(row: Row): Task<boolean> {
    return (!this.#guard || (yield* this.#guard.allows(row))) && (yield* this.#holdsOf(row));
  }

  #holdsOf(row: Row): Task<boolean> {
    const exists = (part: Exists, outer: Row): Task<boolean> =>
      subquery(this.#space, this.entity, part, outer, this.#seesAll);
    return holds(this.filter, row, exists, this.#parts);
  }

  /** Whether any row matches. */
  *any(): Task<boolean> {
    const found = new Map<string, Match>();
    // Any one will do, so the order of its source does not matter.
    for (const source of this.#sources ?? (yield* this.#plan()))
      if (found.size === 0)
        yield* this.#take({ ...source, isOrdered: !source.isBlind }, 1, source.isExact, found);
    return found.size > 0;
  }

  *#plan(): Task<Source[]> {
    const { sources, unserved } = yield* (this.#guard as Guard).plan(this);
    [this.#sources, this.#unserved] = [sources, unserved];
    return sources;
  }

  /**
   * The first matches of many ordered sources, such as one for each of a user's projects. They are read in the order
   * of their first rows, and each only as far as it can still add to the page.
   */
  *#merge(sources: Source[], limit: number): Task<Match[]> {
    const loadFirst = (id: string): boolean => {
      this.tx.get(this.entity.rows, id);
      return false;
    };
    yield* scanEachLoaded(sources, (source) => source.ids(), loadFirst);
    const heads: (Match & { source: Source })[] = [];
    for (const source of sources) {
      const head = new Map<string, Match>();
      yield* this.#take(source, 1, false, head);
      for (const match of head.values()) heads.push({ ...match, source });
    }
    let found = new Map<string, Match>();
    let through = this.#through;
    let sortAt = limit;
    for (const { source, place } of this.#sorted(heads)) {
      if (through && this.order.compare(place as Place, through) > 0) break;
      yield* this.#take(source, limit, false, found, through);
      if (found.size < sortAt) continue;
      const kept = this.#sorted(found.values()).slice(0, limit);
      found = new Map(kept.map((match) => [match.id, match]));
      [through, sortAt] = [kept.at(-1)?.place, 1.25 * limit];
    }
    return this.#sorted(found.values()).slice(0, limit);
  }

  #sorted<Each extends Match>(matches: Iterable<Each>): Each[] {
    return [...matches].sort((a, b) => this.order.compare(a.place as Place, b.place as Place));
  }

  /** Adds a source's matches, until no later one of it can be among the first `limit`. */
  *#take(
    source: Source,
    limit: number,
    needsNoParse: boolean,
    found: Map<string, Match>,
    through = this.#through,
  ): Task {
    const space = this.#space;
    const { rows } = this.entity;
    const ids = source.ids()[Symbol.iterator]();
    yield;
    let count = 0;
    let isPastEnd = false;
    let lastGroup: string | undefined;
    for (let size = Math.min(limit, batchRows.first); ; size = Math.min(2 * size, batchRows.max)) {
      const batch: Match[] = [];
      const wanted = source.isExact && source.isOrdered ? Math.min(size, limit - count) : size;
      for (let next = ids.next(); !next.done; next = ids.next()) {
        const id = next.value;
        if (id !== undefined && batch.push({ id, text: "" }) === wanted) break;
        if (id === undefined || batch.length % entriesPerStep === 0) yield;
      }
      let bytes = 0;
      yield* forEachLoaded(batch, (match) => {
        // Past this, the charges below end the search before they come to the row.
        if (bytes > space.asker.limits.changeBytesMax) return;
        match.text = space.tx.get(rows, match.id) ?? "";
        bytes += match.text.length;
      });
      space.asker.hold(bytes + lookupBytes * batch.length);

      for (const match of batch) {
        if (match.text === "") continue;
        if (!space.scan("row")) throw this.#tooMany();
        const size = Math.max(match.text.length, lookupBytes);
        // If it has read little but the answer, it is the answer that is too large.
        if (!space.hasRoom(size) && space.scannedRows > 2 * Math.min(count, limit) + 1)
          throw this.#tooMany("changeBytesMax");
        space.charge(size);
        match.text = renamed(match.text, rows.toShown);
        if (!needsNoParse) {
          yield;
          const row = yield* parseRow(match.text);
          // First, since all else that is asked of a row can fail, and name it.
          if (this.#guard && !source.isExact && !(yield* this.#guard.allows(row))) continue;
          const place = this.order.placeOf(row);
          const group = source.groupOf?.(match.id, place);
          if (group !== lastGroup && (count >= limit || isPastEnd)) return;
          lastGroup = group;
          if (this.after && this.order.compare(place, this.after) <= 0) continue;
          if (!source.isExact && !(yield* this.#holdsOf(row))) continue;
          if (through && this.order.compare(place, through) > 0) {
            isPastEnd = true;
            continue;
          }
          match.place = place;
        }
        found.set(match.id, match);
        if (++count === limit && source.isOrdered) return;
      }
      if (batch.length < wanted) return;
    }
  }

  #tooMany(limit: "scannedRowsMax" | "changeBytesMax" = "scannedRowsMax"): Rejection {
    const { name: entity, shape } = this.entity;
    const columns = idealIndex(this, this.#unserved);
    const [max, unit] =
      limit === "scannedRowsMax" ? [ruleLimits[limit], "rows"] : [this.#space.asker.limits[limit], "bytes"];
    const details = { entity, limit, max };
    const problem = `the search of ${quote(entity)} would read more than ${max} ${unit}`;
    const equal = conjuncts(this.filter).flatMap((part) =>
      part.kind === "in" || part.kind === "null" ? part.column : [],
    );
    // Only the columns that are compared for equality may stand in any order.
    const leads = (own: string[]): boolean =>
      columns.every((column, at) =>
        equal.includes(column) ? own.slice(0, columns.length).includes(column) : own[at] === column,
      );
    const remedy = conjuncts(this.filter).some(({ kind }) => kind === "or")
      ? "; give each branch of its $or an index, narrow it, or use SQL"
      : ", and no other index would help; narrow it, or use SQL";
    if (columns.length === 0 || shape.indexes?.some((index) => leads(index.columns)))
      return new Rejection("LimitExceeded", problem + remedy, details);
    return new Rejection("IndexNeeded", `${problem}; create an index on ${JSON.stringify(columns)}`, {
      ...details,
      columns,
    });
  }
}

/** Whether an `$exists` finds a row for this one of `entity`. */
function* subquery(
  space: Workspace,
  entity: EntityDraft,
  { entity: name, where }: Exists,
  row: Row,
  seesAll: boolean,
): Task<boolean> {
  const inner = seesAll ? space.catalog.findOrEmpty(name) : space.entity(name);
  if (inner.rows.name === noRows.name) return false;
  space.charge(subqueryBytes);
  const outer = (column: string): Json => (entity.typeOf(column) ? field(row, column) : null);
  return yield* new RowSearch(space, inner, { where, outer, seesAll }).any();
}

function newGuard(space: Workspace, entity: EntityDraft, rule: Where): Guard {
  return new Guard(space, entity, rule, {
    exists: (part, row) => subquery(space, entity, part, row, true),
    first: (inner, where, limit) =>
      new RowSearch(space, inner, { seesAll: true, guard: newGuard(space, inner, where) }).first(limit),
  });
}

const guards = new WeakMap<Workspace, Map<string, Guard>>();

/** One of an entity's rules, for the workspace's user. */
export function guardOf(space: Workspace, entity: EntityDraft, action: Action): Guard {
  const own = guards.get(space) ?? new Map<string, Guard>();
  guards.set(space, own);
  const key = `${action} ${entity.name}`;
  const guard = own.get(key) ?? newGuard(space, entity, ruleFor(space, entity, action));
  own.set(key, guard);
  return guard;
}

/** By id, the texts of those of these rows that exist and that the workspace's user may read. */
export function* readableRows(
  space: Workspace,
  entity: EntityDraft,
  ids: Iterable<string>,
): Task<Map<string, string>> {
  const { rows } = entity;
  const found = new Map<string, string>();
  yield* forEachLoaded(new Set(ids), (id) => {
    const text = space.tx.get(rows, id);
    const bytes = Math.max(text?.length ?? 0, lookupBytes);
    space.charge(bytes);
    space.asker.hold(bytes);
    if (text !== undefined) found.set(id, text);
  });
  const guard = guardOf(space, entity, "read");
  for (const [id, stored] of found) {
    const text = renamed(stored, rows.toShown);
    if (guard.allowsAll || (yield* guard.allows(yield* parseRow(text)))) found.set(id, text);
    else found.delete(id);
    yield;
  }
  return found;
}
