import type { Board, Change, JsonObject } from "#client/index";
import { stepsOf } from "#protocol/board/changes";
import { changedColumns } from "./difference.tsx";
import type { EntityShape } from "./shape.ts";

const changesMax = 1000;
const rowsMax = 100;

/** What a restore would undo. */
export interface RestorePlan {
  head: number;
  entities: { name: string; now: EntityShape | undefined; restored: EntityShape | undefined }[];
  rows: { entity: string; id: string; now: JsonObject | undefined; restored: JsonObject | undefined }[];
  /** Whether `rows` has every row that differs. */
  isWhole: boolean;
}

function* rowsWritten(change: Change): Generator<[entity: string, id: string]> {
  for (const step of stepsOf(change))
    for (const id of "ids" in step ? step.ids : step.rows.map((row) => row.id)) yield [step.entity, id];
}

/** Compares the rows that were written since `seq`, as they are and as they were. */
export async function planRestore(board: Board, seq: number, signal: AbortSignal): Promise<RestorePlan> {
  const [present, past] = await Promise.all([board.schema({ signal }), board.schema({ at: seq, signal })]);
  const head = present.watermark;
  const { changes, watermark, resync } = await board.changes(seq, { limit: changesMax, signal });
  let isWhole = !resync && watermark >= head && changes.every(({ kind }) => kind !== "schema");
  const written = new Map<string, Set<string>>();
  let count = 0;
  for (const [entity, id] of changes.flatMap((change) => [...rowsWritten(change)])) {
    const ids = written.get(entity) ?? new Set();
    if (ids.has(id)) continue;
    if (++count > rowsMax) {
      isWhole = false;
      break;
    }
    written.set(entity, ids.add(id));
  }
  const rows: RestorePlan["rows"] = [];
  for (const [entity, ids] of written) {
    const readAt = async (at: number): Promise<Map<string, JsonObject>> =>
      new Map((await board.entity(entity).get([...ids], { at, signal })).rows.map((row) => [row.id, row]));
    const [atHead, atSeq] = [await readAt(head), await readAt(seq)];
    for (const id of ids) {
      const [now, restored] = [atHead.get(id), atSeq.get(id)];
      if (!now !== !restored || changedColumns(now, restored).length > 0)
        rows.push({ entity, id, now, restored });
    }
  }
  const names = new Set([...present.entities, ...past.entities].map(({ name }) => name));
  const entities = [...names].map((name) => ({
    name,
    now: present.entities.find((each) => each.name === name),
    restored: past.entities.find((each) => each.name === name),
  }));
  return { head, entities, rows, isWhole };
}
