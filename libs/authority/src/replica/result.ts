import { isShortage } from "#journal/failures";
import { JournalUnavailable } from "#journal/journal";
import { ObjectsUnavailable } from "#objects/object-store";
import { conditions } from "#protocol/conditions";
import { NoRoomToHold } from "#storage/hold";

/** Why a log cannot be served at all. The last two hold only on this node. */
export type StopReason =
  | "quarantined"
  | "corrupt"
  | "unsupported" // Another release wrote something that this one does not know.
  | "unloaded"; // It does not fit in memory beside the other logs that are in use.

export type RefusalReason =
  | "overloaded" // There is no room for more work.
  | "conflict" // Every allowed attempt lost its race.
  | "pinned" // A lease holds a snapshot that the work would reclaim.
  | "unavailable" // The journal or the object store could not be reached, or an object could not be read.
  | "full" // The journal can be read, but has no room for the work's records.
  | "tooLarge" // The realm is as large as it may grow.
  | StopReason
  | "internal"; // The work itself threw.

/** This copy of the request did nothing. */
export interface Refusal {
  kind: "refused";
  reason: RefusalReason;
  message: string;
  cause?: unknown;
  /** The setting of which the log has had its share. Without one, the lack is the node's own. */
  limit?: string;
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

/** Ends a request, or a whole round, with a refusal. */
export class Refused extends Error {
  override readonly name: string = "Refused";
  readonly reason: RefusalReason;
  readonly limit: string | undefined;

  constructor(reason: RefusalReason, message: string, limit?: string) {
    super(message);
    this.reason = reason;
    this.limit = limit;
  }
}

/** The log cannot be served until an operator acts. */
export class LogStopped extends Refused {
  override readonly name: string = "LogStopped";
  declare readonly reason: StopReason;
}

/** The refusal for a failure that came before anything was appended. */
export function refusalFor(error: unknown): Refusal {
  if (error instanceof Refused) return { ...refusal(error.reason, error.message), limit: error.limit };
  if (error instanceof JournalUnavailable) {
    const reason = isShortage(error) ? "full" : "unavailable";
    return refusal(reason, conditions[error.fault].problem, error);
  }
  if (error instanceof ObjectsUnavailable)
    return refusal("unavailable", conditions[error.fault].problem, error);
  if (error instanceof NoRoomToHold) {
    const message = "this node has no memory left for the rows that the request must load";
    return refusal("overloaded", message);
  }
  return refusal("internal", "the node failed while handling the request", error);
}
