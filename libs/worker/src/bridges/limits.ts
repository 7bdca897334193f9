export const bridgeLimits = {
  /** Board writes in flight. One board can have half, and so can all those together whose last write failed. */
  writesInFlightMax: 256,
  /** Boards that are fed at a time. Each holds one page of changes: 4 MiB and one change more. */
  boardsInFlightMax: 16,
  /** The same, of those that have failed `failuresMin` times in a row. */
  failingBoardsInFlightMax: 8,
  failuresMin: 2,
  /** How long a board that refuses keeps its place. It then rests, and is tried again. */
  retryForMsMax: 500,
  /** The inputs of one board that are in flight, by count and by bytes: enough to fill the client's batches. */
  windowInputsMax: 256,
  windowBytesMax: 64 * 1024,
  /** Boards of one subscription whose cursor is remembered. For the others the realm is asked, a page at a time. */
  boardsRememberedMax: 100_000,
  /** The pause between two looks for changed boards, unless the caller gives another. */
  pollMs: 500,
  /** Between two looks for stopped writes, which are only to be reported. */
  stopCheckMs: 2000,
  /** The pause between two looks for cursors to collect, in `pollMs`. They have waited an hour already. */
  pollsPerCollection: 20,
  /** Looking for work takes no more than a tenth of the time, however many boards there are. */
  pausePerLook: 9,
  /** A board that has just changed is asked again after this long, then twice as long, up to `pollMs`. */
  lingerMsMin: 10,
  /** How long work rests after it failed, or after another relay was quicker. */
  restMs: 1000,
} as const;
