import { pad } from "../keys.ts";
import { updateProcess } from "../processes/directory.ts";
import { history, type Process, processes } from "../tables.ts";
import { type RealmTransaction, required } from "../transaction.ts";

export type StoredEntry = NonNullable<(typeof history)["types"]>[1];

export function historyKey(pid: number, number: number): string {
  return pad(pid) + pad(number);
}

/** Answers the number of the first. `change` is whatever else changes in the process's row. */
export function appendToHistory(
  tx: RealmTransaction,
  pid: number,
  entries: readonly StoredEntry[],
  change: Partial<Process> = {},
): number {
  const length = required(tx, processes, pid).history ?? 0;
  for (const [index, entry] of entries.entries()) tx.set(history, historyKey(pid, length + index), entry);
  updateProcess(tx, pid, () => ({ ...change, history: length + entries.length }));
  return length;
}
