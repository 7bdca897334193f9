// A block is some consecutive rows of one table, compressed together. Before compression it is: the number of rows
// and the length of the keys; for each row, four times its value's length plus the value's form; the keys as a JSON
// array; and the values. The numbers take four bytes each, the lowest first.
import { brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";
import { hashKey, type KeyHash } from "./filter.ts";
import { type Key, seek } from "./table.ts";

const forms = { tombstone: 0, text: 1, json: 2 };
const headerBytes = 8;

/** On rows, Brotli's second fastest level is both faster and smaller than gzip's fastest. */
const compression = { params: { [constants.BROTLI_PARAM_QUALITY]: 1, [constants.BROTLI_PARAM_LGWIN]: 18 } };

export function compress(bytes: Uint8Array): Buffer {
  return brotliCompressSync(bytes, compression);
}

/** `size` is what the bytes are known to expand to. */
export function decompress(bytes: Uint8Array, size: number): Buffer {
  return brotliDecompressSync(bytes, { chunkSize: Math.max(size + 1, constants.Z_MIN_CHUNK) });
}

/** A block that has had this many lookups gets a hash table, which takes about as long to build as they took. */
const lookupsBeforeHashing = 32;

/** The values stay in a buffer, outside the heap, until they are read. */
export class Block {
  readonly rows: number;
  readonly #bytes: Buffer;
  #keys: Key[] | undefined;
  /** Where each value starts, and then where the last ends. */
  readonly #starts: Uint32Array;
  /** A value that is parsed once stays the same object, so that what callers derive from it can be kept. */
  #parsed: unknown[] | undefined;
  /** By the hashes of their keys, the rows' numbers plus one. At least half of it is empty. */
  #slots: Uint16Array | undefined;
  #lookups = 0;

  constructor(stored: Uint8Array, size: number) {
    const bytes = decompress(stored, size);
    const count = bytes.readUInt32LE(0);
    const keysStart = headerBytes + 4 * count;
    let at = keysStart + bytes.readUInt32LE(4);
    this.#bytes = bytes;
    this.rows = count;
    this.#starts = new Uint32Array(count + 1);
    for (let row = 0; row < count; row++) {
      this.#starts[row] = at;
      at += bytes.readUInt32LE(headerBytes + 4 * row) >>> 2;
    }
    this.#starts[count] = at;
  }

  get keys(): Key[] {
    this.#keys ??= JSON.parse(this.#bytes.toString("utf8", headerBytes + 4 * this.rows, this.#starts[0]));
    return this.#keys as Key[];
  }

  /** The number of the row that has `key`, or -1. */
  find(key: Key, { start }: KeyHash): number {
    const { keys } = this;
    if (++this.#lookups === lookupsBeforeHashing) this.#slots = slotsOf(keys);
    const slots = this.#slots;
    if (!slots) {
      const row = seek(keys, key);
      return keys[row] === key ? row : -1;
    }
    for (let slot = start % slots.length; ; slot = (slot + 1) % slots.length) {
      const row = (slots[slot] as number) - 1;
      if (row < 0 || keys[row] === key) return row;
    }
  }

  formOf(row: number): number {
    return (this.#bytes[headerBytes + 4 * row] as number) & 3;
  }

  isTombstone(row: number): boolean {
    return this.formOf(row) === forms.tombstone;
  }

  isText(row: number): boolean {
    return this.formOf(row) === forms.text;
  }

  bytesOf(row: number): Buffer {
    return this.#bytes.subarray(this.#starts[row], this.#starts[row + 1]);
  }

  value(row: number): unknown {
    const form = this.formOf(row);
    if (form === forms.tombstone) return undefined;
    if (form === forms.text) return this.#text(row);
    this.#parsed ??= new Array(this.rows);
    this.#parsed[row] ??= JSON.parse(this.#text(row));
    return this.#parsed[row];
  }

  #text(row: number): string {
    return this.#bytes.toString("utf8", this.#starts[row], this.#starts[row + 1]);
  }
}

/** Keys that were chosen to collide get no table, since building and searching it would be slow. */
function slotsOf(keys: readonly Key[]): Uint16Array | undefined {
  const slots = new Uint16Array(2 * keys.length + 1);
  let collisionsLeft = 2 * slots.length;
  for (const [row, key] of keys.entries()) {
    let slot = hashKey(key).start % slots.length;
    for (; slots[slot] !== 0; slot = (slot + 1) % slots.length) if (--collisionsLeft < 0) return undefined;
    slots[slot] = row + 1;
  }
  return slots;
}

export interface BuiltBlock {
  stored: Buffer;
  size: number;
  /** About how much memory it takes once it has been read. */
  weight: number;
}

/** A key's string and its pointers. */
const keyOverheadBytes = 32;
/** How much larger than its text a parsed value is. */
const parsedFactor = 4;

/** Takes rows in the order of their keys, and can be used again after `finish`. */
export class BlockBuilder {
  keys: Key[] = [];
  /** In all its blocks so far. */
  tombstones = 0;
  #descriptions: number[] = [];
  #values = Buffer.allocUnsafe(64 * 1024);
  #valueBytes = 0;
  #keyChars = 0;
  #jsonBytes = 0;

  get size(): number {
    return this.#valueBytes + this.#keyChars + 8 * this.keys.length;
  }

  add(key: Key, value: unknown): void {
    if (value === undefined) {
      this.#describe(key, forms.tombstone, 0);
      return;
    }
    // UTF-8 cannot hold half a surrogate pair, and JSON can.
    const isText = typeof value === "string" && value.isWellFormed();
    const text = isText ? value : JSON.stringify(value);
    this.#makeRoom(3 * text.length);
    this.#describe(key, isText ? forms.text : forms.json, this.#values.write(text, this.#valueBytes));
  }

  copy(from: Block, row: number): void {
    const bytes = from.bytesOf(row);
    this.#makeRoom(bytes.length);
    this.#values.set(bytes, this.#valueBytes);
    this.#describe(from.keys[row] as Key, from.formOf(row), bytes.length);
  }

  finish(): BuiltBlock {
    const count = this.keys.length;
    const keys = Buffer.from(JSON.stringify(this.keys));
    const header = Buffer.allocUnsafe(headerBytes + 4 * count);
    header.writeUInt32LE(count, 0);
    header.writeUInt32LE(keys.length, 4);
    for (const [row, description] of this.#descriptions.entries())
      header.writeUInt32LE(description, headerBytes + 4 * row);
    const bytes = Buffer.concat([header, keys, this.#values.subarray(0, this.#valueBytes)]);
    const weight = bytes.length + keys.length + keyOverheadBytes * count + parsedFactor * this.#jsonBytes;
    this.keys = [];
    this.#descriptions = [];
    this.#valueBytes = this.#keyChars = this.#jsonBytes = 0;
    return { stored: compress(bytes), size: bytes.length, weight };
  }

  #describe(key: Key, form: number, length: number): void {
    this.keys.push(key);
    this.#descriptions.push(length * 4 + form);
    this.#valueBytes += length;
    this.#keyChars += typeof key === "string" ? key.length : 8;
    if (form === forms.json) this.#jsonBytes += length;
    if (form === forms.tombstone) this.tombstones++;
  }

  #makeRoom(bytes: number): void {
    const needed = this.#valueBytes + bytes;
    if (needed > this.#values.length) this.#values = Buffer.concat([this.#values], 2 * needed);
  }
}
