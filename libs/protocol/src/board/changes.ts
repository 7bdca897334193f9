import type { Json } from "../json.ts";
import type { BoardError } from "./errors.ts";
import type { SchemaStep } from "./mutations.ts";
import type { Column, Row, StoredRow } from "./rows.ts";

/**
 * Rows as they now stand, whole. `before` has an item for each row that existed: its id, its former `_seq`
 * and the old value of each column that changed, null where there was none.
 */
export interface RowsWritten {
  entity: string;
  rows: StoredRow[];
  before: Row[];
}

/** The rows that existed and are now gone. `before` holds them whole. */
export interface RowsDeleted {
  entity: string;
  ids: string[];
  before: Row[];
}

export type ChangeStep = ({ kind: "insert" | "update" } & RowsWritten) | ({ kind: "delete" } & RowsDeleted);

interface Stamp {
  /** ISO 8601, by the clock of the node that decided the change. */
  at: string;
  meta?: Json;
}

export type Change = { seq: number; actor?: string } & (
  | { kind: "insert" | "update"; payload: RowsWritten & Stamp }
  | { kind: "delete"; payload: RowsDeleted & Stamp }
  | { kind: "batch"; payload: { steps: ChangeStep[] } & Stamp }
  | { kind: "schema"; payload: { steps: SchemaStep[] } & Stamp }
);

/** The events of `GET /watch`. Each but `error` carries an `id:` to resume from, and `error` ends the stream. */
export type WatchEvent =
  | { event: "change"; data: Change }
  | { event: "resync"; data: { from: number } }
  | { event: "error"; data: BoardError };

/** The lines of `GET /export`, which is JSON Lines. An export without its `end` line was cut off. */
export type ExportLine =
  | { kind: "begin"; version: 1; board: string; watermark: number }
  | { kind: "entity"; entity: string; columns: Column[]; rowCount: number }
  | { kind: "row"; row: StoredRow } // Of the entity named last.
  | { kind: "end"; rowCount: number };

/** The value of `GET /boards?prefix=&after=&limit=`, in the order of the ids. */
export interface BoardList {
  boards: { board: string; watermark: number }[];
  /** Pass as `after` for the next page. Absent on the last. */
  next?: string;
}
