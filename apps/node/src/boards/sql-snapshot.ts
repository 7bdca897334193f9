import type { BoardRecord } from "#authority/board/record";
import { type Entity, factsOf, rowsOf } from "#authority/board/tables";
import type { Snapshot } from "#authority/machine";
import type { Replica } from "#authority/replica/replica";
import { foldName } from "#protocol/board/rows";
import type { BoardSnapshot, EntitySnapshot } from "#sql/source";
import { scanTable } from "#storage/scan";
import { loadEntities } from "./entities.ts";

/** A board's state as the SQL engine reads it. */
export async function sqlSnapshot(replica: Replica<BoardRecord>, snapshot: Snapshot): Promise<BoardSnapshot> {
  const all = await loadEntities(replica.loader, snapshot.state);
  return {
    watermark: snapshot.position,
    entity(name: string): EntitySnapshot | undefined {
      const entity = all.get(foldName(name));
      return entity?.name === name ? entitySnapshot(replica, snapshot, entity) : undefined;
    },
    storedName: (name) => all.get(foldName(name))?.name,
  };
}

function entitySnapshot(
  replica: Replica<BoardRecord>,
  { state, position }: Snapshot,
  { name, columns }: Entity,
): EntitySnapshot {
  const rows = rowsOf(name);
  return {
    watermark: position,
    columns,
    rowCount: state.size(rows),
    bytes: state.bytes(rows),
    async *rows() {
      for await (const batch of scanTable(replica.loader, state, rows)) yield batch.map(([, text]) => text);
    },
    differenceFrom(watermark, rowsMax) {
      const isAncestor = watermark <= position && watermark >= factsOf(state).feedFloor;
      const changed = isAncestor ? state.changesSince(rows, watermark) : undefined;
      if (!changed || changed.length > rowsMax) return undefined;
      return {
        written: changed.flatMap(([, text]) => text ?? []),
        deletedIds: changed.flatMap(([id, text]) => (text === undefined ? id : [])),
      };
    },
  };
}
