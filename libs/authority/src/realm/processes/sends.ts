import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";
import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Address } from "#protocol/transit/values";
import type { Reader, Tables } from "#state/state";
import { type Forgotten, KeyWindow, keysAheadMax } from "../../key-window.ts";
import type { Arguments, Invocation } from "../invocation.ts";
import { first, pad, slotOf, unpad } from "../keys.ts";
import { cleanupTime } from "../schedule.ts";
import { type Deduplication, deduplicationAges, deduplications, type Process } from "../tables.ts";
import { isRejection, type RealmTransaction, type Rejection, realmOf, reject } from "../transaction.ts";
import { hasFullHistory, placeOf, queuedCount } from "./directory.ts";
import { enqueue, type Queued, shareReply } from "./inbox.ts";

export const sendKeys = new KeyWindow<Deduplication, RealmTransaction>({
  recall: (state, key) => state.get(deduplications, key),
  remove: (tx, key) => tx.delete(deduplications, key),
  forgotten: forgottenSends,
  setHorizon: (tx, deduplicationHorizon) => tx.updateRealm({ deduplicationHorizon }),
});

/** Finds, or makes, the process at an address. */
type Reach = (tx: RealmTransaction, to: Address) => Process | Rejection;

/** Tells a repeat from another use of its key. */
export function hashOf(value: string): string {
  return bytesToHex(sha256(hexToBytes(value)).subarray(0, 16));
}

export function send(call: Invocation, message: Arguments<"send">, reach: Reach): Result {
  const { tx } = call;
  const { to, value, deduplication } = message;
  if (!deduplication) return admit(call, message, reach);
  const place = placeOf(tx, to);
  // The process may have been collected, and with it the slot under which an earlier send is remembered.
  if (!place) return reject("pid" in to && to.pid >= tx.position ? "ProcessNotFound" : "HistoryReclaimed");
  const key = slotOf(place) + deduplication.key;
  const hash = hashOf(value);
  const sentAt = deduplication.sent_at;
  const known = sendKeys.lookUp(tx, key, sentAt);
  if (known === "forgotten") return reject("HistoryReclaimed");
  if (known !== "new") {
    if (known.hash !== hash) return reject("DeduplicationKeyReused");
    shareReply(tx, known, call.caller.principal.id);
    return { queued: { pid: known.pid, number: known.number, duplicate: true } };
  }
  if (sentAt > tx.now + realmLimits.sentAtLeadMsMax) return reject("InvalidSentAt");
  const result = admit(call, message, reach);
  if (isRejection(result)) return result;
  tx.set(deduplications, key, { sentAt, hash, pid: result.queued.pid, number: result.queued.number });
  tx.set(deduplicationAges, ageFrom(tx.now) + key, key);
  if (hasSurplusKeys(tx)) forgetOldestKey(tx);
  return result;
}

export function forgottenSends(state: Reader): Forgotten {
  const { deduplicationHorizon, deduplicationClosed } = realmOf(state);
  return { horizon: deduplicationHorizon, closed: deduplicationClosed };
}

/** Where a key sorts if it is kept from `time` on. */
function ageFrom(time: number): string {
  return pad(cleanupTime(time + realmLimits.deduplicationMsKept));
}

/** Keys that are dated in the future get room of their own, so that they neither go early nor push others out. */
function hasSurplusKeys(tx: RealmTransaction): boolean {
  const surplus = tx.size(deduplications) - realmLimits.deduplicationKeysKept;
  if (surplus <= 0) return false;
  const ahead = first(tx.entries(deduplicationAges, ageFrom(tx.steady + realmLimits.sentAtLeadMsMax)));
  return ahead === undefined || surplus > keysAheadMax;
}

function admit(
  { tx, caller, sequence, item }: Invocation,
  message: Arguments<"send">,
  reach: Reach,
): Queued | Rejection {
  const process = reach(tx, message.to);
  if (isRejection(process)) return process;
  if (queuedCount(process) >= realmLimits.inboxInputsMax) return reject("InboxFull");
  if (hasFullHistory(process)) return reject("LimitExceeded");
  const principal = caller.principal.id;
  const origin = { external: { principal, sequence, item } };
  return enqueue(tx, process.pid, { origin, value: message.value, senders: [principal] });
}

/** When the oldest deduplication key may be forgotten. */
export function oldestKeyDueAt(state: Tables): number | undefined {
  const oldest = state.first(deduplicationAges);
  return oldest && unpad(oldest[0]);
}

/** Forgets the key that is due, unless only a jump of the clocks has made it so. Then it is kept longer. */
export function expireOldestKey(tx: RealmTransaction): void {
  const [age, key] = tx.first(deduplicationAges) as [string, string];
  if (unpad(age) <= tx.steady) {
    forgetOldestKey(tx);
    return;
  }
  tx.delete(deduplicationAges, age);
  tx.set(deduplicationAges, ageFrom(tx.now) + key, key);
}

function forgetOldestKey(tx: RealmTransaction): void {
  const [age, key] = tx.first(deduplicationAges) as [string, string];
  tx.delete(deduplicationAges, age);
  sendKeys.forget(tx, key);
}
