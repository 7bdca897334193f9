import type { Deadline } from "#protocol/transit/values";
import { pad, part } from "./keys.ts";
import { type Chore, chores, deadlines, type Expiry } from "./tables.ts";
import { type Rejection, realmOf, reject, type Transaction } from "./transaction.ts";

/** Chores are put off to a multiple of this, so that one maintenance record does many. */
const choreTickMs = 1000;

function agendaKey(time: number, { kind, key }: Chore | Expiry): string {
  return pad(time) + part(kind) + key;
}

export function choreTime(earliest: number): number {
  return Math.ceil(earliest / choreTickMs) * choreTickMs;
}

export function scheduleChore(tx: Transaction, earliest: number, chore: Chore): void {
  tx.set(chores, agendaKey(choreTime(earliest), chore), chore);
}

export function cancelChore(tx: Transaction, earliest: number, chore: Chore): void {
  tx.delete(chores, agendaKey(choreTime(earliest), chore));
}

export function setDeadline(tx: Transaction, at: number | null, expiry: Expiry): void {
  if (at !== null) tx.set(deadlines, agendaKey(at, expiry), expiry);
}

export function clearDeadline(tx: Transaction, at: number | null, expiry: Expiry): void {
  if (at !== null) tx.delete(deadlines, agendaKey(at, expiry));
}

/** A delay counts from the latest that it can be, so that nothing happens early. */
export function resolveDeadline(tx: Transaction, deadline: Deadline): { at: number } | Rejection {
  if (realmOf(tx.state).clockErrorMsMax === null) return reject("ClockNotEnabled");
  if ("at" in deadline) return deadline;
  if (!tx.interval) return reject("TimeUncertain");
  const at = tx.interval.latest + deadline.after_ms;
  return Number.isSafeInteger(at) ? { at } : reject("LimitExceeded");
}

export function resolveLifetime(
  tx: Transaction,
  expires: Deadline | null,
): { at: number | null } | Rejection {
  return expires === null ? { at: null } : resolveDeadline(tx, expires);
}
