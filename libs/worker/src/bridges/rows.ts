import type { Change, ChangeStep } from "#protocol/board/changes";
import type { Row, StoredRow } from "#protocol/board/rows";

/** What one step of a change did to one row. `before` holds the old values of what changed, if the row existed. */
export type RowChange<Item extends { id: string } = Row> = { entity: string; id: string } & (
  | { kind: "insert" | "update"; row: Item & { _seq: number }; before: Row | undefined }
  | { kind: "delete"; row: undefined; before: Row | undefined }
);

function stepsOf(change: Change): ChangeStep[] {
  if (change.kind === "batch") return change.payload.steps;
  if (change.kind === "delete") return [{ kind: change.kind, ...change.payload }];
  return change.kind === "insert" || change.kind === "update"
    ? [{ kind: change.kind, ...change.payload }]
    : [];
}

/** A change row by row, in the order of its steps. A change of the schema has none. */
export function rowsOf<Item extends { id: string } = Row>(change: Change): RowChange<Item>[] {
  return stepsOf(change).flatMap((step): RowChange<Item>[] => {
    const { entity } = step;
    const old = new Map(step.before.map((row) => [row.id, row]));
    if (step.kind === "delete")
      return step.ids.map((id) => ({ kind: "delete", entity, id, row: undefined, before: old.get(id) }));
    const rows = step.rows as (StoredRow & Item)[];
    return rows.map((row) => ({ kind: step.kind, entity, id: row.id, row, before: old.get(row.id) }));
  });
}
