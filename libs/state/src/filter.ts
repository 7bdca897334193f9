// A Bloom filter over a segment's keys. Its hashes are part of the stored format.
import type { Key } from "./table.ts";

/** With these, about one absent key in 1,700 passes. */
const bytesPerKey = 2;
const probes = 8;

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

/** The last term keeps the probes apart where the step shares a factor with the number of bits. */
function bitOf({ start, step }: KeyHash, probe: number, bits: number): number {
  return ((start % bits) + probe * ((step % bits) + probe * probe)) % bits;
}

export function buildFilter(keys: readonly Key[]): Buffer {
  const filter = Buffer.alloc(keys.length * bytesPerKey + 1);
  for (const key of keys) {
    const hash = hashKey(key);
    for (let probe = 0; probe < probes; probe++) {
      const bit = bitOf(hash, probe, filter.length * 8);
      filter[bit >>> 3] = (filter[bit >>> 3] as number) | (1 << (bit & 7));
    }
  }
  return filter;
}

export function mayHold(filter: Buffer, hash: KeyHash): boolean {
  for (let probe = 0; probe < probes; probe++) {
    const bit = bitOf(hash, probe, filter.length * 8);
    if (((filter[bit >>> 3] as number) & (1 << (bit & 7))) === 0) return false;
  }
  return true;
}
