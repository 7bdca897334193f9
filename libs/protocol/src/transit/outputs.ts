import { z } from "zod";
import { errorCode } from "./errors.ts";
import {
  address,
  counter,
  cut,
  empty,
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
  share,
  value,
} from "./values.ts";

const effectResult = oneOf("EffectResult", { ok: value, failed: value, unknown: empty });
export type EffectResult = z.output<typeof effectResult>;

export const outputCommands = {
  /**
   * Needs `delivery` on the destination. Admits a message if the caller also has `send` there. Otherwise, or if
   * the destination is gone, it records a denial and returns the message to its source. Either gets a receipt.
   */
  deliver: positive,
  /**
   * Needs `effect` on the source. Records attempt number `attempt`, from 1, which may be made only once this is
   * accepted. Only an idempotent effect gets a second.
   */
  attempt: z.strictObject({ output: positive, attempt: positive, nonce }),
  /** Needs `effect` on the source. Ends an attempted effect, and queues the result for its source. */
  complete: z.strictObject({ output: positive, attempt: positive, result: effectResult }),
};

export const source = z.strictObject({ pid: positive, kind: name, key: key.nullable() });

/** `realm` and `id` together make an idempotency key that never changes and is never used again. */
const pendingEffect = z.strictObject({
  id: positive,
  source,
  name,
  value,
  idempotent: z.boolean(),
  attempts: counter,
  /** Who recorded the latest attempt. */
  attempted_by: counter.nullable(),
});
export type PendingEffect = z.output<typeof pendingEffect>;

/**
 * The oldest pending write of one process to one board. Send it with the board cursor
 * `{source: "<realm>/<source.pid>", position: id, previous, since}`, leaving out what is null.
 */
const pendingBoardWrite = z.strictObject({
  id: positive,
  source,
  board: logName,
  mutation: value,
  previous: counter.nullable(),
  since: positive.nullable(),
  /** It was emitted before an operator resumed its bridge after a loss, so the board may be past it. */
  before_loss: z.boolean(),
});
export type PendingBoardWrite = z.output<typeof pendingBoardWrite>;

const pendingOutput = oneOf("PendingOutput", {
  /** Only the id: a courier learns no payload and no source. Delivering them in the order listed is in order. */
  message: z.strictObject({ id: positive }),
  effect: pendingEffect,
  board: pendingBoardWrite,
});
export type PendingOutput = z.output<typeof pendingOutput>;

const outputClass = z.enum(["message", "effect", "board"]);
export type OutputClass = z.output<typeof outputClass>;

export const outputInfo = z
  .strictObject({
    id: positive,
    source: positive,
    target: oneOf("OutputTarget", { message: address, effect: name, board: logName }),
    /** An effect ends `ok`, `failed` or `unknown`; a board write, `applied`, `rejected` or `unknown`. */
    status: z.enum(["pending", "delivered", "denied", "ok", "failed", "unknown", "applied", "rejected"]),
    /** Why delivery was denied. */
    err: errorCode.nullable(),
  })
  .meta({ id: "Output" });
export type OutputInfo = z.output<typeof outputInfo>;

export const outputQueries = {
  /** Needs `delivery`. Takes the wait hint. */
  delivery: empty,
  /**
   * Takes the wait hint. Pending outputs that can be acted on now: messages by destination, which needs
   * `delivery`; effects and board writes by source, which needs `effect`.
   */
  outputs: z.strictObject({
    /** A page holds one class after the other, and leaves out those for which the caller has no permission. */
    classes: list(outputClass).min(1).max(3).default(["message"]),
    /** Kinds of a message's destination, or of another output's source. Empty means every kind. */
    kinds: listOf(name, 32),
    /** Divides outputs by the PID of their source. */
    share: orNull(share),
    /** Ids to leave out: those that the worker is busy with. */
    except: listOf(positive, 512),
    cut,
    ...paging,
  }),
};

export const outputBodies = {
  delivery: z.strictObject({ next: positive.nullable() }),
  outputs: pageOf(pendingOutput),
};
