import pLimit from "p-limit";
import { type PackedRows, type PlacedBlock, planPacks, segmentsOf, unflushedRows } from "#state/packed-rows";
import type { StoredBlock } from "#state/segment-writer";
import type { State } from "#state/state";
import type { Located } from "#state/stored-table";
import type { Key, Table } from "#state/table";
import type { Loader } from "./loader.ts";
import { readExtents } from "./log-objects.ts";
import { scanTable } from "./scan.ts";

/** As a rule 2 MiB of rows, which are worth a request to the object store. */
const blocksPerPack = 64;
/** Enough to hide the object store's latency from a reader that unpacks 100 MB a second. */
const packsAheadMax = 8;
/** Compressed. It lowers the count above where rows are very large. */
const bytesAheadMax = 4 * 1024 * 1024;
const requestsMax = 32;

/** All of a table of texts, in no order, for a reader in another process. The blocks bypass the cache. */
export async function* scanPacked(
  loader: Loader,
  state: State,
  table: Table<Key, string>,
): AsyncGenerator<Iterable<string> | PackedRows> {
  const { storage } = loader;
  const packBytes = blocksPerPack * storage.resources.blockBytes;
  // A small table is likely to be in the cache, and then needs no request at all.
  if (state.bytes(table) <= packBytes) {
    for await (const batch of scanTable(loader, state, table)) yield batch.map(([, text]) => text);
    return;
  }

  const inTurn = pLimit(requestsMax);
  const place = async (located: Located): Promise<PlacedBlock[]> => {
    const { blocks, lastKeys } = (await loader.index(located)).index;
    const { asOf } = located.segment;
    return blocks.map((piece, number) => ({ piece, last: lastKeys[number] as Key, asOf }));
  };
  const read = async (blocks: PlacedBlock[]): Promise<StoredBlock[]> => {
    const stored = await readExtents(
      storage,
      blocks.map(({ piece }) => piece),
    );
    return blocks.map(({ piece, asOf }, number) => ({
      bytes: stored[number] as Buffer,
      size: piece.size,
      asOf,
    }));
  };
  const readRun = async (blocks: PlacedBlock[]): Promise<StoredBlock[]> =>
    (await inTurn.map(adjacent(blocks), read)).flat();

  try {
    const runs = await Promise.all(
      segmentsOf(state, table).map(async (segments) => (await inTurn.map(segments, place)).flat()),
    );
    const ahead: { pack: Promise<PackedRows>; bytes: number }[] = [];
    for (const planned of planPacks(state, table, runs, packBytes)) {
      const pack = Promise.all(planned.runs.map(readRun)).then((runs) => ({ ...planned, runs }));
      // Its failure is thrown when its turn comes.
      pack.catch(() => {});
      ahead.push({ pack, bytes: planned.runs.flat().reduce((sum, { piece }) => sum + piece.length, 0) });
      while (
        ahead.length >= packsAheadMax ||
        ahead.reduce((sum, { bytes }) => sum + bytes, 0) > bytesAheadMax
      )
        yield await (ahead.shift() as (typeof ahead)[number]).pack;
    }
    for (const { pack } of ahead) yield await pack;
    yield unflushedRows(state, table);
  } finally {
    inTurn.clearQueue();
  }
}

/** In groups that one request can read. */
function adjacent(blocks: PlacedBlock[]): PlacedBlock[][] {
  const groups: PlacedBlock[][] = [];
  for (const block of blocks) {
    const group = groups.at(-1);
    const before = group?.at(-1)?.piece;
    const follows =
      before?.object === block.piece.object && before.offset + before.length === block.piece.offset;
    if (follows) group?.push(block);
    else groups.push([block]);
  }
  return groups;
}
