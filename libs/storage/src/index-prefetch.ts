import pLimit from "p-limit";
import type { Manifest } from "#state/manifest";
import { indexPiece } from "#state/segment";
import { isLoadedWhole, type Loader } from "./loader.ts";

/** Of the cache, for one log. By default that holds the indexes of some millions of rows. */
const cacheShareMax = 1 / 16;
/** Nobody waits for these, so they leave most of the log's requests to those who do. */
const loadsAtOnce = 4;

/**
 * Loads the indexes of a log's segments before a request needs them. A new row is looked for in every run, so a node
 * that took over a large log without them would stall for hundreds of fetches.
 */
export class IndexPrefetch {
  /** Each is tried once, so that a cache which is too small for them does not load them again and again. */
  #tried = new Set<string>();
  #manifest: Manifest | undefined;
  #isUnderWay = false;

  constructor(private readonly loader: Loader) {}

  /** The newest runs come first. A load that fails is left to the request that needs it. */
  async start(manifest: Manifest): Promise<void> {
    if (this.#isUnderWay || manifest === this.#manifest) return;
    let bytesLeft = this.loader.storage.resources.cache.bytesMax * cacheShareMax;
    const wanted = manifest.runs
      .flatMap(({ segments }) => segments.map((segment) => ({ segment, index: indexPiece(segment) })))
      .filter(({ segment, index }) => {
        bytesLeft -= index.weight + (isLoadedWhole(segment) ? segment.size : 0);
        return bytesLeft >= 0;
      });
    const untried = wanted.filter(({ index }) => !this.#tried.has(index.id));
    this.#tried = new Set(wanted.map(({ index }) => index.id));
    this.#manifest = manifest;
    this.#isUnderWay = true;
    const { prefetches } = this.loader.storage.resources;
    await pLimit(loadsAtOnce).map(untried, (located) =>
      prefetches(() => this.loader.index(located)).catch(() => {}),
    );
    this.#isUnderWay = false;
  }
}
