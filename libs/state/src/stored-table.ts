import type { Task } from "#protocol/task";
import type { Block } from "./block.ts";
import type { BlockCache } from "./block-cache.ts";
import { hashKey, type KeyHash, mayHold } from "./filter.ts";
import { type BlockPiece, indexPiece, type Piece, type Segment, type SegmentIndex } from "./segment.ts";
import { type Key, type Scan, seek, type Version } from "./table.ts";

/**
 * A lookup of `key`, or a scan from there or from the start. The scan has no need yet of segments that begin past
 * `reach`. `isQueue` says that later work will go on from where this ends. A descending scan is of one run.
 */
export type Need =
  | { kind: "row"; table: StoredTable; key: Key }
  | {
      kind: "scan";
      table: StoredTable;
      key: Key | undefined;
      reach: Key;
      isQueue?: true;
      isDescending?: true;
    };

/**
 * Thrown by a read that needs something which is not in memory. Whoever runs the work loads that, and runs the work
 * again from its start. It must never be taken for an absent row. It is no `Error`, since a stack would be costly.
 */
export class Missing {
  /** What the rest of the work was found to miss too, so that one round of loads serves all. */
  readonly further: Need[] = [];

  constructor(readonly need: Need) {}

  /** Adds a caught miss to those so far. Anything else is thrown on, unless a miss may be its cause. */
  static joined(earlier: Missing | undefined, caught: unknown): Missing {
    if (!(caught instanceof Missing)) throw earlier ?? caught;
    if (!earlier) return caught;
    earlier.further.push(caught.need, ...caught.further);
    return earlier;
  }
}

/** Each scan that misses keeps some blocks in memory. A lookup keeps only its row. */
const scansMissedMax = 64;
const itemsPerStep = 16;

/** Does `work` for each item, going on past those that miss, so that the task starts again once and not for each. */
export function* forEachLoaded<Item>(items: Iterable<Item>, work: (item: Item) => void): Task {
  let missed: Missing | undefined;
  let count = 0;
  for (const item of items) {
    try {
      work(item);
    } catch (error) {
      missed = Missing.joined(missed, error);
    }
    if (++count % itemsPerStep === 0) yield;
  }
  if (missed) throw missed;
}

/** The same for a scan of each item, whose rows go to `take` for as long as it answers true. */
export function* scanEachLoaded<Item, Row>(
  items: Iterable<Item>,
  scanOf: (item: Item) => Scan<Row>,
  take: (row: Row, item: Item) => boolean,
): Task {
  let missed: Missing | undefined;
  let [count, scans] = [0, 0];
  for (const item of items) {
    try {
      for (const row of scanOf(item)) {
        if (row === undefined) yield;
        else if (!take(row, item)) break;
      }
    } catch (error) {
      missed = Missing.joined(missed, error);
      if ((error as Missing).need.kind === "scan" && ++scans === scansMissedMax) break;
    }
    if (++count % itemsPerStep === 0) yield;
  }
  if (missed) throw missed;
}

/** For a hint that is not worth a load. */
export function ifLoaded<Result>(read: () => Result): Result | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof Missing) return undefined;
    throw error;
  }
}

export interface Located {
  segment: Segment;
  index: Piece;
}

/** The block that has `key`, if the segment may. */
export function blockFor(index: SegmentIndex, key: Key, hash: KeyHash): BlockPiece | undefined {
  return mayHold(index.filter, hash) ? index.blocks[seek(index.lastKeys, key)] : undefined;
}

export function versionIn(block: Block, key: Key, hash: KeyHash, { asOf }: Segment): Version | null {
  const row = block.find(key, hash);
  return row < 0 ? null : { value: block.value(row), at: asOf };
}

/** One table's segments in one run. They are in order, and no two share a key. */
export class StoredRun {
  readonly segments: Located[];
  readonly #lastKeys: Key[];

  constructor(segments: readonly Segment[]) {
    this.segments = segments.map((segment) => ({ segment, index: indexPiece(segment) }));
    this.#lastKeys = segments.map(({ last }) => last);
  }

  /** The number of the first segment that reaches `key`. */
  seek(key: Key | undefined): number {
    return key === undefined ? 0 : seek(this.#lastKeys, key);
  }

  segmentFor(key: Key): Located | undefined {
    const found = this.segments[this.seek(key)];
    return found && found.segment.first <= key ? found : undefined;
  }
}

/** The part of a table that lies in segments. */
export class StoredTable {
  constructor(
    /** The newest first. */
    readonly runs: readonly StoredRun[],
    readonly cache: BlockCache,
  ) {}

  get(key: Key): Version | undefined {
    let hash: KeyHash | undefined;
    for (const run of this.runs) {
      const located = run.segmentFor(key);
      if (!located) continue;
      hash ??= hashKey(key);
      let answer = this.#cachedAnswer(located, key, hash);
      if (answer === undefined) answer = this.cache.answer(located.index, key);
      if (answer === undefined) throw new Missing({ kind: "row", table: this, key });
      if (answer) return answer;
    }
    return undefined;
  }

  #cachedAnswer({ segment, index }: Located, key: Key, hash: KeyHash): Version | null | undefined {
    const loaded = this.cache.get(index);
    if (!loaded) return undefined;
    const piece = blockFor(loaded.asIndex(segment), key, hash);
    if (!piece) return null;
    const block = this.cache.get(piece)?.asBlock(piece);
    return block && versionIn(block, key, hash, segment);
  }
}

/** A place in one run. It loads nothing until a scan has come so far that the run's next row may be the next of all. */
export class RunCursor {
  /** Of the row that it is at. While it is not `settled`, the next row has this key or a later one. */
  key: Key | undefined;
  settled = false;
  readonly #run: StoredRun;
  #segment: number;
  #index: SegmentIndex | undefined;
  #blockNumber = 0;
  #block: Block | undefined;
  #row = 0;

  constructor(run: StoredRun, from: Key | undefined) {
    this.#run = run;
    this.#segment = run.seek(from);
    const first = run.segments[this.#segment]?.segment.first;
    this.key = first !== undefined && from !== undefined && from > first ? from : first;
  }

  get segment(): Segment {
    return (this.#run.segments[this.#segment] as Located).segment;
  }

  get version(): Version {
    return { value: (this.#block as Block).value(this.#row), at: this.segment.asOf };
  }

  /** Answers false if something is not in the cache. */
  settle(cache: BlockCache): boolean {
    const key = this.key as Key;
    if (!this.#index) {
      const { segment, index } = this.#run.segments[this.#segment] as Located;
      this.#index = cache.get(index)?.asIndex(segment);
      if (!this.#index) return false;
      this.#blockNumber = seek(this.#index.lastKeys, key);
    }
    const piece = this.#index.blocks[this.#blockNumber] as BlockPiece;
    this.#block = cache.get(piece)?.asBlock(piece);
    if (!this.#block) return false;
    this.#row = seek(this.#block.keys, key);
    this.key = this.#block.keys[this.#row];
    this.settled = true;
    return true;
  }

  advance(): void {
    const next = (this.#block as Block).keys[++this.#row];
    if (next !== undefined) {
      this.key = next;
      return;
    }
    this.settled = false;
    if (++this.#blockNumber < (this.#index as SegmentIndex).blocks.length) return;
    this.#index = undefined;
    this.key = this.#run.segments[++this.#segment]?.segment.first;
  }
}
