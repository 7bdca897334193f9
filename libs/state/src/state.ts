import type { Direction } from "#protocol/board/sort-keys";
import type { BlockCache } from "./block-cache.ts";
import { Contents } from "./contents.ts";
import { descending } from "./descending.ts";
import type { Need } from "./stored-table.ts";
import { compareKeys, type Key, type Scan, type Table, weighRow } from "./table.ts";

/** A state or a transaction, to be read by key. */
export type Reader = Pick<State, "get">;

/** The same, to be scanned and counted too. */
export interface Tables extends Pick<State, "get" | "size" | "entries" | "first"> {
  bytes(of: Table<Key, unknown>): number;
}

/** A table's number of rows and their weight. */
export type Total = [table: string, count: number, bytes: number];

/** The manifest that a state's changes lie on. */
export interface Base {
  position: number;
  /** What it takes in memory, without the rows that it holds itself. */
  listingBytes: number;
  rowBytes: number;
  purgedAt?: number | undefined;
  /** Absent from a state that never gets segments. */
  cache?: BlockCache;
}

const noBase: Base = { position: 0, listingBytes: 0, rowBytes: 0 };
const tableOverheadBytes = 512;
/** A change is an object of its own. */
export const changeOverheadBytes = 48;

function bytesOf({ count, bytes }: Contents): number {
  return count > 0 ? bytes + tableOverheadBytes : 0;
}

/**
 * A log's state at one position: ordered tables that never change. A fork shares all that it does not write, so
 * overlays, query snapshots, exports and flushes each cost one pointer.
 *
 * A read of rows throws `Missing` if it needs a block that is not in memory. Counts and sizes never do.
 */
export class State {
  /** For this folder alone. */
  readonly tables: ReadonlyMap<string, Contents>;
  readonly base: Base;
  protected totalBytes = 0;
  protected rowMemoryBytes = 0;

  constructor(tables: ReadonlyMap<string, Contents> = new Map(), base = noBase, sameAs?: State) {
    this.tables = tables;
    this.base = base;
    if (sameAs) {
      this.totalBytes = sameAs.totalBytes;
      this.rowMemoryBytes = sameAs.rowMemoryBytes;
      return;
    }
    for (const contents of tables.values()) {
      this.totalBytes += bytesOf(contents);
      this.rowMemoryBytes += contents.memoryBytes;
    }
  }

  get<K extends Key, V>({ name }: Table<K, V>, key: K): V | undefined {
    const contents = this.tables.get(name);
    const version = contents?.versionOf(key);
    return (version && contents?.valueIn(version)) as V | undefined;
  }

  size({ name }: Table<Key, unknown>): number {
    return this.tables.get(name)?.count ?? 0;
  }

  /** In key order, from `from`, up to and without `until`. A draft must not write the table while this is being read. */
  entries<K extends Key, V>({ name }: Table<K, V>, from?: K, until?: K): Iterable<[K, V]> {
    return (this.tables.get(name)?.entries(from, until) ?? []) as Iterable<[K, V]>;
  }

  /** The same in either direction, for a range that a tenant can fill with deleted rows. */
  scan<K extends Key, V>({ name }: Table<K, V>, direction: Direction, from?: K, until?: K): Scan<[K, V]> {
    const contents = this.tables.get(name);
    if (!contents) return [];
    const rows = direction === "asc" ? contents.ascending(from, until) : descending(contents, from, until);
    return rows as Scan<[K, V]>;
  }

  /** It is remembered, so that looking at the front of a queue costs nothing. */
  first<K extends Key, V>({ name }: Table<K, V>): [K, V] | undefined {
    return this.tables.get(name)?.first() as [K, V] | undefined;
  }

  tableNames(): string[] {
    return [...this.tables]
      .filter(([, { changes, stored }]) => stored || changes.size > 0)
      .map(([name]) => name);
  }

  /** What the rows of one table, or of all, would take if they were in memory. */
  bytes(of?: Table<Key, unknown>): number {
    return of ? (this.tables.get(of.name)?.bytes ?? 0) : this.totalBytes;
  }

  /** What this state does take, without the cache of blocks. */
  get memoryBytes(): number {
    return this.rowMemoryBytes + this.base.listingBytes + this.tables.size * tableOverheadBytes;
  }

  /** How much of that a flush would free. */
  get unflushedBytes(): number {
    return Math.max(this.rowMemoryBytes - this.base.rowBytes, 0);
  }

  /** The same object for as long as a table has not changed, so that what is derived from it can be kept. */
  identityOf({ name }: Table<Key, unknown>): object {
    return this.tables.get(name) ?? noBase;
  }

  /** False may also mean that memory cannot tell. */
  isUnchangedSince({ name }: Table<Key, unknown>, position: number): boolean {
    return (this.tables.get(name)?.writtenAt ?? this.base.position) <= position;
  }

  /**
   * The keys that were written after `position`, each with its value, or with none if it is deleted. Undefined if
   * memory cannot tell: some changes have been flushed, or the table was emptied or lost a field. It never loads.
   */
  changesSince<K extends Key, V>({ name }: Table<K, V>, position: number): [K, V | undefined][] | undefined {
    const contents = this.tables.get(name);
    if (this.isUnchangedSince({ name }, position)) return [];
    if (!contents || position < this.base.position) return undefined;
    if (contents.clearedAt > position || [...(contents.dropped?.values() ?? [])].some((at) => at > position))
      return undefined;
    const changed: [K, V | undefined][] = [];
    contents.changes.forEachPair((key, change) => {
      if (change.at > position) changed.push([key as K, contents.valueIn(change) as V]);
    });
    return changed;
  }

  /** What must be in memory for `get`, so that it can be loaded beforehand. */
  needForRow<K extends Key>({ name }: Table<K, unknown>, key: K): Need | undefined {
    const contents = this.tables.get(name);
    const table = contents?.stored;
    return table && !contents.changes.has(key) ? { kind: "row", table, key } : undefined;
  }

  /** The same for `first`. */
  needForFirst({ name }: Table<Key, unknown>): Need | undefined {
    const contents = this.tables.get(name);
    const key = contents?.gaps.find(([from]) => from === null)?.[1];
    const ends = contents?.stored?.runs.flatMap((run) => run.segments[run.seek(key)]?.segment.last ?? []);
    const [reach] = ends?.sort(compareKeys) ?? [];
    return contents?.stored && reach !== undefined
      ? { kind: "scan", table: contents.stored, key, reach, isQueue: true }
      : undefined;
  }

  fork(): Draft {
    return new Draft(new Map(this.tables), this.base, this);
  }
}

/** A private copy of a state. Whoever hands it on as a `State` must not write it again. */
export class Draft extends State {
  declare readonly tables: Map<string, Contents>;
  /** The position of the record that is being applied. */
  at = Number.POSITIVE_INFINITY;
  /**
   * Whether a write reads the row that it replaces, to keep its table's total. A replay does not: it takes the totals
   * from its entry, and until `setTotals` those of the tables that it has written are stale.
   */
  keepsTotals = true;
  readonly #identity = Symbol();

  set<K extends Key, V>({ name }: Table<K, V>, key: K, value: V): void {
    const old = this.#weightOf(name, key);
    const weight = weighRow(key, value);
    this.#put(name, key, value, weight, old > 0 ? 0 : 1, weight - old);
  }

  /** With `knownWeight`, which is `weighRow` of a row that is certainly there, nothing is read. */
  delete<K extends Key, V>({ name }: Table<K, V>, key: K, knownWeight?: number): void {
    const old = knownWeight ?? this.#weightOf(name, key);
    if (this.keepsTotals ? old === 0 : !this.tables.has(name)) return;
    this.#put(name, key, undefined, weighRow(key, undefined), -1, -old);
  }

  clear({ name }: Table<Key, unknown>): void {
    const contents = this.tables.get(name);
    if (!contents) return;
    this.totalBytes -= bytesOf(contents);
    this.rowMemoryBytes -= contents.memoryBytes;
    const emptied = new Contents(this.#identity);
    emptied.clearedAt = emptied.writtenAt = this.at;
    this.tables.set(name, emptied);
  }

  /** For this folder alone: puts other contents in a table's place. */
  replace(name: string, given: Contents): void {
    this.clear({ name });
    const contents = given.copyFor(this.#identity);
    contents.clearedAt = contents.writtenAt = this.at;
    this.tables.set(name, contents);
    this.totalBytes += bytesOf(contents);
    this.rowMemoryBytes += contents.memoryBytes;
  }

  /** For a table whose values are the JSON text of objects. It takes the same time however many rows there are. */
  dropField({ name }: Table<Key, string>, field: string): void {
    if (this.tables.has(name)) this.#writable(name).dropField(field, this.at);
  }

  /** Those of the tables that this draft has written. */
  totals(): Total[] {
    const totals: Total[] = [];
    for (const [name, { owner, count, bytes }] of this.tables)
      if (owner === this.#identity) totals.push([name, count, bytes]);
    return totals;
  }

  setTotals(totals: readonly Total[]): void {
    for (const [name, count, bytes] of totals) this.#setTotal(name, this.#writable(name), count, bytes);
  }

  /** 0 if there is no such row. */
  #weightOf(name: string, key: Key): number {
    const value = this.keepsTotals ? this.tables.get(name)?.versionOf(key)?.value : undefined;
    return value === undefined ? 0 : weighRow(key, value);
  }

  #put(name: string, key: Key, value: unknown, weight: number, addedRows: number, addedBytes: number): void {
    const contents = this.#writable(name);
    this.rowMemoryBytes -= contents.memoryBytes;
    contents.put(key, { value, at: this.at, weight: weight + changeOverheadBytes });
    this.rowMemoryBytes += contents.memoryBytes;
    if (this.keepsTotals)
      this.#setTotal(name, contents, contents.count + addedRows, contents.bytes + addedBytes);
  }

  #setTotal(name: string, contents: Contents, count: number, bytes: number): void {
    this.totalBytes -= bytesOf(contents);
    contents.count = count;
    contents.bytes = bytes;
    this.totalBytes += bytesOf(contents);
    if (count === 0) this.clear({ name });
  }

  #writable(name: string): Contents {
    let contents = this.tables.get(name);
    if (contents?.owner !== this.#identity) {
      contents = contents?.copyFor(this.#identity) ?? new Contents(this.#identity);
      this.tables.set(name, contents);
    }
    contents.writtenAt = this.at;
    return contents;
  }
}
