import pLimit from "p-limit";
import { Loaded } from "#state/block-cache";
import { type BlockPiece, indexPiece, type Piece, type Segment, type SegmentIndex } from "#state/segment";
import type { Located } from "#state/stored-table";
import { checked, type LogStorage, readExtents, readRange } from "./log-objects.ts";

const KiB = 1024;
/** One log's requests to the object store at once. */
const loadsMax = 32;
const largeLoadBytesMin = 256 * KiB;
/** A segment this small is loaded whole, which saves the round trip between its index and a block. */
const wholeSegment = { lengthMax: 64 * KiB, sizeMax: 512 * KiB };

export function isLoadedWhole({ length, size }: Segment): boolean {
  return length <= wholeSegment.lengthMax && size <= wholeSegment.sizeMax;
}

/** Caches a segment that is in hand, and answers its index. `bytes` begin where it does. */
export function cacheSegment(
  { resources }: LogStorage,
  segment: Segment,
  bytes: Buffer,
  withBlocks: boolean,
): Loaded {
  // A copy, since a slice would keep the whole buffer alive.
  const load = (piece: Piece): Loaded => new Loaded(Buffer.from(checked(bytes, segment.offset, piece)));
  const piece = indexPiece(segment);
  const index = load(piece);
  if (withBlocks) for (const block of index.asIndex(segment).blocks) resources.cache.add(block, load(block));
  resources.cache.add(piece, index);
  return index;
}

/** Brings one log's indexes and blocks into memory. Loads of the same piece share a request. */
export class Loader {
  /** What this log's requests have pinned. */
  heldBytes = 0;
  readonly #inTurn = pLimit(loadsMax);
  readonly #underWay = new Map<string, Promise<Loaded>>();

  constructor(readonly storage: LogStorage) {}

  async index({ segment, index }: Located): Promise<{ loaded: Loaded; index: SegmentIndex }> {
    const whole = async (): Promise<Loaded[]> => [
      cacheSegment(this.storage, segment, await readRange(this.storage, segment), true),
    ];
    const read = isLoadedWhole(segment) ? whole : () => this.#read([index], true);
    const [loaded] = (await this.#load([index], read)) as [Loaded];
    return { loaded, index: loaded.asIndex(segment) };
  }

  /** Blocks that follow each other in one segment. A long scan does not cache them, or it would push out all else. */
  blocks(pieces: BlockPiece[], caches: boolean): Promise<Loaded[]> {
    return this.#load(pieces, (lacking) => this.#read(lacking, caches));
  }

  #load(pieces: Piece[], read: (lacking: Piece[]) => Promise<Loaded[]>): Promise<Loaded[]> {
    const { cache, largeLoads } = this.storage.resources;
    const known = pieces.map((piece) => cache.get(piece) ?? this.#underWay.get(piece.id));
    const lacking = pieces.filter((_, number) => !known[number]);
    if (lacking.length === 0) return Promise.all(known as Promise<Loaded>[]);
    const isLarge = lacking.some(({ length }) => length >= largeLoadBytesMin);
    const reading = this.#inTurn(() => (isLarge ? largeLoads(read, lacking) : read(lacking))).finally(() => {
      for (const { id } of lacking) this.#underWay.delete(id);
    });
    for (const [number, { id }] of lacking.entries()) {
      this.#underWay.set(
        id,
        reading.then((loaded) => loaded[number] as Loaded),
      );
    }
    return Promise.all(
      pieces.map(({ id }, number) => (known[number] ?? this.#underWay.get(id)) as Promise<Loaded>),
    );
  }

  async #read(pieces: Piece[], caches: boolean): Promise<Loaded[]> {
    const stored = await readExtents(this.storage, pieces);
    return pieces.map((piece, number) => {
      // A copy, since a slice would keep the whole buffer alive.
      const loaded = new Loaded(Buffer.from(stored[number] as Buffer));
      if (caches) this.storage.resources.cache.add(piece, loaded);
      return loaded;
    });
  }
}
