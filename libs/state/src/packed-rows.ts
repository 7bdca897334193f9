// A table of texts can be read whole without decoding it here. Its blocks are handed on as they are stored, with all
// that another process needs to tell which of their rows count.
import type { Task } from "#protocol/task";
import { Block } from "./block.ts";
import type { Contents } from "./contents.ts";
import { type DroppedFields, type Renames, renamed, withoutDropped } from "./fields.ts";
import type { BlockPiece } from "./segment.ts";
import { NewestRows, type StoredBlock } from "./segment-writer.ts";
import type { State } from "./state.ts";
import type { Located } from "./stored-table.ts";
import type { Key, Table } from "./table.ts";

export interface PackedRows<Packed = StoredBlock> {
  /** The newest first. */
  runs: Packed[][];
  /** The keys above `after`, through `through`, but for those that have changed in memory. Without it, every row. */
  range?: { after: Key | undefined; through: Key; changed: Key[] };
  dropped: DroppedFields | undefined;
  renames?: Renames | undefined;
}

export interface PlacedBlock {
  piece: BlockPiece;
  last: Key;
  /** Of its segment. */
  asOf: number;
}

const rowsPerStep = 512;

/** Each run's segments, the newest run first. */
export function segmentsOf(state: State, { name }: Table<Key, string>): Located[][] {
  return state.tables.get(name)?.stored?.runs.map(({ segments }) => segments) ?? [];
}

/** The rows that `planPacks` leaves out, since they are in memory. */
export function* unflushedRows(state: State, { name }: Table<Key, string>): Iterable<string> {
  const contents = state.tables.get(name);
  for (const change of contents?.changes.values() ?? [])
    if (change.value !== undefined) yield contents?.valueIn(change) as string;
}

/** Divides `runs`, which are all of a table's blocks, into packs that expand to about `packBytes`. */
export function* planPacks(
  state: State,
  { name }: Table<Key, string>,
  runs: PlacedBlock[][],
  packBytes: number,
): Iterable<PackedRows<PlacedBlock>> {
  const { count, changes, dropped: fields } = state.tables.get(name) as Contents;
  const dropped = fields?.size ? fields : undefined;
  const versions = runs.flat().reduce((sum, { piece }) => sum + piece.rows, changes.size);
  // With as many versions as rows, none hides another. Merging by key would double the work.
  if (versions === count) {
    for (const run of runs) for (const { ended } of cut([run], packBytes)) yield { runs: ended, dropped };
    return;
  }
  let after: Key | undefined;
  for (const { ended, next, through } of cut(runs, packBytes)) {
    const changed: Key[] = [];
    for (const key of changes.keys(after)) {
      if (key > through) break;
      changed.push(key);
    }
    // The next block of each run may begin within the range.
    const reaching = ended.map((blocks, run) => blocks.concat(next[run] ?? []));
    yield { runs: reaching, range: { after, through, changed }, dropped };
    after = through;
  }
}

interface Stretch {
  /** For each run, the blocks that end in this stretch of keys, and the one after them. */
  ended: PlacedBlock[][];
  next: (PlacedBlock | undefined)[];
  through: Key;
}

function* cut(runs: PlacedBlock[][], packBytes: number): Iterable<Stretch> {
  const places = runs.map((blocks) => ({ blocks, start: 0, at: 0 }));
  for (;;) {
    let through: Key | undefined;
    for (let bytes = 0; bytes < packBytes; ) {
      let earliest: { place: (typeof places)[number]; block: PlacedBlock } | undefined;
      for (const place of places) {
        const block = place.blocks[place.at];
        if (block && (!earliest || block.last < earliest.block.last)) earliest = { place, block };
      }
      if (!earliest) break;
      earliest.place.at++;
      through = earliest.block.last;
      bytes += earliest.block.piece.size;
    }
    if (through === undefined) return;
    const ended = places.map(({ blocks, start, at }) => blocks.slice(start, at));
    yield { ended, next: places.map(({ blocks, at }) => blocks[at]), through };
    for (const place of places) place.start = place.at;
  }
}

/** The rows that count, in UTF-8, with the byte `separator` between them. */
export function* unpack({ runs, range, dropped, renames }: PackedRows, separator: number): Task<Buffer> {
  // A block spends more on describing a row than a separator takes.
  let joined = Buffer.allocUnsafe(runs.flat().reduce((sum, { size }) => sum + size, 0));
  let at = 0;
  const add = (block: Block, row: number, asOf: number): void => {
    if (at > 0) joined[at++] = separator;
    if (dropped || renames || !block.isText(row)) {
      const stored = block.value(row) as string;
      const text = renamed(dropped ? withoutDropped(stored, asOf, dropped) : stored, renames);
      // New names may be longer.
      const needed = renames ? at + Buffer.byteLength(text) + 1 : 0;
      if (needed > joined.length) joined = Buffer.concat([joined], 2 * needed);
      at += joined.write(text, at);
    } else {
      const bytes = block.bytesOf(row);
      joined.set(bytes, at);
      at += bytes.length;
    }
  };

  if (range) {
    const changed = new Set(range.changed);
    const rows = new NewestRows({ runs, ...range });
    for (let newest = rows.next(), passed = 1; newest; newest = rows.next(), passed++) {
      const { block, row, key, asOf } = newest;
      if (!block.isTombstone(row) && !changed.has(key as Key)) add(block, row, asOf);
      if (passed % rowsPerStep === 0) yield;
    }
  } else {
    for (const { bytes, size, asOf } of runs.flat()) {
      const block = new Block(bytes, size);
      for (let row = 0; row < block.rows; row++) add(block, row, asOf);
      yield;
    }
  }
  return joined.subarray(0, at);
}
