import { z } from "zod";
import { transitLimits } from "./limits.ts";
import {
  counter,
  empty,
  logName,
  logNamePrefix,
  name,
  nonce,
  oneOf,
  orNull,
  pageOf,
  paging,
  positive,
  reason,
  value,
} from "./values.ts";

/** `behind`: the board no longer has the next change. `history_lost`: one side was restored or lost writes. */
const stopCause = z.enum(["behind", "history_lost", "operator"]);
const stop = z.strictObject({ cause: stopCause, detail: reason }).meta({ id: "BridgeStop" });
export type BridgeStop = z.output<typeof stop>;

/** One direction of the bridge, for one board or, with null, as a whole. */
const bridge = oneOf("Bridge", {
  writes: z.strictObject({ board: orNull(logName) }),
  subscription: z.strictObject({ name, board: orNull(logName) }),
});
export type Bridge = z.output<typeof bridge>;

export const bridgeCommands = {
  /** Needs `effect` on the source. Ends the oldest pending write of a process to a board. */
  acknowledge: z.strictObject({
    output: positive,
    result: oneOf("BoardResult", {
      applied: empty,
      /**
       * `error` returns to the process as an input. `recorded` says that the board's cursor moved, as it does for
       * a settled rejection. It is false for a mutation so malformed that no copy can ever reach the board's log.
       */
      rejected: z.strictObject({ error: value, recorded: z.boolean().default(true) }),
    }),
  }),
  /**
   * Needs `admin`. The changes of each board whose id has the prefix go to the process of this kind whose key is
   * the board's id, from the board's first change. Subscribing again with the same terms changes nothing.
   */
  subscribe: z.strictObject({ name, prefix: logNamePrefix, kind: name }),
  /** Needs `admin`. Forgets the subscription and its cursors. */
  unsubscribe: z.strictObject({ name, nonce }),
  /**
   * Needs `delivery` and `send` on the target. Queues one part of a change and moves the cursor with it.
   * `previous` is the cursor's `seq`. Cut the change's JSON into parts of exactly `valueBytesMax`, the last
   * shorter, so that any relay can go on where another stopped.
   */
  feed: z
    .strictObject({
      subscription: name,
      board: logName,
      previous: counter,
      seq: positive,
      part: counter.default(0),
      parts: z.int().min(1).max(transitLimits.changePartsMax).default(1),
      value,
    })
    .refine((feed) => feed.previous < feed.seq && feed.part < feed.parts, {
      message: "expected previous below seq, and part below parts",
    }),
  /** For one board it needs `effect` (writes) or what `feed` does (a subscription). Otherwise it needs `admin`. */
  stop_bridge: z.strictObject({ bridge, stop, nonce }),
  /**
   * Needs `admin`. Lifts the stop that has the same `bridge`. For one board of a subscription, `after` also moves
   * the cursor: the operator accepts that the changes up to it are skipped.
   */
  resume_bridge: z.strictObject({ bridge, after: orNull(counter), nonce }),
};

/** Each needs any of `admin`, `inspect`, `delivery` and `effect`. */
export const bridgeQueries = {
  subscriptions: z.strictObject(paging),
  /** A subscription's cursors, by board. A board that has none is at 0. */
  cursors: z.strictObject({ subscription: name, ...paging }),
  /** The boards to which writes are stopped. */
  stopped_writes: z.strictObject(paging),
};

const subscription = z.strictObject({ name, prefix: logNamePrefix, kind: name, stop: stop.nullable() });
export type Subscription = z.output<typeof subscription>;

const boardCursor = z.strictObject({
  board: logName,
  /** The last change that is queued whole. */
  seq: counter,
  /** The change that is queued in part, and the part to feed next. */
  partial: z.strictObject({ seq: positive, part: positive, parts: positive }).nullable(),
  stop: stop.nullable(),
});
export type BoardCursor = z.output<typeof boardCursor>;

export const bridgeBodies = {
  subscriptions: pageOf(subscription),
  cursors: pageOf(boardCursor),
  /** A null board means all of them. */
  stopped_writes: pageOf(z.strictObject({ board: logName.nullable(), stop })),
};
