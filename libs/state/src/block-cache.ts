import { LRUCache } from "lru-cache";
import { Block } from "./block.ts";
import { type BlockPiece, indexPiece, type Piece, type Segment, SegmentIndex } from "./segment.ts";
import type { Key, Version } from "./table.ts";

/** A piece whose checksum has been checked. It is decoded when it is first used, which may be never. */
export class Loaded {
  #stored: Buffer | undefined;
  #decoded: Block | SegmentIndex | undefined;

  constructor(stored: Buffer) {
    this.#stored = stored;
  }

  asIndex(segment: Segment): SegmentIndex {
    this.#decoded ??= new SegmentIndex(this.#stored as Buffer, segment);
    return this.#decoded as SegmentIndex;
  }

  asBlock({ size }: BlockPiece): Block {
    if (this.#stored) this.#decoded = new Block(this.#stored, size);
    this.#stored = undefined;
    return this.#decoded as Block;
  }
}

/** Values that stay until each who asked for them has let go. */
class Pinned<K, V> {
  readonly #entries = new Map<K, { value: V; holders: number }>();

  get isEmpty(): boolean {
    return this.#entries.size === 0;
  }

  get(key: K): V | undefined {
    return this.#entries.get(key)?.value;
  }

  /** Returns the function that lets go. */
  pin(key: K, value: V): () => void {
    const entry = this.#entries.get(key) ?? { value, holders: 0 };
    this.#entries.set(key, entry);
    entry.holders++;
    return () => {
      if (--entry.holders === 0) this.#entries.delete(key);
    };
  }
}

/**
 * A node's loaded indexes and blocks, the least recently used going first. Work that found something missing pins
 * what is loaded for it, so that it gets further on each attempt however small the cache is. A lookup pins only its
 * answer, since the blocks of ten thousand rows might not fit in memory.
 */
export class BlockCache {
  readonly bytesMax: number;
  readonly #recent: LRUCache<string, Loaded>;
  readonly #pieces = new Pinned<string, Loaded>();
  /** By the id of a segment's index. Null says that the segment lacks the key. */
  readonly #answers = new Map<string, Pinned<Key, Version | null>>();

  constructor(bytesMax: number) {
    this.bytesMax = bytesMax;
    this.#recent = new LRUCache({ maxSize: bytesMax });
  }

  get bytes(): number {
    return this.#recent.calculatedSize;
  }

  get({ id }: Piece): Loaded | undefined {
    return this.#recent.get(id) ?? this.#pieces.get(id);
  }

  add({ id, weight }: Piece, loaded: Loaded): void {
    this.#recent.set(id, loaded, { size: weight });
  }

  /** Frees what is cached of a segment that has been replaced. */
  forget(segment: Segment): void {
    const { id } = indexPiece(segment);
    for (const block of this.#recent.peek(id)?.asIndex(segment).blocks ?? []) this.#recent.delete(block.id);
    this.#recent.delete(id);
  }

  pin({ id }: Piece, loaded: Loaded): () => void {
    return this.#pieces.pin(id, loaded);
  }

  answer(index: Piece, key: Key): Version | null | undefined {
    return this.#answers.get(index.id)?.get(key);
  }

  pinAnswer({ id }: Piece, key: Key, answer: Version | null): () => void {
    const answers = this.#answers.get(id) ?? new Pinned();
    this.#answers.set(id, answers);
    const unpin = answers.pin(key, answer);
    return () => {
      unpin();
      if (answers.isEmpty) this.#answers.delete(id);
    };
  }
}
