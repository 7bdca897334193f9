import { isShortage } from "./failures.ts";
import type { AppendOutcome, JournalUnavailable, ReserveUse } from "./journal.ts";

const KiB = 1024;

/**
 * What one log may append while its store is full. The share grows with the log, so that many small ones cannot
 * add up to much. It is renewed by the first append that finds room again.
 */
export const reserveShare = {
  bytesMin: 16 * KiB,
  bytesMax: 32 * 1024 * KiB,
  /** Times what the log took while there was room. The record of a delete repeats its rows, and adds their ids. */
  ofLog: 1.5,
  /** On top of the rest. */
  extraBytes: { delete: 0, drop: 32 * KiB } satisfies Record<ReserveUse, number>,
  /** About what a store spends on an entry besides its payload. */
  entryOverheadBytes: 512,
};

export function reserveBytesFor(use: ReserveUse, logBytes: number, usedBytes: number): number {
  const { bytesMin, bytesMax, ofLog, extraBytes } = reserveShare;
  return Math.min(bytesMax, bytesMin + Math.max(logBytes - usedBytes, 0) * ofLog) + extraBytes[use];
}

/** How long after an append found no room a ping still says so. */
const shortageMsKept = 5000;

/** A store that is nearly full refuses large appends, while a ping finds room. */
export class RecentShortage {
  private latest: { cause: JournalUnavailable; at: number } | undefined;

  get cause(): JournalUnavailable | undefined {
    return this.latest && performance.now() - this.latest.at < shortageMsKept ? this.latest.cause : undefined;
  }

  note(outcome: AppendOutcome): AppendOutcome {
    if ("cause" in outcome && isShortage(outcome.cause))
      this.latest = { cause: outcome.cause, at: performance.now() };
    return outcome;
  }
}
