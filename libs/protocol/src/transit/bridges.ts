import { z } from "zod";
import { lengthMax, namePattern } from "../board/limits.ts";
import { transitLimits } from "./limits.ts";
import {
  counter,
  empty,
  key,
  list,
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

/**
 * `behind`: the board no longer keeps the next change. `dropped`: the board was dropped. `history_lost`: one side
 * was restored or lost writes.
 */
const stopCause = z.enum(["behind", "dropped", "history_lost", "operator"]);
const stop = z.strictObject({ cause: stopCause, detail: reason }).meta({ id: "BridgeStop" });
export type BridgeStop = z.output<typeof stop>;

/** One direction of the bridge, for one board or, with null, as a whole. */
const bridge = oneOf("Bridge", {
  writes: z.strictObject({ board: orNull(logName) }),
  subscription: z.strictObject({ name, board: orNull(logName) }),
});
export type Bridge = z.output<typeof bridge>;

export const rowChangeKinds = ["insert", "update", "delete"] as const;

/** Gives each row of an entity its own process, which gets these kinds of change, narrowed to that row. */
const rowTerms = z
  .strictObject({
    // A board's own schema for it is not zod's in a browser.
    entity: z.string().min(1).max(lengthMax.name).regex(namePattern, "a name cannot hold control characters"),
    kinds: list(z.enum(rowChangeKinds))
      .min(1)
      .max(rowChangeKinds.length)
      .default([...rowChangeKinds]),
  })
  .meta({ id: "RowTerms" });
export type RowTerms = z.output<typeof rowTerms>;

/** The key of the process for a board or, under `rows`, for one of its rows. */
export function targetKey(board: string, row: string | null): string {
  return row === null ? board : `${board}/${row}`;
}

/** What the longest board id and its slash leave of a process's key. */
export const rowKey = key.max(transitLimits.keyLengthMax - 65);

/** Where a relay saw a cursor: under which `epoch` of the subscription, and at which `seq`. */
const seenCursor = z.strictObject({ epoch: positive, seq: counter });

export const bridgeCommands = {
  /** Needs `effect` on the source. Ends the oldest pending write of a process to a board. */
  acknowledge: z.strictObject({
    output: positive,
    result: oneOf("BoardResult", {
      /** With the board's `seq`, later writes can tell whether the board has lost history since. */
      applied: z.strictObject({ seq: orNull(positive) }),
      /** Only for a rejection that the board recorded at this write's cursor. `error` returns as an input. */
      rejected: z.strictObject({ error: value }),
      /** The board's cursor is past the write, so its outcome is gone. Only for one that is `before_loss`. */
      unknown: empty,
      /** The same as `applied`. If the write is a step of a run, `value` is its result. */
      receipt: z.strictObject({ seq: positive, value }),
    }),
  }),
  /** Needs `effect` on the source. Takes a cursor off `retired_cursors`, once its board has collected it. */
  forget_cursor: z.strictObject({ output: positive }),
  /**
   * Needs `admin`. The changes of each board whose id has the prefix, from its first, go to the process of this
   * kind whose key is the board's id or, with `rows`, the board's id, a slash and the row's. Subscribing again with
   * the same terms changes nothing.
   */
  subscribe: z.strictObject({ name, prefix: logNamePrefix, kind: name, rows: orNull(rowTerms) }),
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
      /** If given, the feed is `StaleCursor` once an operator has resumed or replaced the subscription. */
      epoch: orNull(positive),
      board: logName,
      previous: counter,
      seq: positive,
      /** Exactly if the subscription has `rows`: which of the change's `count` matching rows this is. */
      row: orNull(z.strictObject({ key: rowKey, index: counter, count: positive })),
      part: counter.default(0),
      parts: z.int().min(1).max(transitLimits.changePartsMax).default(1),
      /** Null queues nothing: the board has nothing for the subscription after `previous`, up to `seq`. */
      value: value.min(2).nullable(),
    })
    .refine((feed) => feed.previous < feed.seq && feed.part < feed.parts, {
      message: "expected previous below seq, and part below parts",
    })
    .refine(
      ({ row, value, parts }) => (value === null ? !row && parts === 1 : !row || row.index < row.count),
      {
        message: "expected a row's index below its count, and neither a row nor parts without a value",
      },
    ),
  /**
   * For one board of a subscription it needs what `feed` does. For writes to one board it needs `effect` on the
   * source of the write that was `seen`, or else on the realm. Otherwise it needs `admin`.
   * With `seen` it is `StaleCursor` unless that write is still pending, or the cursor is still there: a slow relay
   * must not stop what has since gone on.
   */
  stop_bridge: z.strictObject({
    bridge,
    stop,
    seen: orNull(
      oneOf("BridgePlace", {
        write: z.strictObject({ output: positive, previous: counter.nullable() }),
        cursor: seenCursor,
      }),
    ),
    nonce,
  }),
  /**
   * Needs `admin`. Lifts the stop that has the same `bridge`. For one board of a subscription, `after` also moves
   * the cursor: the operator accepts that the changes up to it are skipped.
   */
  resume_bridge: z.strictObject({ bridge, after: orNull(counter), nonce }),
};

/** Each but the last needs any of `admin`, `inspect`, `delivery` and `effect`. */
export const bridgeQueries = {
  subscriptions: z.strictObject(paging),
  /** A subscription's cursors, by board, from the id `from` on. A board that has none is at 0. */
  cursors: z.strictObject({ subscription: name, from: logNamePrefix.default(""), ...paging }),
  /** The boards to which writes are stopped. */
  stopped_writes: z.strictObject(paging),
  /** Needs `effect`, and shows that scope. The cursors of collected processes that their boards may now collect. */
  retired_cursors: z.strictObject(paging),
};

const subscription = z.strictObject({
  name,
  prefix: logNamePrefix,
  kind: name,
  rows: rowTerms.nullable(),
  /** Rises whenever an operator resumes any of it. Within one epoch, cursors only go forward and stops stay. */
  epoch: positive,
  stop: stop.nullable(),
});
export type Subscription = z.output<typeof subscription>;

const boardCursor = z.strictObject({
  board: logName,
  /** The last change that is queued whole. */
  seq: counter,
  /** The change that is queued in part, and the row and part to feed next. */
  partial: z.strictObject({ seq: positive, row: counter, part: counter }).nullable(),
  stop: stop.nullable(),
});
export type BoardCursor = z.output<typeof boardCursor>;

/** `output` is the last write of the process to the board, and so the cursor's position. */
const retiredCursor = z.strictObject({ board: logName, pid: positive, output: positive });
export type RetiredCursor = z.output<typeof retiredCursor>;

export const bridgeBodies = {
  subscriptions: pageOf(subscription),
  cursors: pageOf(boardCursor),
  /** A null board means all of them. */
  stopped_writes: pageOf(z.strictObject({ board: logName.nullable(), stop })),
  retired_cursors: pageOf(retiredCursor),
};
