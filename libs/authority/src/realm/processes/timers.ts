import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Deadline } from "#protocol/transit/values";
import type { Arguments, Invocation } from "../invocation.ts";
import { pad, part, within } from "../keys.ts";
import { addOutput } from "../outputs/pending.ts";
import { clearDeadline, resolveDeadline, setDeadline } from "../schedule.ts";
import { processes, type Timer, timers } from "../tables.ts";
import { done, isRejection, type RealmTransaction, reject, required } from "../transaction.ts";
import { findProcess, queuedCount, reachProcess, updateProcess } from "./directory.ts";
import { enqueue } from "./inbox.ts";

export function timerKey(pid: number, setter: "own" | "outside", name: string): string {
  return pad(pid) + part(setter) + name;
}

export function setTimer(tx: RealmTransaction, timer: Omit<Timer, "dueAt">, due: Deadline): Result {
  const deadline = resolveDeadline(tx, due);
  if (isRejection(deadline)) return deadline;
  const key = timerKey(timer.pid, timer.principal === null ? "own" : "outside", timer.name);
  dropTimer(tx, key);
  const held = required(tx, processes, timer.pid).timers;
  // Outsiders may fill only half, so that they cannot make the process's own turns fail.
  const heldMax = timer.principal === null ? realmLimits.processTimersMax : realmLimits.processTimersMax / 2;
  if (held >= heldMax) return reject("LimitExceeded");
  tx.set(timers, key, { ...timer, dueAt: deadline.at });
  setDeadline(tx, deadline.at, { kind: "timer", key });
  updateProcess(tx, timer.pid, () => ({ timers: held + 1 }));
  return done;
}

export function dropTimer(tx: RealmTransaction, key: string): void {
  const timer = tx.get(timers, key);
  if (timer) dropTimers(tx, timer.pid, [[key, timer]]);
}

export function dropTimersOf(tx: RealmTransaction, pid: number): void {
  const held = [...within(tx, timers, pad(pid))];
  if (held.length > 0) dropTimers(tx, pid, held);
}

function dropTimers(
  tx: RealmTransaction,
  pid: number,
  dropped: readonly [key: string, timer: Timer][],
): void {
  for (const [key, { dueAt }] of dropped) {
    tx.delete(timers, key);
    clearDeadline(tx, dueAt, { kind: "timer", key });
  }
  updateProcess(tx, pid, (process) => ({ timers: process.timers - dropped.length }));
}

export function fireTimer(tx: RealmTransaction, key: string): void {
  const { pid, name, principal, value, route } = required(tx, timers, key);
  dropTimer(tx, key);
  if (route) addOutput(tx, pid, value, { class: "message", ...route });
  else enqueue(tx, pid, { origin: { timer: { name, principal } }, value });
}

export function setOutsideTimer(
  { tx, caller }: Invocation,
  { to, name, due, value }: Arguments<"set_timer">,
): Result {
  const process = reachProcess(tx, to);
  if (isRejection(process)) return process;
  if (queuedCount(process) >= realmLimits.inboxInputsMax) return reject("InboxFull");
  return setTimer(tx, { pid: process.pid, name, principal: caller.principal.id, value, route: null }, due);
}

export function cancelOutsideTimer(tx: RealmTransaction, { to, name }: Arguments<"cancel_timer">): Result {
  const process = findProcess(tx, to);
  if (process) dropTimer(tx, timerKey(process.pid, "outside", name));
  return done;
}
