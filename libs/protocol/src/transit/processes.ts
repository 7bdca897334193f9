import { z } from "zod";
import { errorCode } from "./errors.ts";
import { transitLimits } from "./limits.ts";
import {
  address,
  counter,
  deadline,
  empty,
  instant,
  key,
  list,
  listOf,
  logName,
  name,
  nonce,
  oneOf,
  orNull,
  pageOf,
  paging,
  positive,
  processState,
  reason,
  runEnding,
  share,
  traceparent,
  value,
} from "./values.ts";

export const phase = z.enum(["uninitialized", "ready", "suspended", "failed", "retired"]);
export type Phase = z.output<typeof phase>;

/** Who made an input. The realm sets it, so it can be trusted. */
export const origin = oneOf("Origin", {
  /** `item` is the send's index in its batch, or 0. */
  external: z.strictObject({ principal: counter, sequence: positive, item: counter }),
  process: z.strictObject({ pid: positive, kind: name, key: key.nullable(), output: positive }),
  /** The value is the effect's result or, if that is unknown, its own payload. */
  effect: z.strictObject({ output: positive, name, status: z.enum(["ok", "failed", "unknown"]) }),
  /** `principal` set the timer from outside. It is null if the process set it. */
  timer: z.strictObject({ name: key, principal: counter.nullable() }),
  /** This process's own message, returned with its value because delivery was denied. */
  undelivered: z.strictObject({ output: positive, to: address, err: errorCode }),
  /** This process's own board write was rejected. The value is the board's error, as JSON. */
  board_rejection: z.strictObject({ output: positive, board: logName }),
  /**
   * Part `part`, from 0, of a board's change. The parts joined are the change as JSON. Other inputs may lie
   * between them. To handle a change whole and once: at part 0, read the others ahead with `inputs` and commit
   * the result in part 0's turn; consume each later part with a turn that does nothing. An empty part ends a
   * change that an operator gave up, and whose other parts will never come.
   */
  board_change: z.strictObject({
    subscription: name,
    board: logName,
    seq: positive,
    part: counter,
    parts: positive,
  }),
  /** These three come only to runs. The value of `start` is the run's input. */
  start: z.strictObject({ traceparent: traceparent.nullable() }),
  /** A step has ended. The value is its effect's result, its board's answer or its child's result. */
  step: z.strictObject({
    step: key,
    status: z.enum(["ok", "failed", "unknown", "cancelled"]),
    attempts: counter,
  }),
  cancel: empty,
});
export type Origin = z.output<typeof origin>;

/** A process numbers its inputs from 1, with no gaps. */
const input = z.strictObject({ number: positive, origin, value }).meta({ id: "Input" });
export type Input = z.output<typeof input>;

export const processInfo = z
  .strictObject({
    pid: positive,
    kind: name,
    key: key.nullable(),
    phase,
    /** 0 at creation. Each turn adds exactly 1, as does each change of phase. Sends leave it alone. */
    revision: counter,
    owner: counter.nullable(),
    generation: counter,
    next_input: positive,
    queued: counter,
    pending_outputs: counter,
    expires_at: instant.nullable(),
    /** Why the process is blocked on `next_input`. */
    failure: reason.nullable(),
  })
  .meta({ id: "Process" });
export type ProcessInfo = z.output<typeof processInfo>;

const control = z.strictObject({ pid: positive, revision: orNull(counter), nonce });

const message = z.strictObject({
  to: address,
  value,
  /**
   * Holds for this destination, across principals: a repeat is accepted, queues nothing and shares the first
   * send's reply. `sent_at` is when the key was first sent, by the cluster's clock. If the realm may have
   * forgotten the key, the send uses its sequence and ends as `HistoryReclaimed`.
   */
  deduplication: orNull(z.strictObject({ key, sent_at: instant })),
  nonce,
});

export const processCommands = {
  /** Needs `spawn`. The PID is the receipt's position. With no state the process is uninitialized. */
  spawn: z.strictObject({
    kind: name,
    key: orNull(key),
    state: orNull(processState),
    owner: orNull(counter),
    expires: orNull(deadline),
    nonce,
  }),
  /** Needs `spawn`. Makes an uninitialized process ready. */
  initialize: z.strictObject({ pid: positive, state: processState }),
  /** Needs `send`. A name that no live process has gets a new one: ready, with empty state. */
  send: message,
  /** The same, but it makes no process. */
  send_existing: message,
  /**
   * Needs `execute` to take or give up a process, and `admin` to give it to another principal. `generation` is
   * the current one, and rises by 1. An owned process takes turns from its owner alone.
   */
  own: z.strictObject({ pid: positive, generation: counter, owner: orNull(counter), nonce }),
  /** These five need `admin` on the process, and check `revision` if it is given. Ready to suspended. */
  suspend: control,
  /** Suspended to ready. */
  resume: control,
  /** Failed to ready, with the same input next. */
  retry: control,
  /** Failed to ready, without the input that failed. */
  skip: control,
  /** Ends a process for good. Its queued inputs and timers go, its outputs stay, and its key is free again. */
  retire: control,
  /** Needs `send`. A delayed send. Setting a name again moves it. These names are apart from the process's own. */
  set_timer: z.strictObject({ to: address, name: key, due: deadline, value, nonce }),
  cancel_timer: z.strictObject({ to: address, name: key, nonce }),
  /**
   * Needs `execute`, `effect` or `delivery`. Adds a worker to a group or notes that it lives; `present: false`
   * removes it, and any peer may say so. The realm times nothing: peers watch `position` by their own clocks.
   */
  presence: z.strictObject({ group: name, member: name, present: z.boolean().default(true), nonce }),
};

export const sendReference = oneOf("SendReference", {
  /** One of the caller's own sends. It can be named this way while its outcome is kept. */
  sent: z.strictObject({ sequence: positive, item: counter.default(0) }),
  /** An input that the caller sent, or that it may `inspect`. */
  input: z.strictObject({ pid: positive, number: positive }),
  /** The same, with the position of the reply that gave its number. After a restore another input can have that. */
  input_at: z.strictObject({ pid: positive, number: positive, position: counter }),
  /** The start of a run that the caller may `send` to or `inspect`. Its reply is the run's result. */
  run: z.strictObject({ kind: name, key }),
});
export type SendReference = z.output<typeof sendReference>;

const replyStatus = oneOf("ReplyStatus", {
  /** The sequence is still open. */
  unsent: empty,
  /** The command was rejected, or is not a send. */
  not_queued: empty,
  /** Not yet consumed. `failure` is set while the process is blocked, on this input or an earlier one. */
  queued: z.strictObject({ pid: positive, number: positive, failure: reason.nullable() }),
  /** A turn consumed the input, and this is its reply. */
  done: z.strictObject({ value: value.nullable() }),
  /** Skipped by an operator, or still queued when the process retired. */
  discarded: empty,
  /** No longer known, or not the caller's to know. The input may well have been consumed. */
  forgotten: empty,
  /** These two are of a run. `failure` is set while it is blocked. */
  running: z.strictObject({ failure: reason.nullable() }),
  ended: z.strictObject({ status: runEnding, value }),
});
export type ReplyStatus = z.output<typeof replyStatus>;

const inputLimit = z.int().min(1).max(transitLimits.pageItemsMax);

const runnableSelector = z.strictObject({
  /** Empty means every kind. */
  kinds: listOf(name, 32),
  share: orNull(share),
  /** Processes to leave out: those that the worker is busy with, or is backing off from. */
  except: listOf(positive, 512),
  /** The most inputs to return for each process. */
  inputs: inputLimit.default(1),
  ...paging,
});

export const processQueries = {
  /** Needs `execute` or `inspect`. Takes the wait hint. */
  process: positive,
  /** Needs `execute` or `inspect`. Reads queued inputs, from a number on, without consuming them. */
  inputs: z.strictObject({ pid: positive, from: counter.default(0), limit: inputLimit.default(64) }),
  /**
   * Needs `execute`. Takes the wait hint. Ready processes in the caller's scope that have input and no other
   * owner, by kind and key. Follow `next` to the end before starting over, or later keys starve.
   */
  runnable: runnableSelector,
  /** The same for a worker of this version: `runnable` leaves out processes whose version is above 1. */
  runnable_at: runnableSelector.extend({ version: positive }),
  /** Needs `send` or `inspect`. Takes the wait hint. */
  replies: z.strictObject({ sends: list(sendReference).min(1).max(transitLimits.pageItemsMax) }),
  /** Needs what `presence` does. */
  workers: z.strictObject({ group: name }),
};

const runnableProcess = z.strictObject({
  process: processInfo,
  state: processState,
  inputs: z.array(input),
});
export type RunnableProcess = z.output<typeof runnableProcess>;

export const processBodies = {
  /** `input` is null unless the process is ready and has one. */
  process: z.strictObject({ process: processInfo, state: processState, input: input.nullable() }),
  inputs: z.strictObject({ inputs: z.array(input) }),
  runnable: pageOf(runnableProcess),
  runnable_at: pageOf(runnableProcess.extend({ version: positive })),
  /** In the order asked. The list stops early if it would not fit a response: ask again for the rest. */
  replies: z.strictObject({ replies: z.array(replyStatus) }),
  /** In order of name. `position` is that of the member's latest `presence`. */
  workers: z.strictObject({ members: z.array(z.strictObject({ member: name, position: positive })) }),
};
