import { LRUCache } from "lru-cache";
import pLimit, { type LimitFunction } from "p-limit";
import { BlockCache } from "#state/block-cache";
import { blockBytes } from "#state/segment-writer";
import type { State } from "#state/state";
import { StorageThread } from "./thread.ts";

const KiB = 1024;
const MiB = 1024 * KiB;

const pastShareOfCache = 1 / 4;
const pastStateMs = 30_000;

export interface ResourceSettings {
  blockCacheBytesMax?: number | undefined;
  /** For what has been loaded for requests that are still in progress. */
  heldBytesMax?: number | undefined;
  /** The built `storage-thread.js`. */
  storageProgram?: string | undefined;
}

/** What all the logs of one process share. Each limit serves its callers in the order in which they came. */
export class Resources {
  readonly cache: BlockCache;
  readonly thread: StorageThread;
  readonly heldBytesMax: number;
  heldBytes = 0;
  reads = 0;
  /** A very small cache gets smaller blocks, and has no table kept outside it. */
  readonly blockBytes: number;
  readonly residentTableBytesMax: number;

  /** Each holds some MiB, and mostly waits for the object store. */
  readonly flushes: LimitFunction = pLimit(8);
  /** Those of a tail with very large entries, which they hold several times over. */
  readonly largeFlushes: LimitFunction = pLimit(2);
  /** A merge waits its turn for each step, so that a long one holds up no other. One step loads while another runs. */
  readonly mergeSteps: LimitFunction = pLimit(2);
  /** Loads of blocks with very large rows. */
  readonly largeLoads: LimitFunction = pLimit(4);
  /** Loads of indexes that no request waits for yet. */
  readonly prefetches: LimitFunction = pLimit(16);
  /** Replays of the past, each of which holds a page and a tail's changes. One log has one at a time. */
  readonly replays: LimitFunction = pLimit(4);
  /** Steps of restores, which hold some objects each. */
  readonly copySteps: LimitFunction = pLimit(2);
  /** Past states that were read in the last seconds, as for the pages of one search. */
  readonly pastStates: LRUCache<string, { state: State; position: number }>;

  constructor({
    blockCacheBytesMax = 64 * MiB,
    heldBytesMax = 1024 * MiB,
    storageProgram,
  }: ResourceSettings) {
    this.cache = new BlockCache(blockCacheBytesMax);
    this.thread = new StorageThread(storageProgram);
    this.heldBytesMax = heldBytesMax;
    this.pastStates = new LRUCache({
      maxSize: Math.ceil(blockCacheBytesMax * pastShareOfCache),
      sizeCalculation: ({ state }) => Math.ceil(state.memoryBytes) + KiB,
      ttl: pastStateMs,
    });
    this.blockBytes = Math.min(blockBytes, blockCacheBytesMax / 8);
    this.residentTableBytesMax = Math.min(16 * KiB, blockCacheBytesMax / KiB);
  }
}
