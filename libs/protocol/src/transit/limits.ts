const KiB = 1024;
const second = 1000;
const minute = 60 * second;
const hour = 60 * minute;

/** Bounds that are part of the wire format. */
export const transitLimits = {
  /** Any HTTP body, in either direction. */
  bodyBytesMax: 256 * KiB,
  /** The canonical text of a request or a query, as UTF-8. */
  canonicalBytesMax: 16 * KiB,
  /** An input, a reply, an entry or an effect's payload. In hex it leaves a request 4 KiB for the rest. */
  valueBytesMax: 6 * KiB,
  stateBytesMax: 4 * KiB,
  keyLengthMax: 256,
  batchItemsMax: 256,
  turnOutputsMax: 64,
  turnWritesMax: 64,
  blockBytesMax: 64 * KiB,
  turnBlocksMax: 16,
  /** The decoded bytes of a command's or a response's `blocks`. */
  bulkBytesMax: 128 * KiB,
  /** A value that is staged as blocks, and the blocks that hold it with room for a wrapping. */
  largeValueBytesMax: KiB * KiB,
  valueBlocksMax: 17,
  runLabelsMax: 8,
  pageItemsMax: 256,
  /** Parts of one board change: 96 MiB. */
  changePartsMax: 16_384,
  /** A client signs no sequence this far past its oldest unsettled one. */
  sequenceWindow: 256,
  waitMsMax: second,
  requestTimeoutMs: 5 * second,
} as const;

/** Bounds on what a realm holds. Records carry their consequences, so changing one never alters history. */
export const realmLimits = {
  /** Outcomes kept for each principal: four windows. */
  outcomesKept: 1024,
  /** Queued inputs past which a process refuses sends. */
  inboxInputsMax: 4096,
  /** The same for deliveries. It is higher so that outside senders cannot stall a ring of processes. */
  inboxDeliveriesMax: 16_384,
  /** Pending outputs, and timers, of one process. */
  processOutputsMax: 4096,
  processTimersMax: 256,
  /** The realm's newest replies are kept, within both bounds. */
  repliesKept: 65_536,
  replyBytesKept: 32 * KiB * KiB,
  /** Principals that can name one deduplicated input as theirs. Any other names it by its own sequence. */
  replySendersMax: 64,
  deduplicationKeysKept: 1_000_000,
  deduplicationMsKept: 24 * hour,
  /** How far ahead of the node's clock a `sent_at` may be. */
  sentAtLeadMsMax: minute,
  /** A signature is tried against each of a principal's keys. */
  principalKeysMax: 4,
  /** Sessions of one parent. One more ends the least recently used. */
  sessionsMax: 1024,
  /** How long a principal's outcomes outlive its last command, once it is a session or has been removed. */
  idleMsKept: 24 * hour,
  /** Roles that one principal holds directly. */
  principalRolesMax: 32,
  rolesMax: 4096,
  /** Grants and held roles, in all roles together; a grant counts once for each PID. A request may read them all. */
  roleEntriesMax: 16_384,
  /** One more abandons the oldest. */
  stagedProposalsMax: 64,
  /** The realm's newest published or abandoned proposals are kept. */
  proposalsKept: 1024,
  /** Members of all worker groups. One more drops the one that has been silent longest. */
  workersMax: 1024,
  subscriptionsMax: 256,
  /** Board changes of which some parts have been fed, and not the last. */
  openChangesMax: 2048,
  /** Rows written, after which a batch's other items are rejected. It takes items that each end many rows. */
  batchWritesMax: 8192,
  /** The same for the inputs that a batch has moved into histories. It keeps a record within a few MiB. */
  batchHistoryBytesMax: KiB * KiB,
  resourceViewsMax: 64,
  /** How long a retired process, or a resolved output, can still be inspected. */
  retiredMsKept: hour,
  resolvedOutputsKept: 4096,
  /** Cursors that wait for a bridge to collect them. One more leaves the oldest on its board for good. */
  retiredCursorsKept: 100_000,
  /** How long a replaced entry or block outlives its last reader, so that a hedged read still finds it. */
  supersededMsKept: minute,
  /** How long a staged block waits for a command to refer to it. It outlasts a client's retries. */
  stagedMsKept: 10 * minute,
  /** How long a finished run is kept, unless its workflow says otherwise. */
  runMsKept: 7 * 24 * hour,
  /** Entries of a run's history past which it takes no more messages, since a worker must read them all. */
  historyEntriesMax: 200_000,
  /** Errors of one step that its run's history holds. */
  attemptErrorsKept: 16,
  /** How long work may wait for a worker before its process shows as stuck. A takeover takes seconds. */
  stuckAfterMs: minute,
  /** Failures that came after their process had retired. One more pushes out the oldest. */
  deadLettersKept: 4096,
  deadLetterMsKept: 7 * 24 * hour,
} as const;

/** The terms of every snapshot lease, as the journal takes them. */
export const snapshotTerms = { idleMs: minute, lifeMsMax: 5 * minute, perOwnerMax: 8 } as const;
