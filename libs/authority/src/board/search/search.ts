import { bind, conjuncts, evaluate, type Filter, partsOf } from "#protocol/board/filter";
import { ruleLimits } from "#protocol/board/limits";
import { Order, type Place } from "#protocol/board/order";
import { quote, Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { OrderBy, Where } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import type { Task } from "#protocol/task";
import { renamed } from "#state/fields";
import type { State } from "#state/state";
import { forEachLoaded } from "#state/stored-table";
import type { Table } from "#state/table";
import type { EntityDraft } from "../catalog.ts";
import { parseRow } from "../tables.ts";
import { lookupBytes, type Workspace } from "../workspace.ts";
import { isInLong, isLong } from "./long-values.ts";
import { idealIndex, plan, type Search, type Source } from "./plan.ts";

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
}

/** Rows are fetched in batches, so that those which are not in memory are loaded together. Each is twice the last. */
const batchRows = { first: 64, max: 4096 };
const entriesPerStep = 256;
/** What planning a subquery counts as, for each row around it. */
const subqueryBytes = 4 * lookupBytes;

/** Finds the rows of one entity that match a `where`. It never reads more than its workspace allows. */
export class RowSearch implements Search {
  readonly filter: Filter;
  readonly order: Order;
  readonly after: Place | undefined;
  readonly afterId: string | undefined;
  readonly #through: Place | undefined;
  readonly #space: Workspace;
  readonly #parts: Filter[];
  readonly #sources: Source[];

  constructor(
    space: Workspace,
    readonly entity: EntityDraft,
    { where = {}, orderBy, after, through, outer }: Query,
  ) {
    const { claims } = space.asker;
    const typeOf = entity.typeOf.bind(entity);
    this.#space = space;
    this.filter = bind(where, { entity: entity.name, typeOf, claims, outer });
    this.#parts = partsOf(this.filter);
    this.order = new Order(entity, orderBy);
    const start = after === undefined ? undefined : this.order.placeAt(after);
    [this.after, this.afterId] = [start?.place, start?.id];
    this.#through = through === undefined ? undefined : this.order.placeAt(through).place;
    this.#sources = plan(this);
    let bytes = lookupBytes * (this.#sources.length + this.#parts.length);
    for (const part of this.#parts)
      if ("operandChars" in part)
        bytes += part.operandChars + (part.kind === "in" ? 8 * part.values.size : 0);
    space.charge(bytes);
  }

  /** The indexes that it uses, if any. */
  get index(): string | undefined {
    return [...new Set(this.#sources.flatMap(({ index }) => index ?? []))].join() || undefined;
  }

  get hasSubquery(): boolean {
    return this.#parts.some(({ kind }) => kind === "exists");
  }

  stateFor(table: Table<string, string>): State {
    return this.#space.tx.stateFor(table);
  }

  /** The first `limit` matches, in order. */
  *first(limit: number): Task<Match[]> {
    const found = new Map<string, Match>();
    const [only, other] = this.#sources;
    const needsNoParse = !other && !!only?.isExact && only.isOrdered && !this.#through;
    for (const source of limit > 0 ? this.#sources : [])
      yield* this.#take(source, limit, needsNoParse, found);
    const matches = [...found.values()];
    if (!needsNoParse) matches.sort((a, b) => this.order.compare(a.place as Place, b.place as Place));
    return matches.slice(0, limit);
  }

  /** How many rows match, or `limit` if that is fewer. */
  *count(limit = Number.POSITIVE_INFINITY): Task<number> {
    const [only, other] = this.#sources;
    if (other || !only?.isExact || this.after || this.#through) return (yield* this.first(limit)).length;
    if (conjuncts(this.filter).length === 0)
      return Math.min(this.stateFor(this.entity.rows).size(this.entity.rows), limit);
    let count = 0;
    for (const _ of only.ids()) {
      if (count === limit) break;
      if (!this.#space.scan("entry")) throw this.#tooMany();
      this.#space.charge(lookupBytes / 8);
      if (++count % entriesPerStep === 0) yield;
    }
    return count;
  }

  /** Whether the `where` is true of a row, which need not be a stored one. */
  *matches(row: Row): Task<boolean> {
    const found = new Map<Filter, boolean>();
    for (const part of this.#parts) {
      if (part.kind !== "contains") continue;
      const value = field(row, part.column);
      if (isLong(value)) found.set(part, yield* isInLong(part, value));
    }
    let truth = evaluate(this.filter, row, found);
    for (const part of this.#parts) {
      if (truth !== undefined) break;
      if (part.kind !== "exists") continue;
      found.set(part, yield* this.#exists(part, row));
      truth = evaluate(this.filter, row, found);
    }
    return truth === true;
  }

  *#exists({ entity, where }: Filter & { kind: "exists" }, row: Row): Task<boolean> {
    const inner = this.#space.catalog.find(entity);
    if (!inner) return false;
    this.#space.charge(subqueryBytes);
    const outer = (column: string): Json => (this.entity.typeOf(column) ? field(row, column) : null);
    const search = new RowSearch(this.#space, inner, { where, outer });
    const found = new Map<string, Match>();
    // Any one will do, so the order of its source does not matter.
    for (const source of search.#sources)
      if (found.size === 0) yield* search.#take({ ...source, isOrdered: true }, 1, source.isExact, found);
    return found.size > 0;
  }

  /** Adds a source's matches, until no later one of it can be among the first `limit`. */
  *#take(source: Source, limit: number, needsNoParse: boolean, found: Map<string, Match>): Task {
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
        if (batch.push({ id: next.value, text: "" }) === wanted) break;
        if (batch.length % entriesPerStep === 0) yield;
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
        space.charge(Math.max(match.text.length, lookupBytes));
        match.text = renamed(match.text, rows.toShown);
        if (!needsNoParse) {
          yield;
          const row = yield* parseRow(match.text);
          const place = this.order.placeOf(row);
          const group = source.groupOf?.(match.id, place);
          if (group !== lastGroup && (count >= limit || isPastEnd)) return;
          lastGroup = group;
          if (this.after && this.order.compare(place, this.after) <= 0) continue;
          if (!source.isExact && !(yield* this.matches(row))) continue;
          if (this.#through && this.order.compare(place, this.#through) > 0) {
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

  #tooMany(): Rejection {
    const { name: entity, shape } = this.entity;
    const columns = idealIndex(this);
    const max = ruleLimits.scannedRowsMax;
    const details = { entity, limit: "scannedRowsMax", max };
    const problem = `the search of ${quote(entity)} would read more than ${max} rows`;
    const leads = (own: string[]): boolean =>
      columns.every((column) => own.slice(0, columns.length).includes(column));
    if (columns.length === 0 || shape.indexes?.some((index) => leads(index.columns)))
      return new Rejection(
        "LimitExceeded",
        `${problem}, and no other index would help; narrow it, or use SQL`,
        details,
      );
    return new Rejection("IndexNeeded", `${problem}; create an index on ${JSON.stringify(columns)}`, {
      ...details,
      columns,
    });
  }
}
