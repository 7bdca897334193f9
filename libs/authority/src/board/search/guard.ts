// Holds a search to a policy's rule. To filter its rows is not enough: a search fails once it has read too many, so
// one that followed a user's conditions through hidden rows would tell what those hold. So the user's conditions and
// order choose among rows only where all of them pass the rule, or by id or unique value, which can collide anyway.
// Elsewhere the search reads all that the rule alone cannot rule out.
import { bind, conjuncts, type Filter, partsOf } from "#protocol/board/filter";
import { ruleLimits } from "#protocol/board/limits";
import { Order } from "#protocol/board/order";
import { Rejection } from "#protocol/board/rejection";
import { comparisonIn, conditionsOf, outerColumnsOf, rowColumnOf } from "#protocol/board/rewrite";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Operand, Where } from "#protocol/board/where";
import { textOf } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { EntityDraft } from "../catalog.ts";
import { parseRow } from "../tables.ts";
import { lookupBytes, type Workspace } from "../workspace.ts";
import { branchesMax, columnsOf, plan, planWithin, type Search, type Source } from "./plan.ts";
import { type Exists, holds } from "./truth.ts";

/** The searches of a rule's `$exists`, which see all rows. */
export interface Subqueries {
  exists(part: Exists, row: Row): Task<boolean>;
  first(entity: EntityDraft, where: Where, limit: number): Task<{ text: string }[]>;
}

export interface GuardedPlan {
  sources: Source[];
  /** The conditions of the rule that an index should serve. */
  unserved: Filter[];
}

/** What has been found out about one `$exists`. */
interface Known {
  columns: string[];
  /** By the values of those columns. */
  answers: Map<string, boolean | undefined>;
  lists?: Filter[];
}

export class Guard {
  readonly #space: Workspace;
  readonly #entity: EntityDraft;
  readonly #subqueries: Subqueries;
  readonly #filter: Filter;
  readonly #parts: Filter[];
  /** It holds until the next write. */
  #known = new Map<Exists, Known>();
  #knownAt = 0;

  /** `rule` has no `$claim`. */
  constructor(space: Workspace, entity: EntityDraft, rule: Where, subqueries: Subqueries) {
    this.#space = space;
    this.#entity = entity;
    this.#subqueries = subqueries;
    this.#filter = this.#bind(rule);
    this.#parts = partsOf(this.#filter);
    space.charge(JSON.stringify(rule).length);
  }

  get allowsAll(): boolean {
    return conjuncts(this.#filter).length === 0;
  }

  allows(row: Row): Task<boolean> {
    return holds(this.#filter, row, this.#exists, this.#parts);
  }

  *plan(search: Search): Task<GuardedPlan> {
    const branches: Filter[][] = [];
    for (const branch of branchesOf(this.#filter)) {
      const open = branch.filter((part) => columnsOf(part).length > 0);
      const constant = branch.filter((part) => !open.includes(part));
      if (!(yield* holds({ kind: "and", parts: constant }, { id: "" }, this.#exists))) continue;
      if (open.length === 0) return { sources: plan(search), unserved: [] };
      branches.push(open);
    }
    // A search by id, for one, needs no branches.
    const all = conjuncts(this.#filter);
    const whole = branches.length > 1 && (yield* this.#within(search, all));
    if (whole) return { sources: whole, unserved: all };

    const sources: Source[] = [];
    let unserved: Filter[] | undefined;
    for (const branch of branches) {
      const direct = yield* this.#within(search, branch);
      const parts = direct ? branch : yield* this.#withLists(branch);
      const served = direct ?? (yield* this.#within(search, parts));
      const own = served ?? this.#blind(parts);
      if (!served && own.some(({ isWhole }) => isWhole)) return { sources: own, unserved: parts };
      if (!served || !unserved) unserved = parts;
      sources.push(...own);
    }
    return { sources, unserved: unserved ?? [] };
  }

  /** The sources that the search may choose by its own conditions, if there are such. */
  *#within(search: Search, rule: Filter[]): Task<Source[] | undefined> {
    const sources = planWithin(search, rule);
    yield this.#space.charge(lookupBytes * (rule.length + (sources?.length ?? 0)));
    if (!sources) return undefined;
    const allowed: Source[] = [];
    for (const source of sources) {
      yield;
      if (!source.given || (yield* holds(source.given.rule, source.given.row, this.#exists)))
        allowed.push(source);
    }
    return allowed;
  }

  /** The sources of the rule alone, each to be read to its end. */
  #blind(parts: Filter[]): Source[] {
    const entity = this.#entity;
    const sources = plan({
      entity,
      filter: { kind: "and", parts },
      order: new Order(entity),
      tx: this.#space.tx,
    });
    this.#space.charge(lookupBytes * sources.length);
    return sources.map(({ ids, isWhole }) => ({
      ids,
      isWhole,
      isBlind: true,
      isExact: false,
      isOrdered: false,
    }));
  }

  /** Turns each `$exists` that it can into lists of values, as "a member of its project" into "one of my projects". */
  *#withLists(branch: Filter[]): Task<Filter[]> {
    const parts: Filter[] = [];
    for (const part of branch) {
      if (part.kind !== "exists") {
        parts.push(part);
        continue;
      }
      const known = this.#knownOf(part);
      known.lists ??= yield* this.#listsFor(part);
      parts.push(...known.lists);
    }
    return parts;
  }

  /** Conditions that together mean the same. The `$exists` is among them unless one list says it all. */
  *#listsFor(part: Exists): Task<Filter[]> {
    const inner = this.#space.catalog.findOrEmpty(part.entity);
    const conditions = conditionsOf(part.where ?? {});
    const plain = conditions.filter((condition) => outerColumnsOf(condition).length === 0);
    const links = conditions.flatMap((condition) => {
      const { column = "", operator, operand } = comparisonIn(condition) ?? {};
      const outer = operator === "eq" ? rowColumnOf(operand) : undefined;
      const type = outer && this.#entity.typeOf(outer);
      return type && type !== "json" && type === inner.typeOf(column) ? { column, outer } : [];
    });
    if (links.length === 0) return [part];
    const { inValuesMax, keyCharsMax } = ruleLimits;
    const matches = yield* this.#subqueries.first(inner, { $and: plain }, inValuesMax + 1);
    if (matches.length > inValuesMax) return [part];

    const rows: Row[] = [];
    for (const { text } of matches) yield void rows.push(yield* parseRow(text));
    const lists = links.map(({ column, outer }) => {
      const values = rows.map((row) => field(row, column) as Operand);
      // `$row` takes no longer text.
      const usable = values.filter((value) => value !== null && String(value).length <= keyCharsMax);
      return this.#bind({ [outer as string]: { in: usable } });
    });
    return plain.length + 1 === conditions.length ? lists : [...lists, part];
  }

  /** A row's value may not suit the `$exists`. That must not fail the request, since the row may be hidden. */
  readonly #exists = this.#answer.bind(this);

  *#answer(part: Exists, row: Row): Task<boolean | undefined> {
    const { columns, answers, lists } = this.#knownOf(part);
    if (lists && !lists.includes(part)) return yield* holds({ kind: "and", parts: lists }, row, this.#exists);
    const key = columns.map((column) => textOf(field(row, column))).join();
    this.#space.charge(key.length);
    if (answers.has(key)) return answers.get(key);
    let answer: boolean | undefined;
    try {
      answer = yield* this.#subqueries.exists(part, row);
    } catch (error) {
      const isOfValue = error instanceof Rejection && error.error.details?.column !== undefined;
      if (!isOfValue) throw error;
    }
    answers.set(key, answer);
    return answer;
  }

  #knownOf(part: Exists): Known {
    const { writeCount } = this.#space.tx;
    if (writeCount !== this.#knownAt) [this.#known, this.#knownAt] = [new Map(), writeCount];
    const known = this.#known.get(part) ?? { columns: columnsOf(part), answers: new Map() };
    this.#known.set(part, known);
    return known;
  }

  #bind(where: Where): Filter {
    const entity = this.#entity;
    return bind(where, { entity: entity.name, typeOf: (column) => entity.typeOf(column) });
  }
}

/** Alternatives, each a list of conditions that must all hold. An `$or` that would make too many stays whole. */
function branchesOf(filter: Filter): Filter[][] {
  let branches: Filter[][] = [[]];
  for (const part of conjuncts(filter)) {
    const split = part.kind === "or" ? part.parts.flatMap(branchesOf) : [[part]];
    const own = branches.length * split.length <= branchesMax ? split : [[part]];
    branches = branches.flatMap((branch) => own.map((more) => [...branch, ...more]));
  }
  return branches;
}
