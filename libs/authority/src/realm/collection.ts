import type { Task } from "#protocol/task";
import { realmLimits } from "#protocol/transit/limits";
import type { Table } from "#state/table";
import { collectPrincipal } from "./access/principals.ts";
import { first, pad, padLength, slotOf, unpad, within } from "./keys.ts";
import { collectBlock } from "./large-values.ts";
import { findEffect, isEffectCancelled, wakeEffect } from "./outputs/effects.ts";
import { admitQueued } from "./outputs/flows.ts";
import type { OutputOf } from "./outputs/pending.ts";
import { indexBoardWrites, retireCursor } from "./outputs/retired-cursors.ts";
import { cancelRun } from "./processes/cancellation.ts";
import { catalogKey, isRun, sourceOf } from "./processes/directory.ts";
import { dissociate } from "./resources/catalog.ts";
import { releaseBlob } from "./resources/contents.ts";
import { forgetRun, runOf } from "./runs/lifecycle.ts";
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
    if (realmOf(tx).reclaimedBelow < cleanup.position) tx.updateRealm({ reclaimedBelow: cleanup.position });
  }
  const { key } = cleanup;
  switch (cleanup.kind) {
    case "process":
      return yield* collectProcess(tx, unpad(key));
    case "block":
      collectBlock(tx, key);
      return true;
    case "letter":
      tx.delete(tables.deadLetters, key);
      return true;
    case "effect": {
      const effect = findEffect(tx, { output: unpad(key) });
      if (effect) wakeEffect(tx, effect);
      return true;
    }
    case "flow":
      admitQueued(tx, key);
      return true;
    case "expedition":
      return yield* wakeEffects(tx, key, () => true);
    case "cancellation":
      return (
        (yield* wakeEffects(tx, key, (effect) => isEffectCancelled(tx, effect))) &&
        (yield* cancelChildren(tx, unpad(key)))
      );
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
    const found = first(within(tx, table, prefix));
    if (!found) return true;
    if (!hasBudget(tx)) return false;
    tx.delete(table, found[0]);
    each?.(found[1]);
    yield;
  }
}

/** Wakes some of the effects of the process whose padded PID is `source`. Answers whether the budget lasted. */
function* wakeEffects(
  tx: RealmTransaction,
  source: string,
  isWanted: (effect: OutputOf<"effect">) => boolean,
): Task<boolean> {
  for (const [, output] of [...within(tx, tables.sourceOutputs, source)]) {
    const effect = findEffect(tx, { output });
    if (effect?.waits !== undefined && isWanted(effect)) {
      if (!hasBudget(tx)) return false;
      wakeEffect(tx, effect);
    }
    yield;
  }
  return true;
}

function* cancelChildren(tx: RealmTransaction, pid: number): Task<boolean> {
  const before = tx.get(tables.processes, pid)?.cancellation?.before ?? 0;
  for (;;) {
    const [key, child] = first(within(tx, tables.children, pad(pid))) ?? [];
    if (key === undefined || child === undefined || child >= before) return true;
    if (!hasBudget(tx)) return false;
    tx.delete(tables.children, key);
    cancelRun(tx, { pid: child });
    yield;
  }
}

/** No lease can read the version any more. If a view can, it is kept until that view is dropped. */
function reclaimVersion(tx: RealmTransaction, key: string): void {
  const version = tx.get(tables.superseded, key);
  if (!version) return;
  const reader = [...within(tx, tables.views, key.slice(0, padLength))].find(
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
    const tail = first(within(tx, tables.boardTails, pad(process.pid)));
    if (!tail) return true;
    const [key, { output }] = tail;
    if (!hasBudget(tx) || !(yield* indexBoardWrites(tx, output, () => hasBudget(tx)))) return false;
    tx.delete(tables.boardTails, key);
    retireCursor(tx, output, { source: sourceOf(process), board: key.slice(padLength) });
    yield;
  }
}

function* collectProcess(tx: RealmTransaction, pid: number): Task<boolean> {
  const process = required(tx, tables.processes, pid);
  const key = pad(pid);
  if (!(yield* drain(tx, tables.inputs, key))) return false;
  const run = isRun(process) ? runOf(tx, pid) : undefined;
  // A time that only a jump of the clocks has reached must not close the realm to new runs.
  if (process.outputs > 0 || (run?.ended?.keptUntil ?? 0) > tx.steady) {
    scheduleCleanup(tx, tx.now + realmLimits.retiredMsKept, { kind: "process", key });
    return true;
  }
  const drained =
    (yield* retireCursors(tx, process)) &&
    (yield* drain(tx, tables.history, key)) &&
    (yield* drain(tx, tables.sourceOutputs, key, (id) => tx.delete(tables.resolvedOutputs, id))) &&
    (yield* drain(tx, tables.associatedResources, key, ({ id }) => dissociate(tx, id, pid)));
  if (!drained) return false;
  if (run) forgetRun(tx, run);
  if (tx.get(tables.names, slotOf(process)) === pid) tx.delete(tables.names, slotOf(process));
  tx.delete(tables.catalog, catalogKey(process));
  tx.delete(tables.states, pid);
  tx.delete(tables.processes, pid);
  return true;
}
