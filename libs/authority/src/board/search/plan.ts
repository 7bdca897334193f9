// Chooses where a search looks: at some ids, along the ids, or along parts of an index.
import { conjuncts, type Filter, partsOf } from "#protocol/board/filter";
import { ruleLimits } from "#protocol/board/limits";
import type { Order, Place, Term } from "#protocol/board/order";
import { outerColumnsOf } from "#protocol/board/rewrite";
import type { Row } from "#protocol/board/rows";
import { compareSortKeys, type Direction, nullKey } from "#protocol/board/sort-keys";
import type { Scan } from "#state/table";
import type { Transaction } from "#state/transaction";
import type { EntityDraft } from "../catalog.ts";
import { entriesOf } from "../indexes.ts";
import type { StoredIndex } from "../tables.ts";
import { type Bounds, type Start, unbounded, walk, within } from "./walk.ts";

/** Some of the rows that may match. */
export interface Source {
  index?: string;
  /** Whether every row that it gives is a match. */
  isExact: boolean;
  /** Whether its rows come in the search's order, and only those past the start. */
  isOrdered: boolean;
  /** Otherwise they may come in groups, which are in that order and differ by this. */
  groupOf?: ((id: string, place: Place) => string) | undefined;
  /** Whether it has every row of the entity. */
  isWhole?: boolean | undefined;
  /** Whether it may have hidden rows, so that where the reading ends must not depend on the search. */
  isBlind?: boolean;
  /** The values that all its rows share, and the part of a rule that those decide. It counts only if that holds. */
  given?: { row: Row; rule: Filter } | undefined;
  ids(): Scan<string>;
}

export interface Search {
  entity: EntityDraft;
  filter: Filter;
  order: Order;
  /** Only rows past this place match. */
  after?: Place | undefined;
  /** The id of the row that was there. */
  afterId?: string | undefined;
  tx: Transaction;
}

type In = Filter & { kind: "in" | "null" };
type Range = Filter & { kind: "range" };

/** Each branch is planned by itself. */
export const branchesMax = 16;

/** The conditions that must all hold, by what an index can do with them. */
class Conditions {
  readonly equal = new Map<string, In>();
  readonly ranges = new Map<string, Range[]>();

  /** `rule` has those of them that are a policy's. */
  constructor(
    readonly all: Filter[],
    readonly rule: Filter[] = [],
  ) {
    for (const part of all) {
      if (part.kind === "range")
        this.ranges.set(part.column, [...(this.ranges.get(part.column) ?? []), part]);
      if (part.kind !== "in" && part.kind !== "null") continue;
      const known = this.equal.get(part.column);
      if (!known || countOf(part) < countOf(known)) this.equal.set(part.column, part);
    }
  }

  /** Whether all matches have one value there. */
  pins(column: string): boolean {
    const condition = this.equal.get(column);
    return condition !== undefined && countOf(condition) === 1;
  }
}

function countOf(condition: In): number {
  return condition.kind === "null" ? 1 : condition.values.size;
}

function keysOf(condition: In): string[] {
  return condition.kind === "null" ? [nullKey] : [...condition.values.keys()];
}

interface Candidate {
  /** Higher is better, the first that differs. */
  merits: number[];
  isNarrow: boolean;
  /** Whether it reads only rows that pass the rule, or that are named by id or by a unique value. */
  isWithinRule: boolean;
  sources(): Source[];
}

/** Together they have every match, some perhaps twice. */
export function plan(search: Search): Source[] {
  const parts = conjuncts(search.filter);
  if (parts.some(isNeverTrue)) return [];
  const best = bestFor(search, new Conditions(parts));
  const union = parts.find((part) => part.kind === "or" && part.parts.length <= branchesMax);
  if (best.isNarrow || union?.kind !== "or") return best.sources();
  const rest = parts.filter((part) => part !== union);
  const branches = union.parts.map((part) => bestFor(search, new Conditions([...rest, ...conjuncts(part)])));
  return branches.every(({ isNarrow }) => isNarrow)
    ? branches.flatMap((each) => each.sources())
    : best.sources();
}

/** The same for the matches that pass a rule, if some way to them leads through no hidden rows. See guard.ts. */
export function planWithin(search: Search, rule: Filter[]): Source[] | undefined {
  const parts = [...conjuncts(search.filter), ...rule];
  if (parts.some(isNeverTrue)) return [];
  const fit = candidatesFor(search, new Conditions(parts, rule)).filter(({ isWithinRule }) => isWithinRule);
  return fit.length > 0 ? fit.reduce(better).sources() : undefined;
}

const knownColumns = new WeakMap<Filter, string[]>();

/** The columns of the row that a condition reads. */
export function columnsOf(filter: Filter): string[] {
  const own = (part: Filter): string | string[] =>
    part.kind === "exists" ? outerColumnsOf(part.where ?? {}) : "column" in part ? part.column : [];
  const columns = knownColumns.get(filter) ?? [...new Set(partsOf(filter).flatMap(own))];
  knownColumns.set(filter, columns);
  return columns;
}

function isNeverTrue(part: Filter): boolean {
  return part.kind === "unknown" || (part.kind === "or" && part.parts.length === 0);
}

function candidatesFor(search: Search, conditions: Conditions): Candidate[] {
  const { indexes = [] } = search.entity.shape;
  return [byId(search, conditions), ...indexes.map((index) => byIndex(search, conditions, index))];
}

function bestFor(search: Search, conditions: Conditions): Candidate {
  return candidatesFor(search, conditions).reduce(better);
}

function better(best: Candidate, candidate: Candidate): Candidate {
  const at = candidate.merits.findIndex((merit, place) => merit !== best.merits[place]);
  return at >= 0 && (candidate.merits[at] as number) > (best.merits[at] as number) ? candidate : best;
}

/** An order that was asked for outranks a range, since a page in that order ends early. The default one does not. */
function meritsOf(
  { order }: Search,
  has: { isFew: boolean; equalities: number; sortedTerms: number; isOrdered: boolean; hasRange: boolean },
): number[] {
  const { isFew, equalities, sortedTerms, isOrdered, hasRange } = has;
  const isAsked = order.terms.length > 1;
  return [isFew, equalities, isAsked && sortedTerms > 0, hasRange, isOrdered, sortedTerms].map(Number);
}

/** UTF-16, by which rows are stored, orders these otherwise than SQL does. */
const unevenTail = /[\ud800-\uffff].*/s;
const evenPart = (id: string): string => id.replace(unevenTail, "");
const aboveAllWith = (prefix: string): string | undefined =>
  prefix ? prefix.slice(0, -1) + String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1) : undefined;

function byId(search: Search, conditions: Conditions): Candidate {
  const { entity, order, after } = search;
  const named = conditions.equal.get("id");
  const ranges = conditions.ranges.get("id") ?? [];
  const last = order.terms.at(-1) as Term;
  const isSorted = order.terms.every(({ column }) => column === "id" || conditions.pins(column));
  const has = {
    isFew: !!named,
    equalities: 0,
    sortedTerms: Number(isSorted),
    isOrdered: false,
    hasRange: ranges.length > 0,
  };

  function* ids(): Scan<string> {
    if (named) return yield* (named.kind === "in" ? named.values.values() : []) as Iterable<string>;
    const limits = ranges.map(({ operator, operand }) => ({ operator, id: operand as string }));
    // A cursor's other terms tell nothing here unless they are those of every match.
    const isAlike = (term: Term, at: number): boolean =>
      term === last || keysOf(conditions.equal.get(term.column) as In)[0] === after?.[at];
    if (isSorted && search.afterId !== undefined && order.terms.every(isAlike))
      limits.push({ operator: last.direction === "asc" ? "gt" : "lt", id: search.afterId });
    let [from, until]: (string | undefined)[] = [];
    for (const { operator, id } of limits) {
      const even = evenPart(id);
      const above = operator === "startsWith" || even !== id ? aboveAllWith(even) : `${id}\0`;
      if (operator !== "lt" && operator !== "lte" && (from === undefined || even > from)) from = even;
      if (
        operator !== "gt" &&
        operator !== "gte" &&
        above !== undefined &&
        (until === undefined || above < until)
      )
        until = above;
    }
    for (const row of search.tx.scan(entity.rows, isSorted ? last.direction : "asc", from, until))
      yield row?.[0];
  }

  return {
    merits: meritsOf(search, has),
    isNarrow: has.isFew || has.hasRange,
    isWithinRule: has.isFew || conditions.rule.every((part) => ranges.includes(part as Range)),
    sources: () => [
      {
        isWhole: !has.isFew && !has.hasRange,
        isExact: conditions.all.length === 0,
        isOrdered: false,
        groupOf: isSorted && !named ? (id) => id.replace(unevenTail, "\uffff") : undefined,
        ids,
      },
    ],
  };
}

function byIndex(search: Search, conditions: Conditions, index: StoredIndex): Candidate {
  const { order } = search;
  // The leading columns with given values. Each combination of those is a prefix, and a source of its own.
  const fixed: In[] = [];
  let prefixCount = 1;
  for (const column of index.columns) {
    const condition = conditions.equal.get(column);
    if (!condition || prefixCount * countOf(condition) > ruleLimits.inValuesMax) break;
    prefixCount *= countOf(condition);
    fixed.push(condition);
  }
  const isFew =
    !!index.unique && fixed.length === index.columns.length && fixed.every(({ kind }) => kind === "in");
  // An entry with no id in its key has nothing for a range of ids to bound.
  const free = [...index.columns.slice(fixed.length), ...(isFew ? [] : ["id"])];
  const ranges = conditions.ranges.get(free[0] as string) ?? [];

  // How far the order is that of the index, passing over the columns that have one value in a source.
  const directions: Direction[] = [];
  const walked = new Set<number>();
  let sortedTerms = 0;
  for (const { column, direction } of order.terms) {
    if (column === free[directions.length]) {
      directions.push(direction);
      walked.add(sortedTerms);
    } else if (!conditions.pins(column) && !fixed.some((each) => each.column === column)) break;
    sortedTerms++;
  }
  const isOrdered = sortedTerms === order.terms.length;
  const hasRange = ranges.length > 0;
  const has = { isFew, equalities: fixed.length, sortedTerms: directions.length, isOrdered, hasRange };

  // One key stands for several ways to write a time or a decimal, which an `$exists` could tell apart.
  const isGiven = (column: string, part: Filter): boolean =>
    fixed.some((each) => each.column === column) &&
    ("column" in part ||
      !["timestamp", "decimal"].includes(index.types[index.columns.indexOf(column)] ?? ""));
  const decided = conditions.rule.filter((part) => columnsOf(part).every((column) => isGiven(column, part)));
  const served = new Set<Filter>([...fixed, ...ranges, ...decided]);
  const isExact = conditions.all.every((part) => served.has(part));

  function givenAt(keys: string[]): Source["given"] {
    const parts = decided.filter((part) => !fixed.includes(part as In));
    if (parts.length === 0) return undefined;
    const values = fixed.map((each, at) => [
      each.column,
      each.kind === "in" ? each.values.get(keys[at] as string) : null,
    ]);
    return { row: Object.fromEntries(values), rule: { kind: "and", parts } };
  }

  function sourceAt(keys: string[]): Source {
    const entries = entriesOf(index);
    const bounds = ranges.reduce<Bounds>(within, unbounded);
    const start = search.after && startOf(keys, search.after);
    return {
      index: index.name,
      isExact,
      isWhole: fixed.length === 0 && !hasRange,
      given: givenAt(keys),
      isOrdered,
      groupOf: (_, place) => place.filter((_key, at) => walked.has(at)).join(""),
      ids: () => walk(search.tx, entries, keys.join(""), directions, bounds, start),
    };
  }

  function startOf(prefix: string[], after: Place): Start {
    const keys: string[] = [];
    for (const [at, { column, direction }] of order.terms.slice(0, sortedTerms).entries()) {
      const key = after[at] as string;
      if (walked.has(at)) {
        keys.push(key);
        continue;
      }
      const own = prefix[index.columns.indexOf(column)] ?? keysOf(conditions.equal.get(column) as In)[0];
      const side = compareSortKeys(own as string, key, direction);
      if (side !== 0) return { keys, isIncluded: side > 0 };
    }
    return { keys, isIncluded: !isOrdered };
  }

  return {
    merits: meritsOf(search, has),
    isNarrow: fixed.length > 0 || hasRange,
    isWithinRule: isFew || conditions.rule.every((part) => served.has(part)),
    sources: () =>
      fixed
        .reduce<string[][]>(
          (prefixes, each) => prefixes.flatMap((keys) => keysOf(each).map((key) => [...keys, key])),
          [[]],
        )
        .map(sourceAt),
  };
}

/** The columns of the index that would serve a search best, under these conditions of a policy. */
export function idealIndex({ filter, order }: Search, rule: Filter[]): string[] {
  const { equal, ranges } = new Conditions([...rule, ...conjuncts(filter)]);
  const open = rule.filter((part) => !columnsOf(part).every((column) => equal.has(column)));
  const bounded = [...new Set(open.flatMap(columnsOf))];
  if (bounded.length > 1 || open.some(({ kind }) => kind !== "range")) return [];
  const ordered = [...bounded, ...order.terms.slice(0, -1).map(({ column }) => column)];
  const next = ordered.length > 0 ? ordered : [...ranges.keys()].slice(0, 1);
  return [...new Set([...equal.keys(), ...next])].slice(0, ruleLimits.keyColumnsMax);
}
