import type { Json } from "../json.ts";
import type { SchemaStep } from "./mutations.ts";
import type { Row, StoredRow } from "./rows.ts";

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

/** A change of the schema has none. */
export function stepsOf(change: Change): ChangeStep[] {
  if (change.kind === "batch") return change.payload.steps;
  if (change.kind === "delete") return [{ kind: change.kind, ...change.payload }];
  return change.kind === "insert" || change.kind === "update"
    ? [{ kind: change.kind, ...change.payload }]
    : [];
}

/** The value of `GET /boards?prefix=&after=&limit=`, in the order of the ids. */
export interface BoardList {
  boards: { board: string; watermark: number; dropped?: true }[];
  /** Pass as `after` for the next page. Absent on the last. */
  next?: string;
}
