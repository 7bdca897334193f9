import type { Invalid } from "#protocol/transit/canonical";
import type { Receipt } from "#protocol/transit/commands";
import { type TransitErrorCode, transitErrors } from "#protocol/transit/errors";

/** The realm's codes, and those for what went wrong on this side of it. */
export type RealmErrorCode = TransitErrorCode | "Unreachable" | "InvalidResponse" | "StoreFailed";

export interface RealmFailure {
  code: RealmErrorCode;
  message: string;
}

/** Thrown by reads. A command's failure is a value. */
export class RealmError extends Error implements RealmFailure {
  override readonly name = "RealmError";
  readonly code: RealmErrorCode;

  constructor({ code, message }: RealmFailure) {
    super(`${code}: ${message}`);
    this.code = code;
  }
}

/** `item` is set for an operation that shared a batch, whose `position` is the batch's last. */
export type Accepted = Receipt & { sequence: number; item?: number };

/** A signed command whose outcome is not known. It is plain JSON, and holds no secret. */
export interface PendingCommand {
  principal: number;
  sequence: number;
  item?: number;
  envelope: string;
}

export type Rejection = { outcome: "rejected"; error: RealmFailure };

export type CommandOutcome<Value = Accepted> =
  | { outcome: "accepted"; value: Value } // Durable, and applied once.
  | Rejection // Never applied, by any copy, ever.
  | { outcome: "uncertain"; error: RealmFailure; pending: PendingCommand }; // Pass `pending` to `settle`.

export function failureOf(code: TransitErrorCode): RealmFailure {
  return { code, message: transitErrors[code].meaning };
}

export function rejection({ code, message }: RealmFailure): Rejection {
  return { outcome: "rejected", error: { code, message } };
}

export function malformedRequest(message: string): Rejection {
  return rejection({ code: "MalformedRequest", message });
}

export function rejectionOf({ err, problem }: Invalid): Rejection {
  return rejection({ code: err, message: problem });
}

/** The outcome of a command or an item for which the journal holds this error. */
export function recordedFailure(code: TransitErrorCode, pending: PendingCommand): CommandOutcome {
  const error = failureOf(code);
  return code === "HistoryReclaimed" ? { outcome: "uncertain", error, pending } : rejection(error);
}

/** One item's part in the outcome of a batch. */
export function itemOutcome(
  batch: CommandOutcome,
  sent: PendingCommand | undefined,
  item: number,
): CommandOutcome {
  if (batch.outcome === "rejected") return batch;
  if (batch.outcome === "uncertain") return { ...batch, pending: { ...batch.pending, item } };
  const { position, sequence, rejected } = batch.value;
  const failed = rejected?.find((candidate) => candidate.item === item);
  if (failed) return recordedFailure(failed.err, { ...(sent as PendingCommand), item });
  return { outcome: "accepted", value: { position, sequence, item } };
}
