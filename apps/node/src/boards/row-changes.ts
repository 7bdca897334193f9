import type { BoardRecord } from "#authority/board/record";
import { type Entity, factsOf, idOf, rowsIn } from "#authority/board/tables";
import type { Snapshot } from "#authority/machine";
import type { Positioned } from "#authority/replica/replay";
import type { Replica } from "#authority/replica/replica";
import { JsonText } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import { renamed } from "#state/fields";

const MiB = 1024 * 1024;
/** All are held in memory at once. Past these, reading the whole entity is no worse. */
const changedRowsMax = 20_000;
const changedCharsMax = 16 * MiB;
/** A page of history costs about as much as this much of an entity does to read. */
const entityBytesPerPage = MiB;
const pagesMax = 32;

/** By id, the text of a row, or nothing if it is deleted. */
export type RowChanges = Map<string, string | undefined>;

/**
 * The rows of an entity that were written after position `after`, as they are in `snapshot`. Undefined if they are
 * many or cannot be told, or if rows changed in another way: by a schema change, a drop or a new incarnation.
 */
export async function rowChanges(
  replica: Replica<BoardRecord>,
  { state }: Snapshot,
  entity: Entity,
  after: number,
): Promise<RowChanges | undefined> {
  if (after < Math.max(factsOf(state).feedFloor, entity.reshapedAt ?? 0)) return undefined;
  const rows = rowsIn(entity);
  const inMemory = state.changesSince(rows, after);
  // Otherwise the log's history has what led up to the last flush.
  const through = inMemory ? after : Math.max(after, state.base.position);
  const recent = inMemory ?? state.changesSince(rows, through);
  if (!recent || recent.length > changedRowsMax) return undefined;

  const changes: RowChanges = new Map();
  let position = after;
  let chars = 0;
  function* take(records: Positioned<BoardRecord>[] | undefined): Task<boolean> {
    for (const each of records ?? []) {
      const { verdict } = each.record;
      position = each.position;
      for (const step of "steps" in verdict ? verdict.steps : []) {
        if (!("entity" in step) || step.entity !== entity.name) continue;
        if (step.kind === "dropColumn" || step.kind === "dropEntity") return false;
        if (step.kind === "delete") for (const id of step.ids) changes.set(id, undefined);
        for (const row of "rows" in step ? step.rows : []) {
          const text = row instanceof JsonText ? row.text : JSON.stringify(row);
          changes.set(row instanceof JsonText ? yield* idOf(text) : row.id, text);
          chars += text.length;
          yield;
        }
        if (changes.size > changedRowsMax || chars > changedCharsMax) return false;
      }
      yield;
    }
    return records !== undefined;
  }

  for (let pages = Math.min(state.bytes(rows) / entityBytesPerPage, pagesMax); position < through; pages--) {
    if (pages < 1) return undefined;
    // If the fault is not the history's alone, reading the entity meets it too.
    const page = await replica.reads.history({ after: position, through }, take);
    if (page.kind === "refused" || !page.reply) return undefined;
  }
  for (const [id, text] of recent) changes.set(id, text && renamed(text, rows.toShown));
  return changes;
}
