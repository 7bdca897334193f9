import type { Page } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import type { Table } from "#state/table";

/** The items of one response, as JSON. The rest of the 256 KiB is for the envelope and the cursor. */
export const pageBytesMax = 240 * 1024;
/** Rows that one page looks at, so that a filter which matches little cannot hold up the node. */
const pageRowsMax = 4096;

export interface Paging {
  after: string | null;
  limit: number;
  /** Ends the page early, where looking at a row may cost far more than reading it. */
  isSpent?(): boolean;
}

/** A row's cursor, and its item unless the row is filtered out. */
export type Candidate<Item> = [cursor: string, item: Item | undefined];

export interface Budget<Item> {
  bytesMax: number;
  bytesOf(item: Item): number;
}

function jsonBytes(item: unknown): number {
  return Buffer.byteLength(JSON.stringify(item)) + 1;
}

export function paginate<Item>(
  candidates: Iterable<Candidate<Item>>,
  { limit, isSpent }: Omit<Paging, "after">,
  { bytesMax, bytesOf }: Budget<Item> = { bytesMax: pageBytesMax, bytesOf: jsonBytes },
): Page<Item> {
  const items: Item[] = [];
  let lastSeen: string | null = null;
  let lastShown: string | null = null;
  let rows = 0;
  let bytes = 0;
  for (const [cursor, item] of candidates) {
    if (item !== undefined) bytes += bytesOf(item);
    const full = item !== undefined && (items.length === limit || bytes > bytesMax);
    // A cursor holds a row's key, so it names a row that was left out only if nothing else makes progress.
    if (full || rows++ === pageRowsMax) return { items, next: lastShown ?? lastSeen };
    lastSeen = cursor;
    if (item !== undefined) {
      items.push(item);
      lastShown = cursor;
    }
    if (isSpent?.()) return { items, next: lastShown ?? lastSeen };
  }
  return { items, next: null };
}

/** The longest run of items from the start that fits. */
export function fitting<Item>(items: Iterable<Item>, bytesMax: number): Item[] {
  const taken: Item[] = [];
  let bytes = 0;
  for (const item of items) {
    bytes += jsonBytes(item);
    if (bytes > bytesMax) break;
    taken.push(item);
  }
  return taken;
}

/**
 * The rows under any of the prefixes, each once and in order, with its cursor. If `endOfGroup` gives a key for a
 * row, that is its cursor, and the rows up to it are passed over.
 */
export function* rowsUnder<V>(
  state: Tables,
  table: Table<string, V>,
  prefixes: readonly string[],
  start: string | null,
  endOfGroup?: (row: V) => string | undefined,
): Iterable<[string, V]> {
  const sorted = prefixes.toSorted();
  let at = 0;
  let after = start;
  seek: while (at < sorted.length) {
    const prefix = sorted[at] as string;
    for (const [key, row] of state.entries(table, after !== null && after > prefix ? after : prefix)) {
      if (key === after) continue;
      if (!key.startsWith(prefix)) {
        // A prefix that lies wholly before this key has no row left, and costs no seek.
        while (at < sorted.length && isWhollyBefore(sorted[at] as string, key)) at++;
        continue seek;
      }
      const end = endOfGroup?.(row);
      after = end ?? key;
      yield [after, row];
      if (end !== undefined) continue seek;
    }
    return;
  }
}

function isWhollyBefore(prefix: string, key: string): boolean {
  return prefix < key && !key.startsWith(prefix);
}

/** A page of a table. `view` makes a row's item, or leaves the row out. */
export function scan<V, Item>(
  state: Tables,
  table: Table<string, V>,
  prefixes: readonly string[],
  paging: Paging,
  view: (row: V, key: string) => Item | undefined,
): Page<Item> {
  function* candidates(): Iterable<Candidate<Item>> {
    for (const [key, row] of rowsUnder(state, table, prefixes, paging.after)) yield [key, view(row, key)];
  }
  return paginate(candidates(), paging);
}

/** The prefixes of the keys that are under one of `some` and also under `other`. */
export function intersect(some: readonly string[], other: string): string[] {
  return some.some((prefix) => other.startsWith(prefix))
    ? [other]
    : some.filter((prefix) => prefix.startsWith(other));
}

export function isEmpty({ items, next }: Page<unknown>): boolean {
  return items.length === 0 && next === null;
}
