import type { JsonObject } from "../json.ts";
import type { Label } from "../outcome.ts";

interface ErrorEntry {
  status: number;
  label: Label;
  meaning: string;
}

// The marks let a page leave out the table, which it does not read.
/* @__NO_SIDE_EFFECTS__ */
const refused = (status: number, meaning: string): ErrorEntry => ({ status, label: "refused", meaning });
/* @__NO_SIDE_EFFECTS__ */
const settled = (meaning: string): ErrorEntry => ({ status: 200, label: "settled", meaning });
/* @__NO_SIDE_EFFECTS__ */
const uncertain = (meaning: string): ErrorEntry => ({ status: 200, label: "uncertain", meaning });

/** Every error of the board surface. A status other than 200 means that this copy had no effect. */
export const boardErrors = {
  Unauthenticated: refused(401, "The bearer token is missing, invalid or expired."),
  MissingBoardEnvelope: refused(401, "No board header was sent, and no token pins exactly one board."),
  Forbidden: refused(403, "The token does not allow this verb on this board."),
  UnknownProcedure: refused(404, "There is no such procedure or route."),
  InvalidInput: refused(400, "The body is not valid JSON or fails the input schema, or a header is wrong."),
  InvalidBoardId: refused(400, "The board id is not 1 to 64 ASCII letters, digits and underscores."),
  PayloadTooLarge: refused(413, "The body is past the size limit."),
  Overloaded: refused(503, "A bound on waiting work was reached. Send the same request again."),
  NodeUnavailable: refused(503, "No node could serve the request. Send the same request again."),
  LogQuarantined: refused(200, "The journal lost acknowledged writes of this board. An operator must act."),
  LogCorrupt: refused(200, "This board's stored history is damaged."),
  BoardFull: refused(200, "The board has no room for another cursor."),
  CursorGap: refused(200, "The board's cursor for this source is not where the source left it."),
  DuplicateId: settled("A row with this id exists, or the id appears twice in one step."),
  RowNotFound: settled("An update or a check names a row that does not exist."),
  StaleRow: settled("A row's `_seq` is not the expected one."),
  TypeMismatch: settled("A value does not fit its column's type."),
  NameConflict: settled("A column or entity name differs only in case from an existing one."),
  UniqueViolation: settled("Two rows would have the same values in a unique index."),
  ReferenceViolation: settled("A row would refer to one that does not exist."),
  MissingValue: settled("A row would have no value in a required column."),
  UnknownColumn: settled(
    "A strict entity has no such column, a schema step names one that does not exist, or a migration has removed the entity.",
  ),
  CheckFailed: settled("A check's condition does not hold, or a migration has already been applied."),
  PolicyDenied: settled("The entity's policy does not let this user make this write."),
  IndexNeeded: settled("No index serves the condition, and it would read too many rows without one."),
  SchemaBehind: settled("The request needs a migration that this board has not had."),
  LimitExceeded: settled("The request would take a row, an entity, a search or the board past a limit."),
  IdempotencyKeyReused: settled("The key was already used with other content."),
  KeyClosed: settled("`mutate.resolve` closed the key before this write arrived."),
  BoardDeleted: settled("The board is dropped, or the write was sent before it was dropped."),
  InvalidWatermark: settled("The watermark was never handed out."),
  HistoryUnavailable: settled("The board's past is no longer kept that far back, or was erased."),
  InvalidQuery: settled(
    "The SQL is not one valid read-only statement, or it failed, or a page's cursor does not fit.",
  ),
  QueryTimeout: settled("The query ran past its time limit."),
  QueryOutOfMemory: settled("The query ran past its memory limit."),
  ResultTooLarge: settled("The result is past the limit on rows or bytes."),
  OutcomeUncertain: uncertain("The write may have been applied. Send it again with its key, or resolve it."),
  HistoryReclaimed: uncertain("The board may have forgotten this key, so the outcome cannot be known."),
} satisfies Record<string, ErrorEntry>;

export type BoardErrorTag = keyof typeof boardErrors;

export interface BoardError {
  _tag: BoardErrorTag;
  message: string;
  /** The row, column or limit at fault, for programs. */
  details?: JsonObject;
}

export type Envelope<Value> = { status: "ok"; value: Value } | Failure;
export type Failure = { status: "error"; error: BoardError };

export function ok<Value>(value: Value): Envelope<Value> {
  return { status: "ok", value };
}

export function failure(_tag: BoardErrorTag, message: string, details?: JsonObject): Failure {
  return { status: "error", error: details ? { _tag, message, details } : { _tag, message } };
}
