import { z } from "zod";
import { delay, effectStatus, flowLimit } from "./effects.ts";
import { realmLimits, transitLimits } from "./limits.ts";
import { origin, processInfo } from "./processes.ts";
import {
  address,
  counter,
  instant,
  key,
  listOf,
  logName,
  name,
  nonce,
  oneOf,
  orNull,
  pageOf,
  paging,
  positive,
  reason,
  runEnding,
  traceparent,
  value,
} from "./values.ts";

// A run is a process whose consumed inputs are kept as its history, and whose outputs are named steps.

const label = z.strictObject({ name, value: key }).meta({ id: "Label" });
export type Label = z.output<typeof label>;

export const runTerms = { kind: name, key, value, labels: listOf(label, transitLimits.runLabelsMax) };

export const stepAction = oneOf("StepAction", {
  effect: z.strictObject({
    idempotent: z.boolean(),
    /** Records the first attempt too, which needs `effect`. With a `limit` that is `StaleAttempt`. */
    attempt: z.boolean(),
    /** An attempt that is older than this makes its run look stuck. */
    timeout_ms: delay,
    /** Cancelling the run leaves it alone. */
    shielded: z.boolean(),
    limit: orNull(flowLimit),
  }),
  /** Starts a run, whose end is this step's. The step does not wait for a detached one. */
  child: z.strictObject({ ...runTerms, detached: z.boolean() }),
  /** A child that no cancellation of this run reaches, and that is listed as `shielded`. */
  shielded_child: z.strictObject({ ...runTerms, detached: z.boolean().default(false) }),
  board: z.strictObject({ board: logName, mutation: value }),
  /** A message. The step does not wait for it. */
  send: z.strictObject({ to: address, value, existing: z.boolean() }),
});
export type StepAction = z.output<typeof stepAction>;

/** The realm keeps `note` in the history, and does not look inside. */
const stepRecord = z.strictObject({ step: key, note: z.string().max(1024) });
export type StepRecord = z.output<typeof stepRecord>;

const advance = z
  .strictObject({
    pid: positive,
    revision: counter,
    generation: counter,
    /** The worker's reading of the cluster's time, for the history. */
    at: instant,
    /** How many queued inputs it consumes. */
    inputs: z.int().min(0).max(transitLimits.turnOutputsMax),
    /** Attempts that it concludes, which needs `effect`. Their results follow the inputs, and skip the inbox. */
    ends: listOf(
      z.strictObject({ step: key, attempt: positive, status: effectStatus, value }),
      transitLimits.turnOutputsMax,
    ),
    begins: listOf(stepRecord.extend({ action: orNull(stepAction) }), transitLimits.turnOutputsMax),
    /** Sets or moves the run's one timer. 0 is due at once, and needs no clock. */
    alarm: orNull(instant),
    /** Retires the run, and cancels its effects and children. Its result and history stay for `keep_ms`. */
    finish: orNull(
      z.strictObject({ status: runEnding, value, keep_ms: delay.min(realmLimits.deduplicationMsKept) }),
    ),
    /** As the output `version` of a turn. */
    version: positive.default(1),
  })
  .meta({ id: "Advance" });
export type Advance = z.output<typeof advance>;

export const runCommands = {
  /**
   * Needs `send`. While a run of this name is kept, a start with the same value is accepted and does nothing. If
   * the realm may have forgotten a run that began at `sent_at`, it ends as `HistoryReclaimed`.
   */
  start: z.strictObject({ ...runTerms, sent_at: instant, traceparent: orNull(traceparent), nonce }),
  /** Needs `execute`. A run's turn: all or nothing. */
  advance,
  /** Needs `send` or `admin`. Cancels a run's effects and children, and queues an input. A repeat does nothing. */
  cancel: z.strictObject({ run: address, nonce }),
};

export const runStatus = z.enum(["running", "stuck", "blocked", "suspended", ...runEnding.options]);
export type RunStatus = z.output<typeof runStatus>;

const runInfo = z
  .strictObject({
    pid: positive,
    kind: name,
    key,
    status: runStatus,
    /** Why it is stuck or blocked. */
    reason: reason.nullable(),
    cancel_requested: z.boolean(),
    /** It is a `shielded_child`, a shielded run waits for it, or its parent had consumed a cancellation. */
    shielded: z.boolean(),
    started_at: instant,
    ended_at: instant.nullable(),
    labels: z.array(label),
    traceparent: traceparent.nullable(),
    parent: z.strictObject({ kind: name, key }).nullable(),
  })
  .meta({ id: "Run" });
export type RunInfo = z.output<typeof runInfo>;

/** Within an entry, `input` comes before `begun`. */
const historyEntry = z
  .strictObject({
    at: instant,
    input: z.strictObject({ origin, value }).nullable(),
    begun: z.array(stepRecord),
    /** An attempt that was deferred. Past `attemptErrorsKept`, a step's latest takes the place of the one before. */
    error: z.strictObject({ step: key, attempt: positive, message: reason }).nullable(),
  })
  .meta({ id: "HistoryEntry" });
export type HistoryEntry = z.output<typeof historyEntry>;

export const runQueries = {
  /** Needs `send` or `inspect`. */
  run: address,
  /** Needs `inspect`. Newest first. */
  runs: z.strictObject({
    kind: orNull(name),
    status: orNull(runStatus),
    labels: listOf(label, transitLimits.runLabelsMax),
    started_after: orNull(instant),
    started_before: orNull(instant),
    ...paging,
  }),
  /** Needs `execute` or `inspect`. A page of a run's history, from an entry on. The first is 0. */
  history: z.strictObject({ pid: positive, from: counter.default(0) }),
};

export const runBodies = {
  run: z.strictObject({ run: runInfo.nullable() }),
  runs: pageOf(runInfo),
  /** `process` and `length`, the whole history's, are as of this page. */
  history: z.strictObject({ process: processInfo, length: counter, entries: z.array(historyEntry) }),
};
