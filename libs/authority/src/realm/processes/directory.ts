import { realmLimits } from "#protocol/transit/limits";
import type { Address } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import type { Table } from "#state/table";
import { pad, slotOf } from "../keys.ts";
import { pastLoss } from "../lost-history.ts";
import { scopes } from "../records.ts";
import {
  blocked,
  catalog,
  names,
  type Place,
  type Process,
  processes,
  runnable,
  type Source,
  stuck,
} from "../tables.ts";
import { type RealmTransaction, type Rejection, reject } from "../transaction.ts";

export function sourceOf({ pid, kind, key }: Source): Source {
  return { pid, kind, key };
}

export function catalogKey(process: Source): string {
  return slotOf(process) + pad(process.pid);
}

export function queuedCount({ phase, next, end }: Process): number {
  return phase === "retired" ? 0 : end - next;
}

/** The processes that need an operator, or a worker with other code. */
export function blockedCount(state: Tables): number {
  return state.size(blocked) + state.size(stuck);
}

/** A name finds the latest process that had it, even a retired one. */
export function findProcess(state: Tables, address: Address): Process | undefined {
  const pid = "pid" in address ? address.pid : state.get(names, slotOf({ pid: null, ...address.named }));
  const process = pid === undefined ? undefined : state.get(processes, pid);
  return process && pastLoss(state, process);
}

/** What a send to this address would reach: a process, a name that is free, or nothing. */
export function placeOf(state: Tables, address: Address): Place | undefined {
  const process = findProcess(state, address);
  if ("pid" in address) return process;
  return process && process.phase !== "retired" ? process : { pid: null, ...address.named };
}

export function liveProcess(state: Tables, address: Address): Process | Rejection {
  const process = findProcess(state, address);
  if (!process) return reject("ProcessNotFound");
  return process.phase === "retired" ? reject("ProcessRetired") : process;
}

/** The live process at an address, which is made if the address is a free name. */
export function reachProcess(tx: RealmTransaction, address: Address): Process | Rejection {
  const found = liveProcess(tx, address);
  if ("pid" in found || "pid" in address) return found;
  return isFree(tx, address.named) ? createProcess(tx, address.named) : found;
}

/** A run holds its name until it is collected, so that nothing starts it again. */
export function isFree(state: Tables, named: { kind: string; key: string }): boolean {
  const process = findProcess(state, { named });
  return !process || (process.phase === "retired" && !isRun(process));
}

export function isRun(process: Process): process is Process & { key: string; history: number } {
  return process.history !== undefined;
}

export function hasFullHistory({ history = 0 }: Process): boolean {
  return history >= realmLimits.historyEntriesMax;
}

export function createProcess(
  tx: RealmTransaction,
  terms: Pick<Process, "kind" | "key"> & Partial<Pick<Process, "phase" | "owner" | "expiresAt" | "history">>,
): Process {
  const process: Process = {
    pid: tx.newId(),
    phase: "ready",
    revision: 0,
    owner: null,
    generation: 0,
    next: 1,
    end: 1,
    outputs: 0,
    timers: 0,
    expiresAt: null,
    failure: null,
    turnedBy: null,
    ...terms,
  };
  tx.set(processes, process.pid, process);
  tx.set(catalog, catalogKey(process), process.pid);
  if (process.key !== null) tx.set(names, slotOf(process), process.pid);
  return process;
}

export function isRunnable({ phase, next, end }: Process): boolean {
  return phase === "ready" && next < end;
}

/** The one way to change a process's row, since it keeps the indexes and the waiters in step. */
export function updateProcess(
  tx: RealmTransaction,
  pid: number,
  change: (old: Process) => Partial<Process>,
): void {
  const old = findProcess(tx, { pid });
  if (!old) throw new Error(`process ${pid} is changed but does not exist`);
  const process = { ...old, ...change(old) };
  if (isRunnable(process) && (!isRunnable(old) || process.next !== old.next)) process.runnableAt = tx.now;
  tx.set(processes, pid, process);
  const list = (index: Table<string, number>, was: boolean, is: boolean): void => {
    if (is && !was) tx.set(index, catalogKey(process), pid);
    if (was && !is) tx.delete(index, catalogKey(process));
  };
  list(runnable, isRunnable(old), isRunnable(process));
  list(blocked, old.phase === "failed", process.phase === "failed");
  tx.wake(scopes.process(pid));
  if (process.revision !== old.revision) tx.wake(scopes.replies(pid));
  if (isRun(process) && process.phase !== old.phase) tx.wake(scopes.run(pid));
  if (isRunnable(process)) {
    tx.wake(scopes.runnable(process.kind));
    tx.wake(scopes.runnable(""));
  }
}
