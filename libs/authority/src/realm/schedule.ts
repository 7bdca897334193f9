import type { Deadline } from "#protocol/transit/values";
import { pad, part } from "./keys.ts";
import { type Cleanup, cleanups, deadlines, type Expiry } from "./tables.ts";
import { type RealmTransaction, type Rejection, realmOf, reject } from "./transaction.ts";

/** Cleanups are put off to a multiple of this, so that one maintenance record does many. */
const cleanupTickMs = 1000;

function scheduleKey(time: number, { kind, key }: Cleanup | Expiry): string {
  return pad(time) + part(kind) + key;
}

export function cleanupTime(earliest: number): number {
  return Math.ceil(earliest / cleanupTickMs) * cleanupTickMs;
}

export function scheduleCleanup(tx: RealmTransaction, earliest: number, cleanup: Cleanup): void {
  tx.set(cleanups, scheduleKey(cleanupTime(earliest), cleanup), cleanup);
}

/** For work that someone is waiting for, which is not put off. */
export function scheduleWork(tx: RealmTransaction, at: number, work: Cleanup): void {
  tx.set(cleanups, scheduleKey(Math.ceil(at), work), work);
}

export function cancelWork(tx: RealmTransaction, at: number, work: Cleanup): void {
  tx.delete(cleanups, scheduleKey(Math.ceil(at), work));
}

export function cancelCleanup(tx: RealmTransaction, earliest: number, cleanup: Cleanup): void {
  tx.delete(cleanups, scheduleKey(cleanupTime(earliest), cleanup));
}

export function setDeadline(tx: RealmTransaction, at: number | null, expiry: Expiry): void {
  if (at !== null) tx.set(deadlines, scheduleKey(at, expiry), expiry);
}

export function clearDeadline(tx: RealmTransaction, at: number | null, expiry: Expiry): void {
  if (at !== null) tx.delete(deadlines, scheduleKey(at, expiry));
}

/** A delay counts from the latest that it can be, so that nothing happens early. */
export function resolveDeadline(tx: RealmTransaction, deadline: Deadline): { at: number } | Rejection {
  if (realmOf(tx).clockErrorMsMax === null) return reject("ClockNotEnabled");
  if ("at" in deadline) return deadline;
  if (!tx.interval) return reject("TimeUncertain");
  const at = tx.interval.latest + deadline.after_ms;
  return Number.isSafeInteger(at) ? { at } : reject("LimitExceeded");
}

export function resolveLifetime(
  tx: RealmTransaction,
  expires: Deadline | null,
): { at: number | null } | Rejection {
  return expires === null ? { at: null } : resolveDeadline(tx, expires);
}
