import { z } from "zod";
import { flowLimit } from "./effects.ts";
import { transitLimits } from "./limits.ts";
import { blockWrite, resourceChanges } from "./resources.ts";
import { runTerms } from "./runs.ts";
import {
  address,
  counter,
  deadline,
  empty,
  key,
  listOf,
  logName,
  name,
  oneOf,
  orNull,
  positive,
  processState,
  reason,
  value,
} from "./values.ts";

const turnOutput = oneOf("TurnOutput", {
  /** A message, which `deliver` admits. It is denied then unless the turn's signer had `send` for it. */
  send: z.strictObject({ to: address, value }),
  effect: z.strictObject({ name, value, idempotent: z.boolean().default(false) }),
  /** `mutation` is `{"procedure":"mutate.…","input":{…}}` as UTF-8. The realm does not look inside. */
  board: z.strictObject({ board: logName, mutation: value }),
  /**
   * Sets or moves a timer. When due it becomes an input of this process or, with `to`, a message. One that has
   * already fired is not taken back.
   */
  timer: z.strictObject({ name: key, due: deadline, value, to: orNull(address) }),
  cancel_timer: z.strictObject({ name: key }),
  /** A message that is returned, rather than make a process. */
  send_existing: z.strictObject({ to: address, value }),
  limited_effect: z.strictObject({ name, value, idempotent: z.boolean(), limit: flowLimit }),
  /** The effects that are pending by now get no further attempt. */
  cancel_effects: empty,
  /**
   * Starts a run, unless one of that name is kept. The signer needs `send` on it. If `due_at` lies before a loss of
   * history, the run begins suspended.
   */
  start: z.strictObject({ ...runTerms, due_at: orNull(counter) }),
  /** The worker's version, which becomes the process's. A turn of a lower one is `StaleOwner`. Without this it is 1. */
  version: positive,
});
export type TurnOutput = z.output<typeof turnOutput>;

/** What a worker saw when it began. The process must still be there, and ready. */
const basis = {
  pid: positive,
  revision: counter,
  input: positive,
  generation: counter.default(0),
  /**
   * For a worker that builds on turns which it has not yet seen accepted: the sequence that carried them. The
   * process's latest turn must be of that command, or a rival's turn could pass for it. Within one batch this
   * holds by itself: after a rejected turn, the process's later ones are `StaleRevision`.
   */
  follows: orNull(positive),
};

const turn = z
  .strictObject({
    ...basis,
    /** Null keeps the state. */
    state: orNull(processState),
    /** For the sender of an external input. Other inputs have nobody to read it. */
    reply: orNull(value),
    outputs: listOf(turnOutput, transitLimits.turnOutputsMax),
    ...resourceChanges,
    /** The envelope's `blocks` is the bytes of the descriptors, joined in this order. Not allowed in a batch. */
    blocks: listOf(blockWrite, transitLimits.turnBlocksMax),
    retire: z.boolean().default(false),
  })
  .refine(
    ({ blocks }) =>
      blocks.reduce((bytes, { descriptor }) => bytes + (descriptor?.length ?? 0), 0) <=
      transitLimits.bulkBytesMax,
    `expected at most ${transitLimits.bulkBytesMax} bytes of blocks`,
  )
  .meta({ id: "Turn" });
export type Turn = z.output<typeof turn>;

export const turnCommands = {
  /** Needs `execute`, `write` on each resource written, and `inspect` on each that is expected. All or nothing. */
  turn,
  /** Needs `execute`. Blocks the process on this input until an operator retries or skips it. */
  fail: z.strictObject({ ...basis, reason }),
};
