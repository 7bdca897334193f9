import { pad } from "#state/padding";
import type { Tables } from "#state/state";
import type { Table } from "#state/table";
import type { Place } from "./tables.ts";

export { pad, padLength, unpad } from "#state/padding";

/** Text as a part of a key that has more after it. No name holds a NUL, so no part is a prefix of another. */
export function part(text: string): string {
  return `${text}\0`;
}

/** A key that sorts after all those made of `group` and a counter, and before any other. */
export function endOf(group: string): string {
  return `${group}~`;
}

/** Where a process sorts: by kind and key, so that a scope is a range. Successive holders of a key share it. */
export function slotOf({ pid, kind, key }: Place): string {
  return part(kind) + (key === null ? part("") + pad(pid ?? 0) : part(key));
}

/** The first key after all those that have `prefix`, which must not end in the last of all characters. */
export function beyond(prefix: string): string | undefined {
  return prefix
    ? prefix.slice(0, -1) + String.fromCharCode(prefix.charCodeAt(prefix.length - 1) + 1)
    : undefined;
}

/** The rows whose keys have `prefix` and come after `after`. The table must not be written meanwhile. */
export function* within<V>(
  state: Tables,
  table: Table<string, V>,
  prefix: string,
  after: string | null = null,
): Iterable<[string, V]> {
  const from = after !== null && after > prefix ? after : prefix;
  for (const [key, value] of state.entries(table, from, beyond(prefix))) {
    if (key !== after) yield [key, value];
  }
}

export function first<Item>(items: Iterable<Item>): Item | undefined {
  for (const item of items) return item;
  return undefined;
}

/** Copies up to `count` items, so that their table can then be written. */
export function take<Item>(items: Iterable<Item>, count: number): Item[] {
  const taken: Item[] = [];
  if (count > 0) for (const item of items) if (taken.push(item) >= count) break;
  return taken;
}
