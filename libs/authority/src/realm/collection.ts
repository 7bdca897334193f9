import type { Task } from "#protocol/task";
import { realmLimits } from "#protocol/transit/limits";
import type { Table } from "#state/table";
import { collectPrincipal } from "./access/principals.ts";
import { first, pad, padLength, slotOf, unpad, within } from "./keys.ts";
import { indexBoardWrites, retireCursor } from "./outputs/retired-cursors.ts";
import { catalogKey, sourceOf } from "./processes/directory.ts";
import { dissociate } from "./resources/catalog.ts";
import { releaseBlob } from "./resources/contents.ts";
import { scheduleCleanup } from "./schedule.ts";
import * as tables from "./tables.ts";
import { type RealmTransaction, realmOf, required } from "./transaction.ts";

/** Writes after which a round of maintenance stops, so that it never holds up the realm's commands for long. */
const roundWritesMax = 4096;

export function hasBudget(tx: RealmTransaction): boolean {
  return tx.writeCount < roundWritesMax;
}

/** Does as much of a cleanup as the round allows. Answers false if some is left, to be done in the next. */
export function* doCleanup(
  tx: RealmTransaction,
  cleanup: tables.Cleanup,
  oldestLease: number | undefined,
): Task<boolean> {
  if ("position" in cleanup) {
    if (oldestLease !== undefined && oldestLease < cleanup.position) {
      scheduleCleanup(tx, tx.now + realmLimits.supersededMsKept, cleanup);
      return true;
    }
    if (realmOf(tx.state).reclaimedBelow < cleanup.position)
      tx.updateRealm({ reclaimedBelow: cleanup.position });
  }
  const { key } = cleanup;
  switch (cleanup.kind) {
    case "process":
      return yield* collectProcess(tx, unpad(key));
    case "principal":
      collectPrincipal(tx, unpad(key));
      return true;
    case "subscription":
      return (yield* drain(tx, tables.cursors, key)) && (yield* drain(tx, tables.stops, key));
    case "version":
      reclaimVersion(tx, key);
      return true;
    case "view":
      return yield* drain(tx, tables.pins, key, (version) => reclaimVersion(tx, version));
    case "resource":
      return (
        (yield* drain(tx, tables.contents, key, (version) => releaseBlob(tx, version))) &&
        (yield* drain(tx, tables.superseded, key, (version) => releaseBlob(tx, version))) &&
        (yield* drain(tx, tables.associatedProcesses, key, (pid) => dissociate(tx, unpad(key), pid)))
      );
  }
}

/** Deletes the rows with a prefix while the budget lasts. Answers whether none is left. */
function* drain<V>(
  tx: RealmTransaction,
  table: Table<string, V>,
  prefix: string,
  each?: (row: V) => void,
): Task<boolean> {
  for (;;) {
    const found = first(within(tx.state, table, prefix));
    if (!found) return true;
    if (!hasBudget(tx)) return false;
    tx.delete(table, found[0]);
    each?.(found[1]);
    yield;
  }
}

/** No lease can read the version any more. If a view can, it is kept until that view is dropped. */
function reclaimVersion(tx: RealmTransaction, key: string): void {
  const version = tx.state.get(tables.superseded, key);
  if (!version) return;
  const reader = [...within(tx.state, tables.views, key.slice(0, padLength))].find(
    ([, { revision }]) => version.from <= revision && revision < version.until,
  );
  if (reader) {
    tx.set(tables.pins, pad(reader[1].id) + key, key);
  } else {
    tx.delete(tables.superseded, key);
    releaseBlob(tx, version);
  }
}

/** Answers whether the budget lasted. */
function* retireCursors(tx: RealmTransaction, process: tables.Process): Task<boolean> {
  for (;;) {
    const tail = first(within(tx.state, tables.boardTails, pad(process.pid)));
    if (!tail) return true;
    const [key, { output }] = tail;
    if (!hasBudget(tx) || !(yield* indexBoardWrites(tx, output, () => hasBudget(tx)))) return false;
    tx.delete(tables.boardTails, key);
    retireCursor(tx, output, { source: sourceOf(process), board: key.slice(padLength) });
    yield;
  }
}

function* collectProcess(tx: RealmTransaction, pid: number): Task<boolean> {
  const process = required(tx.state, tables.processes, pid);
  const key = pad(pid);
  if (!(yield* drain(tx, tables.inputs, key))) return false;
  if (process.outputs > 0) {
    scheduleCleanup(tx, tx.now + realmLimits.retiredMsKept, { kind: "process", key });
    return true;
  }
  const drained =
    (yield* retireCursors(tx, process)) &&
    (yield* drain(tx, tables.sourceOutputs, key, (id) => tx.delete(tables.resolvedOutputs, id))) &&
    (yield* drain(tx, tables.associatedResources, key, ({ id }) => dissociate(tx, id, pid)));
  if (!drained) return false;
  if (tx.state.get(tables.names, slotOf(process)) === pid) tx.delete(tables.names, slotOf(process));
  tx.delete(tables.catalog, catalogKey(process));
  tx.delete(tables.states, pid);
  tx.delete(tables.processes, pid);
  return true;
}
