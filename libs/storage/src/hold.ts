import pLimit from "p-limit";
import type { Task } from "#protocol/task";
import type { Loaded } from "#state/block-cache";
import { hashKey } from "#state/filter";
import { groupBy } from "#state/group-by";
import type { BlockPiece, Piece, SegmentIndex } from "#state/segment";
import { blockFor, type Located, Missing, type Need, type StoredRun, versionIn } from "#state/stored-table";
import { type Key, seek, type Version, weigh } from "#state/table";
import type { Loader } from "./loader.ts";

const KiB = 1024;
/** About how many bytes of rows one load takes on beyond those that were missed. */
const prefetchBytesMax = 8192 * KiB;
/** A scan reads twice as far ahead each time that it misses, up to this much in all its runs. */
const readAheadBytesMax = 4096 * KiB;
/** Further ahead than this, a scan's blocks are not cached. */
const cachedReadAheadBytesMax = 256 * KiB;
/** Cached ahead of the front of a queue, since each write of a board waits when its expiring keys miss a block. */
const queueAheadBytes = 1024 * KiB;
/** What it takes to pin one answer. */
const pinBytes = 160;
/** Indexes and blocks that one hold has in hand at once. */
const piecesAtOnce = 32;
/** A log may hold up to this many times what it leaves free. */
const shareFactor = 3;
/** Work that still misses after this many loads may ask for other keys each time, such as ids that are positions. */
const loadsBeforeKeeping = 2;
/** It then keeps whole indexes and blocks too, while less than this share of the node's room is taken. */
const keptShareMax = 1 / 8;
const keysPerStep = 256;

/** The node has no memory left for what a request needs to have loaded. */
export class NoRoomToHold extends Error {}

/** One key in one segment, and the block that may have it once the index has told. */
interface Lookup {
  located: Located;
  key: Key;
  block?: BlockPiece | undefined;
}

/** Waits for all, so that nothing is pinned or stored after a failure has been reported. */
export async function allDone(work: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(work)) if (result.status === "rejected") throw result.reason;
}

/** What has been loaded for one piece of work. It stays in memory until `release`, and is counted meanwhile. */
export class Hold {
  readonly #loader: Loader;
  readonly #inTurn = pLimit(piecesAtOnce);
  readonly #pinned = new Set<string>();
  #unpins: (() => void)[] = [];
  #bytes = 0;
  #loads = 0;
  #readAheadBytes: number;

  /** A hold that takes over from `earlier` goes on reading as far ahead. */
  constructor(loader: Loader, earlier?: Hold) {
    this.#loader = loader;
    this.#readAheadBytes = earlier ? earlier.#readAheadBytes : 16 * KiB;
  }

  /** Loads what was missed, and as much as is reasonable of what the work is `likely` to miss next. */
  async load(missed: Need | undefined, ...likely: Iterable<Need | undefined>[]): Promise<void> {
    const { run, resources } = this.#loader.storage;
    this.#loads++;
    const { rows, scans } = await run(this.#sort([missed], ...likely));
    if (missed?.kind === "scan") this.#readAheadBytes = Math.min(2 * this.#readAheadBytes, readAheadBytesMax);
    const isQueue = scans.some((need) => need.isQueue && need.table === missed?.table);
    const cachedBytes = isQueue ? Math.min(queueAheadBytes, resources.cache.bytesMax / 16) : 0;
    const loadScan = (need: Need & { kind: "scan" }): Promise<void> =>
      this.#loadScan(need, need.table === missed?.table ? cachedBytes : 0);
    await allDone([this.#loadRows(rows), ...scans.map(loadScan)]);
  }

  release(): void {
    for (const unpin of this.#unpins.splice(0)) unpin();
    this.#pinned.clear();
    this.#charge(-this.#bytes);
  }

  /** For each row, its lookups that have no pinned answer, from the newest run on. */
  *#sort(
    ...lists: Iterable<Need | undefined>[]
  ): Task<{ rows: Lookup[][]; scans: (Need & { kind: "scan" })[] }> {
    const { cache } = this.#loader.storage.resources;
    const rows: Lookup[][] = [];
    const scans: (Need & { kind: "scan" })[] = [];
    let count = 0;
    for (const needs of lists) {
      for (const need of needs) {
        if (++count % keysPerStep === 0) yield;
        if (need?.kind === "scan") scans.push(need);
        if (need?.kind !== "row") continue;
        const lookups: Lookup[] = [];
        for (const located of need.table.runs.flatMap((run) => run.segmentFor(need.key) ?? [])) {
          const answer = cache.answer(located.index, need.key);
          if (answer === undefined) lookups.push({ located, key: need.key });
          // It may be pinned for other work, which could end before this does.
          else if (count === 1) this.#pinAnswer({ located, key: need.key }, answer);
          if (answer) break;
        }
        rows.push(lookups);
      }
    }
    return { rows, scans };
  }

  /** The indexes of all runs are read at once. Then each row's blocks are, the newest first, until one has it. */
  async #loadRows(rows: Lookup[][]): Promise<void> {
    const { run } = this.#loader.storage;
    const sift = async ([located, lookups]: [Located, Lookup[]]): Promise<void> => {
      const { loaded, index } = await this.#loader.index(located);
      this.#keepIfWorthIt(located.index, loaded);
      await run(this.#sift(index, lookups));
    };
    const bySegment = groupBy(rows.flat(), ({ located }) => located);
    await allDone([...bySegment].map((group) => this.#inTurn(sift, group)));

    let bytes = 0;
    let open = rows
      .map((lookups) => lookups.filter(({ block }) => block))
      .filter(([newest]) => {
        if (!newest?.block || bytes > prefetchBytesMax) return false;
        bytes += newest.block.size / newest.block.rows;
        return true;
      });
    while (open.length > 0) {
      const answer = async ([piece, group]: [BlockPiece, Lookup[][]]): Promise<void> => {
        const [loaded] = await this.#loader.blocks([piece], true);
        this.#keepIfWorthIt(piece, loaded as Loaded);
        await run(this.#answer(loaded as Loaded, piece, group));
      };
      const byBlock = groupBy(open, ([newest]) => newest?.block as BlockPiece);
      await allDone([...byBlock].map((group) => this.#inTurn(answer, group)));
      open = open.filter((lookups) => lookups.length > 0);
    }
  }

  *#sift(index: SegmentIndex, lookups: Lookup[]): Task {
    for (const [count, lookup] of lookups.entries()) {
      lookup.block = blockFor(index, lookup.key, hashKey(lookup.key));
      if (!lookup.block) this.#pinAnswer(lookup, null);
      if (count % keysPerStep === keysPerStep - 1) yield;
    }
  }

  /** Takes from each row the lookup that the block answers, and all of them if it has the row. */
  *#answer(loaded: Loaded, piece: BlockPiece, rows: Lookup[][]): Task {
    const block = loaded.asBlock(piece);
    for (const lookups of rows) {
      const lookup = lookups.shift() as Lookup;
      const version = versionIn(block, lookup.key, hashKey(lookup.key), lookup.located.segment);
      this.#pinAnswer(lookup, version);
      if (version) lookups.length = 0;
      yield;
    }
  }

  async #loadScan(
    { table, key, reach, isDescending }: Need & { kind: "scan" },
    cachedBytes: number,
  ): Promise<void> {
    if (isDescending) return this.#readBehind(table.runs[0] as StoredRun, reach);
    const runs = table.runs.filter((run) => {
      const first = run.segments[run.seek(key)]?.segment.first;
      return first !== undefined && first <= reach;
    });
    await allDone(
      runs.map((run) => this.#readAhead(run, key, this.#readAheadBytes / runs.length, cachedBytes)),
    );
  }

  /**
   * Loads at least the block that has the first key after `key`, and the one that may have `key` itself. Those
   * between `bytesWanted` and `cachedBytes` come in the same request, and are not pinned.
   */
  async #readAhead(
    run: StoredRun,
    key: Key | undefined,
    bytesWanted: number,
    cachedBytes: number,
  ): Promise<void> {
    let bytes = 0;
    let isPast = false;
    for (let number = run.seek(key); !isPast && number < run.segments.length; number++) {
      const located = run.segments[number] as Located;
      const { loaded, index } = await this.#loader.index(located);
      this.#pin(located.index, loaded);
      const pieces: BlockPiece[] = [];
      let wanted = 0;
      for (let at = key === undefined ? 0 : seek(index.lastKeys, key); at < index.blocks.length; at++) {
        if (!isPast || bytes < bytesWanted) wanted++;
        else if (bytes >= cachedBytes) break;
        const piece = index.blocks[at] as BlockPiece;
        pieces.push(piece);
        bytes += piece.weight;
        isPast = index.lastKeys[at] !== key;
      }
      const blocks = await this.#loader.blocks(pieces, this.#readAheadBytes <= cachedReadAheadBytesMax);
      for (const [at, piece] of pieces.slice(0, wanted).entries()) this.#pin(piece, blocks[at] as Loaded);
    }
  }

  /** Loads the block that may have `key`, and some of those before it in its segment. */
  async #readBehind(run: StoredRun, key: Key): Promise<void> {
    const located = run.segments[run.seek(key)] as Located;
    const { loaded, index } = await this.#loader.index(located);
    this.#pin(located.index, loaded);
    const end = seek(index.lastKeys, key) + 1;
    let start = end;
    for (let bytes = 0; start > 0 && bytes < this.#readAheadBytes; )
      bytes += (index.blocks[--start] as BlockPiece).weight;
    const pieces = index.blocks.slice(start, end);
    const blocks = await this.#loader.blocks(pieces, this.#readAheadBytes <= cachedReadAheadBytesMax);
    for (const [at, piece] of pieces.entries()) this.#pin(piece, blocks[at] as Loaded);
  }

  #keepIfWorthIt(piece: Piece, loaded: Loaded): void {
    const { heldBytes, heldBytesMax } = this.#loader.storage.resources;
    if (this.#loads > loadsBeforeKeeping && heldBytes + piece.weight < heldBytesMax * keptShareMax)
      this.#pin(piece, loaded);
  }

  #pin(piece: Piece, loaded: Loaded): void {
    if (this.#pinned.has(piece.id)) return;
    this.#charge(piece.weight);
    this.#pinned.add(piece.id);
    this.#unpins.push(this.#loader.storage.resources.cache.pin(piece, loaded));
  }

  #pinAnswer({ located, key }: Lookup, answer: Version | null): void {
    this.#charge(pinBytes + (answer ? weigh(answer.value) : 0));
    this.#unpins.push(this.#loader.storage.resources.cache.pinAnswer(located.index, key, answer));
  }

  #charge(bytes: number): void {
    const loader = this.#loader;
    const { resources } = loader.storage;
    const free = resources.heldBytesMax - resources.heldBytes - bytes;
    if (bytes > 0 && loader.heldBytes + bytes > shareFactor * free) throw new NoRoomToHold();
    this.#bytes += bytes;
    loader.heldBytes += bytes;
    resources.heldBytes += bytes;
  }
}

/** What a piece of work is likely to read. It is asked only after a miss. */
export type Likely = () => Iterable<Need | undefined>;

/** Runs `attempt`, which must have no effect that it cannot repeat, until it misses nothing. */
export async function withLoads<Result>(
  loader: Loader,
  attempt: () => Result | Promise<Result>,
  likely?: Likely,
): Promise<Result> {
  let hold: Hold | undefined;
  try {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof Missing)) throw error;
        hold ??= new Hold(loader);
        await hold.load(error.need, error.further, likely?.() ?? []);
      }
    }
  } finally {
    hold?.release();
  }
}

/** Brings blocks into the cache for work that is still to come. A load that fails is left to the work that needs it. */
export async function prefetch(loader: Loader, likely: Likely): Promise<void> {
  const hold = new Hold(loader);
  const load = async (): Promise<void> => hold.load(undefined, likely());
  await load().catch(() => {});
  hold.release();
}
