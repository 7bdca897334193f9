// Which rows can alter a query's result: some of its own entity's, and some of each entity that a subquery reads.
import { bind, conjuncts, evaluate, type Filter, partsOf, type Scope } from "#protocol/board/filter";
import { Rejection } from "#protocol/board/rejection";
import { comparisonIn, conditionsOf, outerColumnsOf, rewrite, rowColumnOf } from "#protocol/board/rewrite";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Subquery, Where } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import type { Task } from "#protocol/task";
import { weigh } from "#state/table";
import type { Snapshot } from "../../machine.ts";
import { whereInForce } from "../policy/rules.ts";
import { isLong } from "../search/long-values.ts";
import { RowSearch } from "../search/search.ts";
import { parseRow } from "../tables.ts";
import { type Asker, Workspace } from "../workspace.ts";
import type { Change } from "./changes.ts";
import { type IndexKey, keysMax, keysOf } from "./index-keys.ts";

/** What all the searches that narrow one query's interests may read. Past it, they stay wide. */
const narrowingBytesMax = 256 * 1024;
/** About what these take, besides their text. */
const overheadBytes = { interest: 512, part: 320, value: 96, key: 320 };

/** What a `where` reads, apart from what lies inside its subqueries. */
function readBy(where: Where): { columns: string[]; subqueries: Subquery[] } {
  const columns = new Set<string>();
  const subqueries: Subquery[] = [];
  rewrite(where, {
    comparison(given) {
      columns.add(given.column);
      return given;
    },
    exists(given) {
      for (const column of outerColumnsOf(given.where)) columns.add(column);
      subqueries.push(given);
      return given;
    },
  });
  return { columns: [...columns], subqueries };
}

export class Interest {
  readonly keys: IndexKey[];
  readonly bytes: number;
  readonly #filter: Filter;
  readonly #columns: string[];
  /** The columns of which a `contains` reads the whole value. */
  readonly #searched: string[];
  readonly #isExact: boolean;

  /** Without `known`, any row may match. In a subquery's, each `$row` that could have any value is bound as null. */
  constructor(
    readonly entity: string,
    columns: string[],
    known: Filter | undefined,
    readonly isSubquery: boolean,
  ) {
    const filter: Filter = known ?? { kind: "and", parts: [] };
    const parts = partsOf(filter);
    this.keys = keysOf(filter, isSubquery);
    this.#filter = filter;
    this.#columns = columns;
    this.#searched = parts.flatMap((part) => (part.kind === "contains" ? part.column : []));
    this.#isExact = !!known && !isSubquery && parts.every(({ kind }) => kind !== "exists");
    this.bytes = overheadBytes.interest;
    for (const { key, shape } of this.keys) this.bytes += overheadBytes.key + weigh([key, shape]);
    for (const part of parts) {
      this.bytes += overheadBytes.part;
      if (part.kind === "range") this.bytes += weigh([part.from, part.until]);
      for (const key of part.kind === "in" ? part.values.keys() : [])
        this.bytes += overheadBytes.value + 2 * weigh(key);
    }
  }

  /** Undefined if the row alone cannot tell. */
  matches(row: Row | undefined): boolean | undefined {
    if (!row) return false;
    if (this.#searched.some((column) => isLong(field(row, column)))) return undefined;
    const truth = evaluate(this.#filter, row);
    return this.#isExact ? truth === true : truth && undefined;
  }

  /** Whether the change may have made the row match, or cease to. */
  isTouchedBy({ replaced }: Change): boolean {
    return !replaced || this.#columns.some((column) => column !== "id" && Object.hasOwn(replaced, column));
  }
}

/** They hold until the schema changes, or a row that a subquery is interested in. */
export function* interestsOf(
  { state, position }: Snapshot,
  query: { entity: string; where?: Where | undefined },
  asker: Asker,
): Task<Interest[]> {
  const limits = { ...asker.limits, changeBytesMax: narrowingBytesMax };
  // It sees every row, so neither its errors nor its cost may reach a user.
  const space = new Workspace(state, position, { ...asker, user: undefined, limits });
  const interests: Interest[] = [];

  function* add({ entity, where = {} }: Subquery, outer?: Map<string, Json>): Task {
    let filter: Filter | undefined;
    let pinned = new Map<string, Json>();
    try {
      const scope = scopeOf(space, entity, outer);
      filter = bind(where, scope);
      // Before narrowing: what a subquery implies today must not hide the rows that would change that.
      pinned = pinnedBy(filter);
      yield;
      filter = yield* narrowed(space, scope, filter, pinned);
    } catch (error) {
      // Either narrowing costs too much, or the search itself will fail once a row comes to this part of it.
      if (!(error instanceof Rejection)) throw error;
    }
    const { columns, subqueries } = readBy(where);
    const interest = new Interest(entity, columns, filter, outer !== undefined);
    asker.hold(interest.bytes);
    interests.push(interest);
    yield;
    for (const subquery of subqueries) yield* add(subquery, pinned);
  }

  const { where } = whereInForce(new Workspace(state, position, asker), query.entity, query.where);
  yield* add({ entity: query.entity, where });
  return interests;
}

function scopeOf({ catalog, asker }: Workspace, name: string, outer?: Map<string, Json>): Scope {
  const entity = catalog.findOrEmpty(name);
  return {
    entity: name,
    typeOf: (column) => entity.typeOf(column),
    claims: asker.claims,
    outer: (column) => outer?.get(column) ?? null,
  };
}

/** The columns in which all matches have one value. Only texts, since values of other types can be equal and yet differ. */
function pinnedBy(filter: Filter): Map<string, Json> {
  const pinned = new Map<string, Json>();
  for (const part of conjuncts(filter)) {
    if (part.kind === "in" && part.type === "text" && part.values.size === 1 && !part.hasNull)
      pinned.set(part.column, [...part.values.values()][0] as Json);
  }
  return pinned;
}

/** Adds to each subquery what it implies of the row: "a member of its project" becomes "in one of these projects". */
function* narrowed(space: Workspace, scope: Scope, filter: Filter, pinned: Map<string, Json>): Task<Filter> {
  if ("parts" in filter) {
    const parts: Filter[] = [];
    for (const part of filter.parts) parts.push(yield* narrowed(space, scope, part, pinned));
    return { kind: filter.kind, parts };
  }
  if (filter.kind !== "exists") return filter;
  const inner = space.catalog.find(filter.entity);
  const conditions = conditionsOf(filter.where ?? {});
  const [link] = conditions.flatMap((condition) => {
    const given = comparisonIn(condition);
    const outer = given?.operator === "eq" ? rowColumnOf(given.operand) : undefined;
    return !given || outer === undefined || pinned.has(outer) ? [] : { own: given.column, outer };
  });
  if (!inner || !link || inner.typeOf(link.own) !== scope.typeOf(link.outer)) return filter;

  const $and = conditions.filter((part) => outerColumnsOf(part).length === 0);
  const matches = yield* new RowSearch(space, inner, { where: { $and } }).first(keysMax + 1);
  if (matches.length > keysMax) return filter;
  const values: Json[] = [];
  for (const { text } of matches) yield void values.push(field(yield* parseRow(text), link.own));
  const implied = { [link.outer]: { in: values.filter((value) => value !== null) } };
  return { kind: "and", parts: [bind(implied as Where, scope), filter] };
}
