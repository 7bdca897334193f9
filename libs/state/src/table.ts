/** A table's keys are all text or all numbers, in the order of `<`. */
export type Key = string | number;

/** A typed name for an ordered table. Its values are plain JSON and are never changed once stored. */
export interface Table<K extends Key, V> {
  readonly name: string;
  readonly types?: [K, V];
}

export function table<K extends Key, V>(name: string): Table<K, V> {
  return { name };
}

/** What a key held as of position `at`. The value of a deleted key, its tombstone, is undefined. */
export interface Version {
  readonly value: unknown;
  readonly at: number;
}

export function compareKeys(a: Key, b: Key): number {
  return a < b ? -1 : a === b ? 0 : 1;
}

/** The index of the first of `keys` that is not below `key`, or their count. */
export function seek(keys: readonly Key[], key: Key): number {
  let low = 0;
  let high = keys.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((keys[middle] as Key) < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

const beyondLatin1 = /[\u0100-\uffff]/;

/** One character beyond Latin-1 makes V8 take two bytes for each character of the text. */
export function textBytes(text: string): number {
  return beyondLatin1.test(text) ? 2 * text.length : text.length;
}

/** About how much memory a value takes. Limits are judged by this, wherever the value lies. */
export function weigh(value: unknown): number {
  if (typeof value === "string") return 24 + textBytes(value);
  if (typeof value !== "object" || value === null) return 8;
  let total = 32;
  for (const field of Array.isArray(value) ? value : Object.values(value))
    if (field !== undefined) total += 8 + weigh(field);
  return total;
}

/** A key's and a value's pointers, in tree nodes that are half to wholly full. */
const slotBytes = 40;

export function weighRow(key: Key, value: unknown): number {
  return slotBytes + weigh(key) + weigh(value);
}

/** Rows in order. Among deleted ones it gives `undefined` now and then, and its reader's task must then yield. */
export type Scan<Row> = Iterable<Row | undefined>;
export const tombstonesPerPause = 256;
