import type { RouterStatus } from "#protocol/router-status";

/** What happened between two readings of one router's status. */
export interface Interval {
  /** A count's rise in a second. */
  rate(count: (status: RouterStatus) => number | undefined): number;
  /** The bound that this fraction of the requests kept within. Null if there were none. */
  latencyMs(fraction: number): number | null;
}

/** Nothing if the two are not of one process: a router that restarted, or another behind the same address. */
export function between(before: RouterStatus | undefined, after: RouterStatus): Interval | undefined {
  if (before?.startedAt !== after.startedAt || after.time <= before.time) return undefined;
  const seconds = (after.time - before.time) / 1000;
  const { boundsMs, counts } = after.requests.latency;
  const added = counts.map((count, bucket) => count - (before.requests.latency.counts[bucket] ?? 0));
  const total = added.reduce((sum, count) => sum + count, 0);
  return {
    rate: (count) => Math.max(0, (count(after) ?? 0) - (count(before) ?? 0)) / seconds,
    latencyMs(fraction) {
      let seen = 0;
      for (const [bucket, count] of added.entries()) {
        seen += count;
        if (seen > 0 && seen >= fraction * total) return boundsMs[bucket] ?? null;
      }
      return null;
    },
  };
}
