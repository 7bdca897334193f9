export type RefusalReason =
  | "overloaded" // Too much work waits on this log.
  | "conflict" // Every allowed attempt lost its race.
  | "pinned" // A lease holds a cut that the work would reclaim.
  | "unavailable" // The journal could not be reached.
  | "quarantined"
  | "corrupt"
  | "internal"; // The work itself threw.

/** This copy of the request did nothing. */
export interface Refusal {
  kind: "refused";
  reason: RefusalReason;
  message: string;
  cause?: unknown;
}

/** All that `reply` rests on is durable, and was the log's head at some moment after the request arrived. */
export interface Settled<Reply> {
  kind: "settled";
  reply: Reply;
}

/** The work's records were sent, and may have landed or may still land. */
export interface Uncertain {
  kind: "uncertain";
  message: string;
}

export type ReadResult<Reply> = Settled<Reply> | Refusal;
export type WriteResult<Reply> = ReadResult<Reply> | Uncertain;

export function refusal(reason: RefusalReason, message: string, cause?: unknown): Refusal {
  return { kind: "refused", reason, message, cause };
}
