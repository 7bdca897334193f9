import type { Result } from "#protocol/transit/commands";
import type { EffectReference, EffectStatus } from "#protocol/transit/effects";
import { realmLimits } from "#protocol/transit/limits";
import { untag } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import type { Arguments, Invocation } from "../invocation.ts";
import { pad } from "../keys.ts";
import { isCancelled } from "../processes/cancellation.ts";
import { notify } from "../processes/inbox.ts";
import { appendToHistory, historyKey } from "../runs/history.ts";
import { cancelWork, scheduleWork } from "../schedule.ts";
import {
  history,
  outputs,
  pendingOutputs,
  processes,
  type QueuedInput,
  sourceOutputs,
  stuck,
} from "../tables.ts";
import { done, type RealmTransaction, realmOf, reject, required } from "../transaction.ts";
import { countAttempt, leaveFlow, release } from "./flows.ts";
import { type OutputOf, offer, queueOf, resolveOutput, stepKey, storeOutput } from "./pending.ts";

type Effect = OutputOf<"effect">;

export function findEffect(state: Tables, reference: EffectReference): Effect | undefined {
  const id =
    "output" in reference
      ? reference.output
      : state.get(sourceOutputs, stepKey(reference.step.pid, reference.step.step));
  const output = id === undefined ? undefined : state.get(outputs, id);
  return output?.class === "effect" ? output : undefined;
}

export function isEffectCancelled(state: Tables, effect: Effect): boolean {
  return isCancelled(required(state, processes, effect.source.pid), effect);
}

export function attemptEffect({ tx, caller }: Invocation, { output, attempt }: Arguments<"attempt">): Result {
  const effect = findEffect(tx, { output });
  if (!effect) return reject("OutputNotFound");
  if (attempt !== effect.attempts + 1) return reject("StaleAttempt");
  if (effect.attempts > 0 && !effect.idempotent) return reject("EffectNotRepeatable");
  if (isEffectCancelled(tx, effect)) return reject("EffectCancelled");
  if (effect.waits !== undefined || (effect.limit && !effect.isAdmitted)) return reject("StaleAttempt");
  if (required(tx, processes, effect.source.pid).phase === "suspended") return reject("WrongPhase");
  recordAttempt(tx, effect, caller.principal.id);
  clearStuck(tx, effect);
  return done;
}

export function recordAttempt(tx: RealmTransaction, effect: Effect, principal: number): void {
  const { attempts, firstAttemptAt = tx.now, timeoutMs } = effect;
  const expectedAt = timeoutMs === undefined ? undefined : tx.now + timeoutMs;
  storeOutput(tx, {
    ...effect,
    attempts: attempts + 1,
    attemptedBy: principal,
    firstAttemptAt,
    expectedAt,
  });
  countAttempt(tx, effect);
}

export function deferEffect(tx: RealmTransaction, terms: Arguments<"defer">): Result {
  const effect = findEffect(tx, terms.effect);
  if (!effect) return reject("OutputNotFound");
  if (terms.attempt !== effect.attempts || effect.attemptedBy === null) return reject("StaleAttempt");
  if (!effect.idempotent) return reject("EffectNotRepeatable");
  if (isEffectCancelled(tx, effect)) return reject("EffectCancelled");
  // Nothing would bring it back.
  if (terms.after_ms > 0 && !realmOf(tx).maintenance) return reject("ClockNotEnabled");
  const errorEntry = recordError(tx, effect, terms.error);
  hide(tx, effect, terms.after_ms, { error: terms.error, errorEntry });
  return done;
}

/** Answers the entry of the history that has the error. */
function recordError(tx: RealmTransaction, effect: Effect, message: string): number | undefined {
  const { step, attempts: attempt, source } = effect;
  if (step === undefined) return undefined;
  const entry = { at: tx.now, error: { step, attempt, message } };
  const latest = effect.errorEntry;
  if (latest === undefined || attempt <= realmLimits.attemptErrorsKept)
    return appendToHistory(tx, source.pid, [entry]);
  tx.set(history, historyKey(source.pid, latest), entry);
  return latest;
}

export function declineEffect(tx: RealmTransaction, terms: Arguments<"decline">): Result {
  const effect = findEffect(tx, { output: terms.output });
  if (!effect) return reject("OutputNotFound");
  if (terms.attempts !== effect.attempts || effect.waits !== undefined) return reject("StaleAttempt");
  if (isEffectCancelled(tx, effect)) return reject("EffectCancelled");
  if (!realmOf(tx).maintenance) return reject("ClockNotEnabled");
  hide(tx, effect, terms.after_ms);
  if (terms.stuck !== null) tx.set(stuck, pad(effect.source.pid), { output: effect.id, reason: terms.stuck });
  return done;
}

function clearStuck(tx: RealmTransaction, { id, source }: Effect): void {
  if (tx.size(stuck) > 0 && tx.get(stuck, pad(source.pid))?.output === id) tx.delete(stuck, pad(source.pid));
}

function hide(tx: RealmTransaction, effect: Effect, ms: number, change: Partial<Effect> = {}): void {
  tx.delete(pendingOutputs, queueOf(effect) + pad(effect.id));
  leaveFlow(tx, effect);
  const hidden = { ...effect, ...change, attemptedBy: null, isAdmitted: undefined, expectedAt: undefined };
  if (ms === 0) {
    release(tx, hidden);
    return;
  }
  storeOutput(tx, { ...hidden, waits: tx.now + ms });
  scheduleWork(tx, tx.now + ms, { kind: "effect", key: pad(effect.id) });
}

/** Takes an effect out of whatever it waits in, and out of its limit. */
function stopWaiting(tx: RealmTransaction, effect: Effect): void {
  if (typeof effect.waits === "number") cancelWork(tx, effect.waits, { kind: "effect", key: pad(effect.id) });
  else leaveFlow(tx, effect);
}

/** Ends the wait of a deferred effect. A cancelled one needs a worker only to conclude it, so it passes its limit. */
export function wakeEffect(tx: RealmTransaction, effect: Effect): void {
  const cancelled = isEffectCancelled(tx, effect);
  if (effect.waits === undefined || (effect.waits === "limit" && !cancelled)) return;
  stopWaiting(tx, effect);
  if (cancelled) offer(tx, effect);
  else release(tx, effect);
}

export function completeEffect(
  tx: RealmTransaction,
  { output, attempt, result }: Arguments<"complete">,
): Result {
  const { tag: status, body } = untag(result);
  const value = typeof body === "string" ? body : findEffect(tx, { output })?.value;
  return concludeEffect(tx, { effect: { output }, attempt, status, value: value ?? "" });
}

export function concludeEffect(tx: RealmTransaction, terms: Arguments<"conclude">): Result {
  const effect = findEffect(tx, terms.effect);
  if (!effect) return reject("OutputNotFound");
  if (terms.attempt !== effect.attempts) return reject("StaleAttempt");
  notify(tx, effect.source.pid, endEffect(tx, effect, terms.status, terms.value));
  return done;
}

/** Answers the input that tells its source. */
export function endEffect(
  tx: RealmTransaction,
  effect: Effect,
  status: EffectStatus,
  value: string,
): QueuedInput {
  const { id: output, name, step, attempts } = effect;
  resolveOutput(tx, effect, status);
  stopWaiting(tx, effect);
  clearStuck(tx, effect);
  return {
    origin: step === undefined ? { effect: { output, name, status } } : { step: { step, status, attempts } },
    value,
  };
}
