import type { Task } from "#protocol/task";
import type { Tables } from "#state/state";
import type { Table } from "#state/table";
import type { Attachments, Overlay } from "../machine.ts";
import { doCleanup, hasBudget } from "./collection.ts";
import type { MaintenanceContext } from "./context.ts";
import { unpad } from "./keys.ts";
import { countReferences } from "./large-values.ts";
import { pastLoss } from "./lost-history.ts";
import { retire } from "./processes/lifecycle.ts";
import { expireOldestKey, oldestKeyDueAt } from "./processes/sends.ts";
import { fireTimer } from "./processes/timers.ts";
import type { RealmRecord } from "./records.ts";
import { dropView } from "./resources/catalog.ts";
import { cleanups, deadlines, type Expiry, processes, realms } from "./tables.ts";
import { RealmTransaction, realmOf, required } from "./transaction.ts";

/** A timer's value goes into the record, so this keeps a round's record within a few MiB. */
const roundExpiriesMax = 256;

function nextOn<V>(
  state: Tables,
  schedule: Table<string, V>,
): { at: number; key: string; item: V } | undefined {
  const next = state.first(schedule);
  return next && { at: unpad(next[0]), key: next[0], item: next[1] };
}

/** When a timer is next to fire, or a process or a view to expire. */
export function nextDeadline(state: Tables): number | undefined {
  const realm = state.get(realms, "realm");
  return realm?.maintenance && realm.clockErrorMsMax !== null ? nextOn(state, deadlines)?.at : undefined;
}

/** When an effect is next to leave its backoff, or a rate to let more through. It reads past every collection that is due sooner. */
export function nextRelease(state: Tables): number | undefined {
  if (!state.get(realms, "realm")?.maintenance) return undefined;
  for (const [key, { kind }] of state.entries(cleanups))
    if (kind === "effect" || kind === "flow") return unpad(key);
  return undefined;
}

/** When a node should next call `decideMaintenance`, in epoch milliseconds. Undefined if there is no need. */
export function maintenanceDueAt(state: Tables): number | undefined {
  const realm = state.get(realms, "realm");
  if (!realm?.maintenance) return undefined;
  const deadline = nextDeadline(state);
  const times = [deadline, nextOn(state, cleanups)?.at, oldestKeyDueAt(state)].filter(
    (at) => at !== undefined,
  );
  return times.length > 0 ? Math.min(...times) : undefined;
}

/** A node's own round of maintenance, if the realm's policy allows that. Answers whether it emitted a record. */
export function* decideMaintenance(
  overlay: Overlay<RealmRecord>,
  context: MaintenanceContext,
): Task<boolean> {
  if (!overlay.state.get(realms, "realm")?.maintenance) return false;
  const tx = new RealmTransaction(overlay, context);
  yield* maintain(tx, context.oldestLease);
  if (tx.writeCount === 0) return false;
  countReferences(tx, overlay.state);
  yield* tx.emitting(overlay, { kind: "maintenance" }, reclamation(overlay.state, tx));
  return true;
}

/** A record that changes nothing. Only a log that has moved on is flushed again. */
export function emitIdleRound(overlay: Overlay<RealmRecord>, now: number): void {
  new RealmTransaction(overlay, { now, interval: undefined }).emit(overlay, { kind: "maintenance" });
}

/** What the journal must check against its leases: one may have opened since `oldestLease` was read. */
export function reclamation(before: Tables, after: Tables): Attachments {
  const { reclaimedBelow } = realmOf(after);
  return reclaimedBelow > realmOf(before).reclaimedBelow ? { reclaimBelow: reclaimedBelow } : {};
}

/** One bounded round. Deadlines need the realm's clock; collection goes on without it. */
export function* maintain(tx: RealmTransaction, oldestLease: number | undefined): Task {
  for (let count = 0; tx.interval && count < roundExpiriesMax && hasBudget(tx); count++) {
    const next = nextOn(tx, deadlines);
    if (!next || next.at > tx.interval.earliest) break;
    expire(tx, next.item);
    // A time that only a jump has reached is not known to have passed.
    const timeFloor = Math.min(next.at, tx.steady);
    if (timeFloor > realmOf(tx).timeFloor) tx.updateRealm({ timeFloor });
    yield;
  }
  while (hasBudget(tx)) {
    const next = nextOn(tx, cleanups);
    if (!next || next.at > tx.now || !(yield* doCleanup(tx, next.item, oldestLease))) break;
    tx.delete(cleanups, next.key);
    yield;
  }
  while (hasBudget(tx) && (oldestKeyDueAt(tx) ?? Number.POSITIVE_INFINITY) <= tx.now) {
    expireOldestKey(tx);
    yield;
  }
}

/** Each of these also clears its own deadline. */
function expire(tx: RealmTransaction, { kind, key }: Expiry): void {
  if (kind === "timer") fireTimer(tx, key);
  else if (kind === "view") dropView(tx, key);
  else retire(tx, unpad(key), pastLoss(tx, required(tx, processes, unpad(key))).revision + 1);
}
