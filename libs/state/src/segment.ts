// A segment is a sorted stretch of one table, tombstones included: its blocks, and then its index. The index is the
// length of a JSON list of the blocks, in four bytes, that list, and a filter of the keys.
import type { Key } from "./table.ts";

/** Bytes in an object, with the checksum by which they are known to be the right ones. */
export interface Extent {
  object: string;
  offset: number;
  length: number;
  crc: number;
}

/** As a manifest lists it. */
export interface Segment {
  table: string;
  object: string;
  offset: number;
  length: number;
  index: [length: number, weight: number, crc: number];
  first: Key;
  last: Key;
  rows: number;
  /** How many of those are tombstones. */
  deleted: number;
  /** Before compression. */
  size: number;
  /** It holds no field that had been dropped by this position. */
  asOf: number;
  /** Whether its object holds nothing else, so that a merge can take it over as it is. */
  isAlone?: true;
}

/** An index or a block: what is loaded and cached as one. */
export interface Piece extends Extent {
  id: string;
  /** About how much memory it takes once it has been read. */
  weight: number;
}

export interface BlockPiece extends Piece {
  rows: number;
  size: number;
}

export type ListedBlock = [
  last: Key,
  length: number,
  size: number,
  weight: number,
  rows: number,
  crc: number,
];

export function indexPiece({ object, offset: start, length: total, index }: Segment): Piece {
  const [length, weight, crc] = index;
  const offset = start + total - length;
  return { id: `${object}:${offset}`, object, offset, length, crc, weight };
}

export class SegmentIndex {
  readonly lastKeys: Key[] = [];
  readonly blocks: BlockPiece[] = [];
  readonly filter: Buffer;

  constructor(stored: Buffer, { object, offset: start }: Segment) {
    const listEnd = 4 + stored.readUInt32LE(0);
    this.filter = stored.subarray(listEnd);
    let offset = start;
    const listed: ListedBlock[] = JSON.parse(stored.toString("utf8", 4, listEnd));
    for (const [last, length, size, weight, rows, crc] of listed) {
      this.lastKeys.push(last);
      this.blocks.push({ id: `${object}:${offset}`, object, offset, length, crc, weight, rows, size });
      offset += length;
    }
  }
}
