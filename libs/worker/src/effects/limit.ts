import { checkOptions } from "#client/options";
import { malformed } from "#protocol/transit/canonical";
import { type FlowLimit, flowLimit } from "#protocol/transit/effects";

/** Effects and steps with the same `key` keep to these together, on all the realm's workers. */
export interface Limit {
  key: string;
  /** Attempts that are under way at once. */
  concurrency?: number | undefined;
  /** Attempts that begin in any span of `perMs`. */
  rate?: { count: number; perMs: number } | undefined;
}

export function flowLimitOf(limit: Limit): FlowLimit {
  checkOptions("limit", limit, ["key", "concurrency", "rate"]);
  const { key, concurrency, rate } = limit;
  if (rate) checkOptions("limit.rate", rate, ["count", "perMs"]);
  if (concurrency === undefined && !rate) throw new TypeError("a limit needs a concurrency or a rate");
  const parsed = flowLimit.safeParse({
    key,
    concurrency,
    rate: rate && { count: rate.count, per_ms: rate.perMs },
  });
  if (parsed.success) return parsed.data;
  throw new TypeError(`the limit is not valid: ${malformed(parsed.error).problem}`);
}
