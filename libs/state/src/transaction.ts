import type { Direction } from "#protocol/board/sort-keys";
import { finish, type Task } from "#protocol/task";
import type { Draft, State, Tables } from "./state.ts";
import { forEachLoaded, Missing } from "./stored-table.ts";
import { type Key, type Scan, type Table, table } from "./table.ts";

/** A table, a key, and the row to store there. With no row, the key is deleted. */
export type Write = [table: string, key: Key, row?: unknown];

/** How many writes are handled between two yields. */
export const writesPerStep = 64;

const unwritten = Symbol();

/** One decision in the making. It sees its own writes, and leaves the state that it began on as it is. */
export class Transaction implements Tables {
  readonly #base: State;
  /** By table and key. A deleted row is undefined. */
  readonly #written = new Map<string, Map<Key, unknown>>();
  /** Each write in order, with what the transaction had written there before. */
  readonly #undo: Write[] = [];
  #tableDrafts: Map<string, Draft> | undefined;

  /** `base` must not be written while the transaction is in use. */
  constructor(base: State) {
    this.#base = base;
  }

  /**
   * A state for scans and counts of one table, which holds until the next write. It is made on first use, since a
   * table that is only read by key needs no copy.
   */
  #stateFor({ name }: Table<Key, unknown>): State {
    const rows = this.#written.get(name);
    let draft = this.#tableDrafts?.get(name);
    if (rows && !draft) {
      const made = this.#base.fork();
      finish(forEachLoaded(rows, ([key, row]) => applyWrite(made, [name, key, row])));
      draft = made;
      this.#tableDrafts ??= new Map();
      this.#tableDrafts.set(name, made);
    }
    return draft ?? this.#base;
  }

  /** How many writes have been made, for work that must stop at a bound. */
  get writeCount(): number {
    return this.#undo.length;
  }

  /** The keys of the writes from a `writeCount` on. One that was written twice is there twice. */
  keysWrittenSince(mark: number): [table: string, key: Key][] {
    return this.#undo.slice(mark).map(([name, key]) => [name, key]);
  }

  /** Each key that has been written, once. */
  keysWritten(): [table: string, key: Key][] {
    return this.#undo.filter(([, , earlier]) => earlier === unwritten).map(([name, key]) => [name, key]);
  }

  get<K extends Key, V>(from: Table<K, V>, key: K): V | undefined {
    const rows = this.#written.get(from.name);
    return rows?.has(key) ? (rows.get(key) as V | undefined) : this.#base.get(from, key);
  }

  size(of: Table<Key, unknown>): number {
    return this.#stateFor(of).size(of);
  }

  bytes(of: Table<Key, unknown>): number {
    return this.#stateFor(of).bytes(of);
  }

  entries<K extends Key, V>(of: Table<K, V>, from?: K, until?: K): Iterable<[K, V]> {
    if (this.#written.has(of.name)) finish(this.#noteGapInBase(of, "asc", from, until));
    return this.#stateFor(of).entries(of, from, until);
  }

  first<K extends Key, V>(of: Table<K, V>): [K, V] | undefined {
    if (this.#written.has(of.name)) finish(this.#noteGapInBase(of, "asc"));
    return this.#stateFor(of).first(of);
  }

  scan<K extends Key, V>(of: Table<K, V>, direction: Direction, from?: K, until?: K): Scan<[K, V]> {
    return this.#written.has(of.name)
      ? this.#scanWritten(of, direction, from, until)
      : this.#base.scan(of, direction, from, until);
  }

  *#scanWritten<K extends Key, V>(of: Table<K, V>, direction: Direction, from?: K, until?: K): Scan<[K, V]> {
    for (const _ of this.#noteGapInBase(of, direction, from, until)) yield undefined;
    yield* this.#stateFor(of).scan(of, direction, from, until);
  }

  /**
   * A table that has been written is scanned in a copy, and the gaps noted there end with the transaction. Without
   * this, each transaction that adds to a queue and takes from it would pass all of its tombstones again.
   */
  *#noteGapInBase<K extends Key>(of: Table<K, unknown>, direction: Direction, from?: K, until?: K): Task {
    try {
      for (const row of this.#base.scan(of, direction, from, until)) {
        if (row) return;
        yield;
      }
    } catch (error) {
      if (!(error instanceof Missing)) throw error;
    }
  }

  hasWritten<K extends Key>({ name }: Table<K, unknown>, key: K): boolean {
    return this.#written.get(name)?.has(key) ?? false;
  }

  set<K extends Key, V>(into: Table<K, V>, key: K, row: V | undefined): void {
    const { name } = into;
    // First, since it may miss a block, and must then leave no trace.
    this.#updateDraft(name, key, row);
    const rows = this.#written.get(name) ?? new Map();
    this.#undo.push([name, key, rows.has(key) ? rows.get(key) : unwritten]);
    this.#written.set(name, rows.set(key, row));
  }

  delete<K extends Key, V>(from: Table<K, V>, key: K): void {
    if (this.get(from, key) !== undefined) this.set(from, key, undefined);
  }

  /** Returns a function that undoes all that is written after this call. */
  savepoint(): () => void {
    const { writeCount } = this;
    return () => {
      for (const [name, key, earlier] of this.#undo.splice(writeCount).reverse()) {
        if (earlier === unwritten) this.#written.get(name)?.delete(key);
        else this.#written.get(name)?.set(key, earlier);
        if (this.#tableDrafts?.has(name)) this.#updateDraft(name, key, this.get(table(name), key));
      }
    };
  }

  /** Each changed key once, however often it was written. Tables that are `skipped` are left out. */
  *netWrites(skipped?: ReadonlySet<string>): Task<Write[]> {
    const writes: Write[] = [];
    yield* forEachLoaded(this.#undo, ([name, key, earlier]) => {
      if (earlier !== unwritten || skipped?.has(name)) return;
      const row = this.#written.get(name)?.get(key);
      if (row !== this.#base.get(table(name), key))
        writes.push(row === undefined ? [name, key] : [name, key, row]);
    });
    return writes;
  }

  #updateDraft(name: string, key: Key, row: unknown): void {
    const own = this.#tableDrafts?.get(name);
    if (own) applyWrite(own, [name, key, row]);
  }
}

function applyWrite(state: Draft, [name, key, row]: Write): void {
  if (row === undefined) state.delete(table(name), key);
  else state.set(table(name), key, row);
}

export function* applyWrites(state: Draft, writes: readonly Write[]): Task {
  for (const [index, write] of writes.entries()) {
    if (index % writesPerStep === writesPerStep - 1) yield;
    applyWrite(state, write);
  }
}
