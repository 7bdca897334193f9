// A row's versions are found backwards: the row has the `_seq` of its last change, and each change the one before. The
// archive indexes only what breaks that chain.

import type { Row } from "#protocol/board/rows";
import { JsonText } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { BoardRecord } from "./record.ts";
import { idOf, parseRow } from "./tables.ts";

/** No name has a control character. */
export const subjects = {
  /** It was restored. */
  board: "",
  /** It was dropped, or renamed to or from this. */
  entity: (name: string): string => name,
  /** It was deleted. */
  row: (entity: string, id: string): string => `${entity}\0${id}`,
};

const telltales = ["delete", "dropEntity", "renameEntity", "restored"].map((kind) =>
  Buffer.from(`"kind":"${kind}"`),
);

export function mayHaveEvents(payload: Buffer): boolean {
  return telltales.some((text) => payload.includes(text));
}

export function* eventsOf({ verdict }: BoardRecord): Iterable<string> {
  if (verdict.kind === "restored") yield subjects.board;
  for (const step of "steps" in verdict ? verdict.steps : []) {
    if (step.kind === "delete") for (const id of step.ids) yield subjects.row(step.entity, id);
    if (step.kind === "dropEntity" || step.kind === "renameEntity") yield subjects.entity(step.entity);
    if (step.kind === "renameEntity") yield subjects.entity(step.to);
  }
}

export function nameBefore({ verdict }: BoardRecord, entity: string): string {
  return (verdict.kind === "schema" ? verdict.steps : []).reduceRight(
    (name, step) => (step.kind === "renameEntity" && step.to === name ? step.entity : name),
    entity,
  );
}

export interface RowVersion {
  /** Undefined if the row is deleted. */
  text: string | undefined;
  /** The `_seq` that the row had before, or 0 if there was none. */
  previous: number;
}

/** What a record left of a row, if it touched that. */
export function* versionIn(
  { verdict }: BoardRecord,
  entity: string,
  id: string,
): Task<RowVersion | undefined> {
  let version: RowVersion | undefined;
  for (const step of verdict.kind === "rows" ? verdict.steps : []) {
    yield;
    if (step.entity !== entity) continue;
    const text = step.kind === "delete" ? undefined : yield* textAmong(step.rows, id);
    if (step.kind === "delete" ? !step.ids.includes(id) : text === undefined) continue;
    const before = version ? undefined : yield* textAmong(step.before, id);
    version = { text, previous: version?.previous ?? (before ? (yield* parseRow(before))._seq : 0) };
  }
  return version;
}

function* textAmong(rows: (Row | JsonText)[], id: string): Task<string | undefined> {
  for (const row of rows.toReversed()) {
    if (row instanceof JsonText && (yield* idOf(row.text)) === id) return row.text;
    if (!(row instanceof JsonText) && row.id === id) return JSON.stringify(row);
    yield;
  }
  return undefined;
}
