import type { JournalFault } from "../journal.ts";

export type KeyPart = string | number;
export type Key = readonly KeyPart[];

export interface View {
  get<Value>(key: Key): Value | undefined;
  /** The rows from `start` on, in the order of their keys. Nothing may be written during a scan. */
  from<Value>(start: Key): Iterable<{ key: Key; value: Value }>;
}

/** Values are never changed in place. */
export interface Transaction extends View {
  put(key: Key, value: unknown): void;
  remove(key: Key): void;
}

/** Why a write that adds data must be refused. One that makes room may go ahead while the reserve lasts. */
export interface Shortage {
  fault: JournalFault;
  message: string;
  hasReserve: boolean;
}

/** An ordered key-value table: all that the embedded store needs of LMDB. Tests put memory in its place. */
export interface Table {
  /** Sees every write that was durable before the call, and none that is not. */
  read<Result>(look: (view: View) => Result): Result;
  /** Runs `change`, which adds about `bytes`, alone and resolves once it is durable. If it throws, nothing is written. */
  write<Result>(
    change: (transaction: Transaction, shortage?: Shortage) => Result,
    bytes?: number,
  ): Promise<Result>;
  /** Absent if the table cannot fill up. */
  readonly disk?: { shortageFor(bytes: number): Shortage | undefined; noteFailure(bytes: number): void };
  close(): Promise<void>;
}

export const markerKey: Key = ["marker", "installation"];
export const limitsKey: Key = ["limits", "installation"];

/** The rows whose keys extend `prefix`, starting at the one that extends it by `first`. */
export function* rowsUnder<Value>(
  view: View,
  prefix: Key,
  first?: KeyPart,
): Generator<{ key: Key; value: Value }> {
  for (const row of view.from<Value>(first === undefined ? prefix : [...prefix, first])) {
    if (prefix.some((part, index) => row.key[index] !== part)) return;
    yield row;
  }
}

export function removeUnder(transaction: Transaction, prefix: Key): void {
  for (const key of Array.from(rowsUnder(transaction, prefix), (row) => row.key)) transaction.remove(key);
}
