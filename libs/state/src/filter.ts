// A Bloom filter over a segment's keys. Its hashes are part of the stored format.
import type { Key } from "./table.ts";

/** With these, about one absent key in 70,000 passes, and costs a write the load of a block. */
const bytesPerKey = 3;
const probes = 12;

export interface KeyHash {
  start: number;
  step: number;
}

function mix(hash: number): number {
  const mixed = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  return (mixed ^ (mixed >>> 13)) >>> 2;
}

export function hashKey(key: Key): KeyHash {
  const text = String(key);
  let first = 0x811c9dc5 | 0;
  let second = text.length;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    first = Math.imul(first ^ code, 0x01000193);
    second = Math.imul(second + code, 0x5bd1e995);
    second ^= second >>> 15;
  }
  return { start: mix(first), step: mix(second) };
}

/** With `adds`, sets the key's bits. Answers whether all are set. */
function probe(filter: Buffer, { start, step }: KeyHash, adds: boolean): boolean {
  const bits = filter.length * 8;
  let bit = start % bits;
  let stride = step % bits;
  for (let count = 1; count <= probes; count++) {
    const byte = filter[bit >>> 3] as number;
    if (adds) filter[bit >>> 3] = byte | (1 << (bit & 7));
    else if ((byte & (1 << (bit & 7))) === 0) return false;
    bit += stride;
    if (bit >= bits) bit -= bits;
    // This keeps the probes apart where the step shares a factor with the number of bits.
    stride += count;
    if (stride >= bits) stride -= bits;
  }
  return true;
}

export function filterBytes(keyCount: number): number {
  return keyCount * bytesPerKey + 1;
}

export function buildFilter(keys: readonly Key[]): Buffer {
  const filter = Buffer.alloc(filterBytes(keys.length));
  for (const key of keys) probe(filter, hashKey(key), true);
  return filter;
}

export function mayHold(filter: Buffer, hash: KeyHash): boolean {
  return probe(filter, hash, false);
}
