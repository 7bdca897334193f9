import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Advance, StepAction } from "#protocol/transit/runs";
import { untag, type Variant } from "#protocol/transit/values";
import type { Invocation } from "../invocation.ts";
import { pad } from "../keys.ts";
import { endEffect, findEffect, recordAttempt } from "../outputs/effects.ts";
import { release } from "../outputs/flows.ts";
import { routeTo } from "../outputs/messages.ts";
import { addOutput, createOutput, queueOf, stepKey } from "../outputs/pending.ts";
import { awaitsCancellation, cancelPending, hasTakenCancellation } from "../processes/cancellation.ts";
import { isFree, isRun, updateProcess } from "../processes/directory.ts";
import { consume, enqueue } from "../processes/inbox.ts";
import { setTimer } from "../processes/timers.ts";
import { processAt } from "../processes/turns.ts";
import {
  children,
  type Process,
  pendingOutputs,
  processes,
  type QueuedInput,
  sourceOutputs,
} from "../tables.ts";
import { done, isRejection, type RealmTransaction, reject, required } from "../transaction.ts";
import { appendToHistory, type StoredEntry } from "./history.ts";
import { createRun, endRun, mayStart, runOf } from "./lifecycle.ts";

type RunProcess = Process & { key: string };

const alarmName = "alarm";

/** A run's turn. With `ends`, and effects that begin with their attempt, a step takes one command. */
export function advanceRun(call: Invocation, advance: Advance): Result {
  const { tx } = call;
  const { pid, at, ends, begins, alarm, finish, version } = advance;
  const process = processAt(call, { ...advance, follows: null }, advance.inputs);
  if (isRejection(process)) return process;
  if (!isRun(process)) return reject("WrongPhase");
  if (version < (process.version ?? 1)) return reject("StaleOwner");

  const taken = consumeInputs(tx, process, advance.inputs);
  // The history must have the cancellation before any result that may follow from it.
  if (makesAttempts(advance) && awaitsCancellation(required(tx, processes, pid)))
    return reject("EffectCancelled");
  for (const { step, attempt, status, value } of ends) {
    const effect = findEffect(tx, { step: { pid, step } });
    if (!effect) return reject("OutputNotFound");
    if (effect.attempts !== attempt) return reject("StaleAttempt");
    taken.push(endEffect(tx, effect, status, value));
  }
  for (const { step, action } of begins) {
    const begun = action ? beginStep(call, process, step, action) : done;
    if (isRejection(begun)) return begun;
  }
  if (required(tx, processes, pid).outputs > realmLimits.processOutputsMax) return reject("OutputsFull");

  const entries: StoredEntry[] = taken.map(({ origin, value }) => ({ at, input: { origin, value } }));
  if (begins.length > 0)
    entries.push({ ...entries.pop(), at, begun: begins.map(({ step, note }) => ({ step, note })) });
  const revision = process.revision + 1;
  appendToHistory(tx, pid, entries, version > 1 ? { revision, version } : { revision });
  if (finish) endRun(tx, pid, revision, finish);
  return finish || alarm === null ? done : setAlarm(tx, pid, alarm);
}

/** Whether it begins or ends an attempt. */
export function makesAttempts({ ends, begins }: Advance): boolean {
  return (
    ends.length > 0 || begins.some(({ action }) => action && "effect" in action && action.effect.attempt)
  );
}

function consumeInputs(tx: RealmTransaction, process: Process, count: number): QueuedInput[] {
  if (count === 0) return [];
  const taken = Array.from({ length: count }, (_, index) =>
    consume(tx, { ...process, next: process.next + index }, { value: null }),
  );
  for (const { value } of taken) tx.copiedChars += value.length;
  updateProcess(tx, process.pid, () => ({ next: process.next + count }));
  // What the run began while the cancellation was in its inbox stays cancelled. What it begins now compensates.
  if (taken.some(({ origin }) => "cancel" in origin)) cancelPending(tx, process.pid);
  return taken;
}

/** The input's value is the time that was set, as JSON. */
function setAlarm(tx: RealmTransaction, pid: number, at: number): Result {
  const value = Buffer.from(String(at)).toString("hex");
  const timer = { name: alarmName, principal: null };
  if (at > 0) return setTimer(tx, { pid, ...timer, value, route: null }, { at });
  enqueue(tx, pid, { origin: { timer }, value });
  return done;
}

function beginStep(call: Invocation, process: RunProcess, step: string, action: StepAction): Result {
  const { tx } = call;
  const { pid } = process;
  if (tx.get(sourceOutputs, stepKey(pid, step)) !== undefined) return reject("StaleRevision");
  const { tag, body } = untag(action);
  switch (tag) {
    case "effect":
      if (body.attempt && body.limit) return reject("StaleAttempt");
      beginEffect(call, pid, step, body);
      return done;
    case "child":
      return beginChild(call, process, step, { ...body, shielded: false });
    case "shielded_child":
      return beginChild(call, process, step, { ...body, shielded: true });
    case "board":
      addOutput(tx, pid, body.mutation, { class: "board", board: body.board, step });
      return done;
    case "send": {
      const route = { ...routeTo(call, process, body.to), existing: body.existing || undefined };
      addOutput(tx, pid, body.value, { class: "message", ...route });
      return done;
    }
  }
}

function beginEffect(
  { tx, caller }: Invocation,
  pid: number,
  step: string,
  terms: Variant<StepAction, "effect">,
): void {
  const effect = createOutput(tx, pid, "", {
    class: "effect",
    name: "step",
    step,
    idempotent: terms.idempotent,
    attempts: 0,
    attemptedBy: null,
    timeoutMs: terms.timeout_ms,
    shielded: terms.shielded || undefined,
    limit: terms.limit ?? undefined,
  });
  if (!terms.attempt) {
    release(tx, effect);
    return;
  }
  // It is listed in case its worker dies, but nobody needs waking for it.
  tx.set(pendingOutputs, queueOf(effect) + pad(effect.id), effect.id);
  recordAttempt(tx, effect, caller.principal.id);
}

function beginChild(
  call: Invocation,
  { pid, kind, key }: RunProcess,
  step: string,
  terms: Variant<StepAction, "child"> & { shielded: boolean },
): Result {
  const { tx } = call;
  if (!mayStart(call, terms)) return reject("AccessDenied");
  const isNew = isFree(tx, terms);
  if (isNew) {
    const parent = { pid, kind, key, step: terms.detached ? null : step };
    const { traceparent, isShielded } = runOf(tx, pid);
    const compensates = hasTakenCancellation(required(tx, processes, pid));
    // A chain of runs that each start the next must not be shielded for ever.
    const isInherited = isShielded && !terms.detached;
    const shield = (terms.shielded || isInherited || compensates) && { isShielded: true as const };
    const child = createRun(tx, terms, { sentAt: tx.now, traceparent, parent, ...shield });
    if (!terms.detached && !terms.shielded) tx.set(children, pad(pid) + pad(child), child);
  } else if (!terms.detached) {
    // A child that fails says why, so no value means that its name was taken.
    enqueue(tx, pid, { origin: { step: { step, status: "failed", attempts: 0 } }, value: "" });
  }
  return done;
}
