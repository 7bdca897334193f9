import type { BoardRecord } from "#authority/board/record";
import { type Entity, factsOf, rowsIn } from "#authority/board/tables";
import type { Snapshot } from "#authority/machine";
import type { Replica } from "#authority/replica/replica";
import { foldName } from "#protocol/board/rows";
import type { BoardSnapshot, EntitySnapshot } from "#sql/source";
import { type Renames, renamed } from "#state/fields";
import { ReadLease } from "#storage/collector";
import { scanPacked } from "#storage/packed-scan";
import { lookUpAll } from "#storage/scan";
import { loadEntities } from "./entities.ts";
import { type RowChanges, rowChanges } from "./row-changes.ts";

/** A copy is seldom ahead of a query by more than a few writes. Each of these rows may cost a request. */
const undoneRowsMax = 1000;
const undoneCharsMax = 16 * 1024 * 1024;

/**
 * A replica notices if the journal loses a position that it has passed. Its successor does not, and there the same
 * position may stand for other rows.
 */
const lineages = new WeakMap<Replica<BoardRecord>, { lineage: number; erased: number }>();
let lastLineage = 0;

/** An erasure ends a lineage too: a table's statistics keep its deleted values, and `EXPLAIN` tells of those. */
function lineageOf(replica: Replica<BoardRecord>, { position }: Snapshot): number {
  const erased = Math.min(factsOf(replica.cached.state).erasedThrough ?? 0, position);
  const known = lineages.get(replica);
  if (known?.erased === erased) return known.lineage;
  lineages.set(replica, { lineage: ++lastLineage, erased });
  return lastLineage;
}

/** A board's state as the SQL engine reads it. `now` is a clock that never jumps. */
export async function sqlSnapshot(
  replica: Replica<BoardRecord>,
  snapshot: Snapshot,
  now: () => number,
): Promise<BoardSnapshot> {
  const lease = new ReadLease(replica.loader.storage, snapshot.state.base.position, now);
  const all = await loadEntities(replica.loader, snapshot.state);
  return {
    watermark: snapshot.position,
    entity(name: string): EntitySnapshot | undefined {
      const entity = all.get(foldName(name));
      return entity?.name === name ? entitySnapshot(replica, snapshot, entity, lease) : undefined;
    },
    storedName: (name) => all.get(foldName(name))?.name,
  };
}

function entitySnapshot(
  replica: Replica<BoardRecord>,
  snapshot: Snapshot,
  entity: Entity,
  lease: ReadLease,
): EntitySnapshot {
  const { state, position } = snapshot;
  const rows = rowsIn(entity);
  const version = { lineage: lineageOf(replica, snapshot), watermark: position };
  return {
    version,
    columns: entity.columns,
    rowCount: state.size(rows),
    bytes: state.bytes(rows),
    async *rows() {
      try {
        await lease.keep();
        for await (const batch of scanPacked(replica.loader, state, rows)) {
          const renames = rows.toShown;
          if (!renames) yield batch;
          else yield "runs" in batch ? { ...batch, renames } : renamedEach(batch, renames);
          await lease.keep();
        }
      } finally {
        void lease.release();
      }
    },
    async differenceFrom({ lineage, watermark }) {
      if (lineage !== version.lineage) return undefined;
      const changes = await (watermark <= position
        ? rowChanges(replica, snapshot, entity, watermark)
        : undoing(replica, snapshot, entity, watermark));
      return (
        changes && {
          written: [...changes.values()].filter((text) => text !== undefined),
          deletedIds: [...changes.keys()].filter((id) => changes.get(id) === undefined),
        }
      );
    },
  };
}

function* renamedEach(texts: Iterable<string>, renames: Renames): Iterable<string> {
  for (const text of texts) yield renamed(text, renames);
}

/** The changes that take an entity back from a later `watermark`, for a query that another has overtaken. */
async function undoing(
  replica: Replica<BoardRecord>,
  { state, position }: Snapshot,
  entity: Entity,
  watermark: number,
): Promise<RowChanges | undefined> {
  const latest = replica.cached;
  const rows = rowsIn(entity);
  const now = (await loadEntities(replica.loader, latest.state)).get(foldName(entity.name));
  const isKnown = latest.position >= watermark && now?.name === entity.name;
  const changes = isKnown && (await rowChanges(replica, latest, now, position));
  if (!changes || changes.size > undoneRowsMax) return undefined;
  let chars = 0;
  for await (const batch of lookUpAll(replica.loader, state, rows, [...changes.keys()])) {
    for (const [id, text] of batch) {
      changes.set(id, text && renamed(text, rows.toShown));
      chars += text?.length ?? 0;
    }
    if (chars > undoneCharsMax) return undefined;
  }
  return changes;
}
