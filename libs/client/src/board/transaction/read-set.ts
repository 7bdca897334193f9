import { ruleLimits } from "#protocol/board/limits";
import type { Input, Value } from "#protocol/board/procedures";
import type { OrderBy, Where } from "#protocol/board/where";
import type { BoardLink } from "../link.ts";
import { type BatchStep, idLists } from "../steps.ts";

export type Search = Input<"rows.find"> & { entity: string; orderBy?: OrderBy | undefined };

/** Reads stored rows, and keeps for each read the checks that pass only while its answer is still the same. */
export class ReadSet {
  readonly checks: BatchStep[] = [];
  /** Reads at one watermark saw one state of the board, and need no check to prove it. */
  readonly watermarks = new Set<number>();

  constructor(
    private readonly link: BoardLink,
    private readonly signal: AbortSignal | undefined,
  ) {}

  async get(entity: string, ids: string[]): Promise<Value<"rows.get">> {
    const found = await this.link.read("rows.get", { entity, ids }, this.signal);
    this.watermarks.add(found.watermark);
    this.#pin(entity, ids, found);
    return found;
  }

  async find(search: Search): Promise<Value<"rows.find">> {
    const found = await this.link.read("rows.find", search, this.signal);
    const { entity, where = {}, orderBy, cursor: after, limit } = search;
    const { rows, cursor: through, count, watermark } = found;
    const check = { kind: "check", entity, where } as const;
    this.watermarks.add(watermark);
    if (count !== undefined) this.checks.push({ ...check, count: { eq: count } });
    if (limit === 0) return found;

    const page = { ...check, page: { orderBy, after, through }, count: { eq: rows.length } };
    // That there is a next page is part of the answer.
    if (through !== undefined)
      this.checks.push({ ...check, page: { orderBy, after: through }, count: { gte: 1 } });
    // A user, who is not told what was scanned, has a policy, and that may have an `$exists` too.
    if (!mentions(where, "$exists") && found.scanned !== undefined) {
      this.checks.push({ ...page, unchangedSince: watermark });
      return found;
    }
    // A row can come to match without being written. If these all still match and no more do, none has.
    const ids = rows.map(({ id }) => id);
    this.checks.push(page);
    this.#pin(entity, ids, found, where);
    return found;
  }

  /** Every match. */
  async *all(
    search: Search,
    rowsPerPage: number = ruleLimits.pageRowsMax,
  ): AsyncGenerator<Value<"rows.find">> {
    const limit = Math.min(rowsPerPage, ruleLimits.pageRowsMax);
    let page = await this.find({ ...search, limit });
    yield page;
    while (page.cursor !== undefined) {
      page = await this.find({ ...search, limit, count: undefined, cursor: page.cursor });
      yield page;
    }
  }

  #pin(entity: string, ids: string[], { rows, watermark }: Value<"rows.get">, matching?: Where): void {
    const present = new Set(rows.map(({ id }) => id));
    for (const list of idLists([...new Set(ids)])) {
      const where = { id: { in: list } };
      const check = {
        kind: "check",
        entity,
        count: { eq: list.filter((id) => present.has(id)).length },
      } as const;
      this.checks.push({ ...check, where, unchangedSince: watermark });
      if (matching) this.checks.push({ ...check, where: { ...where, $and: [matching] } });
    }
  }
}

/** Whether a `where` has this key at any depth. */
export function mentions(where: unknown, key: "$exists" | "$claim"): boolean {
  if (typeof where !== "object" || where === null) return false;
  return Object.hasOwn(where, key) || Object.values(where).some((inner) => mentions(inner, key));
}
