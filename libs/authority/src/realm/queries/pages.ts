import type { Page } from "#protocol/transit/values";
import type { State, Table } from "../../state/state.ts";
import { part, within } from "../keys.ts";

/** The items of one response, as JSON. The rest of the 256 KiB is for the envelope and the cursor. */
export const pageBytesMax = 240 * 1024;
/** Rows that one page looks at, so that a filter which matches little cannot hold up the node. */
const pageRowsMax = 4096;

export interface Paging {
  after: string | null;
  limit: number;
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
  limit: number,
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
    if (item === undefined) continue;
    items.push(item);
    lastShown = cursor;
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

/** The rows under any of the prefixes, each once and in order. */
export function* rowsUnder<V>(
  state: State,
  table: Table<string, V>,
  prefixes: readonly string[],
  after: string | null,
): Iterable<[string, V]> {
  let covered: string | undefined;
  for (const prefix of prefixes.toSorted()) {
    if (covered !== undefined && prefix.startsWith(covered)) continue;
    covered = prefix;
    yield* within(state, table, prefix, after);
  }
}

/** A page of a table. `view` makes a row's item, or leaves the row out. */
export function scan<V, Item>(
  state: State,
  table: Table<string, V>,
  prefixes: readonly string[],
  { after, limit }: Paging,
  view: (row: V, key: string) => Item | undefined,
): Page<Item> {
  function* candidates(): Iterable<Candidate<Item>> {
    for (const [key, row] of rowsUnder(state, table, prefixes, after)) yield [key, view(row, key)];
  }
  return paginate(candidates(), limit);
}

/** The prefixes of the keys that are under one of `some` and also under one of `others`. */
export function intersect(some: readonly string[], others: readonly string[]): string[] {
  return some.flatMap((a) => others.flatMap((b) => (a.startsWith(b) ? a : b.startsWith(a) ? b : [])));
}

/** The slot prefixes of these kinds, or of every kind if none is named. */
export function slotsOfKinds(kinds: readonly string[]): string[] {
  return kinds.length > 0 ? kinds.map(part) : [""];
}

export function isEmpty({ items, next }: Page<unknown>): boolean {
  return items.length === 0 && next === null;
}
