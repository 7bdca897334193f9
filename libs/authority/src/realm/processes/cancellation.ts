import type { Result } from "#protocol/transit/commands";
import type { Address } from "#protocol/transit/values";
import { first, pad, within } from "../keys.ts";
import { scheduleWork } from "../schedule.ts";
import { children, type EffectBody, type Process, processes } from "../tables.ts";
import { done, isRejection, type RealmTransaction, reject, required } from "../transaction.ts";
import { findProcess, isRun, liveProcess, updateProcess } from "./directory.ts";
import { enqueue } from "./inbox.ts";

/** Whether a run has a cancellation in its inbox. */
export function awaitsCancellation({ cancellation, next, phase }: Process): boolean {
  return phase !== "retired" && next <= (cancellation?.input ?? 0);
}

/** Whether what a run begins now is its compensation. */
export function hasTakenCancellation(process: Process): boolean {
  return process.cancellation?.input !== undefined && !awaitsCancellation(process);
}

/** Whether the effect may have no further attempt. */
export function isCancelled(source: Process, effect: EffectBody & { id: number }): boolean {
  const { cancellation } = source;
  if (source.isAbandoned && effect.attempts > 0) return true;
  if (!cancellation || (effect.shielded && source.phase !== "retired")) return false;
  return effect.id < cancellation.before || awaitsCancellation(source);
}

/**
 * Cancels the effects and children that the process has by now. No attempt is recorded from here on. They may be
 * many, so waking those that wait, and telling the children, is left to maintenance.
 */
export function cancelPending(tx: RealmTransaction, pid: number, input?: number): void {
  updateProcess(tx, pid, ({ cancellation }) => ({
    cancellation: { ...cancellation, ...(input && { input }), before: tx.nextId },
  }));
  if (hasPending(tx, pid)) scheduleWork(tx, tx.now, { kind: "cancellation", key: pad(pid) });
}

export function abandon(tx: RealmTransaction, pid: number): void {
  updateProcess(tx, pid, () => ({ isAbandoned: true }));
  scheduleWork(tx, tx.now, { kind: "cancellation", key: pad(pid) });
}

export function hasPending(tx: RealmTransaction, pid: number): boolean {
  return required(tx, processes, pid).outputs > 0 || first(within(tx, children, pad(pid))) !== undefined;
}

/** A retired process's effects are still pending, so it too can be named. */
export function cancelEffects(tx: RealmTransaction, pid: number): Result {
  if (!findProcess(tx, { pid })) return reject("ProcessNotFound");
  cancelPending(tx, pid);
  return done;
}

export function expedite(tx: RealmTransaction, pid: number): Result {
  if (!findProcess(tx, { pid })) return reject("ProcessNotFound");
  scheduleWork(tx, tx.now, { kind: "expedition", key: pad(pid) });
  return done;
}

/** A run is cancelled once, so that a repeat cannot stop its compensation. */
export function cancelRun(tx: RealmTransaction, address: Address): Result {
  const process = findProcess(tx, address);
  if (!process || !isRun(process)) return reject("ProcessNotFound");
  if (process.cancellation?.input !== undefined) return done;
  const live = liveProcess(tx, address);
  if (isRejection(live)) return live;
  const { queued } = enqueue(tx, process.pid, { origin: { cancel: {} }, value: "" });
  cancelPending(tx, process.pid, queued.number);
  return done;
}
