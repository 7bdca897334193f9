// The work of flushes and merges. It takes and gives plain data, so that another thread can do it.
import { crc32 } from "node:zlib";
import { Block, BlockBuilder } from "./block.ts";
import { type DroppedFields, padded } from "./fields.ts";
import { buildFilter } from "./filter.ts";
import type { ListedBlock, Segment } from "./segment.ts";
import { type Key, seek } from "./table.ts";

/** Small enough to decode in a fifth of a millisecond, and large enough to compress well. */
export const blockBytes = 32 * 1024;
/** What a block's line in an index takes once it is parsed. */
const listedBlockBytes = 256;

export interface WrittenSegment
  extends Pick<Segment, "index" | "first" | "last" | "rows" | "deleted" | "size"> {
  bytes: Uint8Array;
}

class SegmentWriter {
  readonly builder = new BlockBuilder();
  readonly #keys: Key[] = [];
  readonly #stored: Buffer[] = [];
  readonly #listed: ListedBlock[] = [];
  #size = 0;

  constructor(private readonly blockBytesMin: number) {}

  /** Call it after each row. */
  added(): void {
    if (this.builder.size >= this.blockBytesMin) this.#endBlock();
  }

  /** Undefined if it has no row. */
  finish(): WrittenSegment | undefined {
    if (this.builder.keys.length > 0) this.#endBlock();
    const keys = this.#keys;
    if (keys.length === 0) return undefined;
    const list = Buffer.from(JSON.stringify(this.#listed));
    const index = Buffer.concat([Buffer.alloc(4), list, buildFilter(keys)]);
    index.writeUInt32LE(list.length);
    return {
      bytes: Buffer.concat([...this.#stored, index]),
      index: [
        index.length,
        index.length + list.length + listedBlockBytes * this.#listed.length,
        crc32(index),
      ],
      first: keys[0] as Key,
      last: keys.at(-1) as Key,
      rows: keys.length,
      deleted: this.builder.tombstones,
      size: this.#size,
    };
  }

  #endBlock(): void {
    const { keys } = this.builder;
    const { stored, size, weight } = this.builder.finish();
    for (const key of keys) this.#keys.push(key);
    this.#stored.push(stored);
    this.#listed.push([keys.at(-1) as Key, stored.length, size, weight, keys.length, crc32(stored)]);
    this.#size += size;
  }
}

export interface RowsToWrite {
  keys: Key[];
  values: unknown[];
  blockBytes: number;
}

export function writeRows({ keys, values, blockBytes }: RowsToWrite): WrittenSegment | undefined {
  const writer = new SegmentWriter(blockBytes);
  for (const [row, key] of keys.entries()) {
    writer.builder.add(key, values[row]);
    writer.added();
  }
  return writer.finish();
}

export interface StoredBlock {
  bytes: Uint8Array;
  size: number;
  /** Of its segment. */
  asOf: number;
}

/** The keys above `after`, through `through`, of one table. */
export interface BlocksToMerge {
  /** The blocks of each run that reach into that range, the newest run first. */
  runs: StoredBlock[][];
  after: Key | undefined;
  through: Key;
  /** False if nothing older lies beneath these runs. */
  keepsTombstones: boolean;
  dropped: DroppedFields | undefined;
  blockBytes: number;
}

/** A place in one run. It decodes a block at a time. */
class Reader {
  block!: Block;
  row = 0;
  key: Key | undefined;
  asOf = 0;
  #next = 0;

  constructor(
    private readonly blocks: StoredBlock[],
    after: Key | undefined,
  ) {
    this.#enterBlock();
    if (after === undefined || this.key === undefined) return;
    this.row = seek(this.block.keys, after) - 1;
    do this.advance();
    while (this.key === after);
  }

  advance(): void {
    this.key = this.block.keys[++this.row];
    if (this.key === undefined) this.#enterBlock();
  }

  #enterBlock(): void {
    const stored = this.blocks[this.#next++];
    if (!stored) return;
    this.block = new Block(stored.bytes, stored.size);
    this.asOf = stored.asOf;
    this.row = 0;
    this.key = this.block.keys[0];
  }
}

/** The newest version of each key in a range, in order. */
export class NewestRows {
  readonly #readers: Reader[];
  readonly #through: Key;
  #key: Key | undefined;

  constructor({ runs, after, through }: Pick<BlocksToMerge, "runs" | "after" | "through">) {
    this.#readers = runs.map((blocks) => new Reader(blocks, after));
    this.#through = through;
  }

  /** What it gives is good until the next call. */
  next(): Reader | undefined {
    let newest: Reader | undefined;
    for (const reader of this.#readers) {
      if (reader.key !== undefined && reader.key === this.#key) reader.advance();
      if (reader.key !== undefined && (!newest || reader.key < (newest.key as Key))) newest = reader;
    }
    this.#key = newest?.key;
    return newest && (newest.key as Key) <= this.#through ? newest : undefined;
  }
}

export function mergeBlocks(job: BlocksToMerge): WrittenSegment | undefined {
  const { keepsTombstones, dropped } = job;
  const writer = new SegmentWriter(job.blockBytes);
  const rows = new NewestRows(job);
  for (let newest = rows.next(); newest; newest = rows.next()) {
    const { block, row, key, asOf } = newest;
    if (block.isTombstone(row)) {
      if (keepsTombstones) writer.builder.copy(block, row);
    } else if (dropped) writer.builder.add(key as Key, padded(block.value(row) as string, asOf, dropped));
    else writer.builder.copy(block, row);
    writer.added();
  }
  return writer.finish();
}
