import type { RealmCounts } from "#protocol/transit/inspection";
import type { Tables } from "#state/state";
import type { Overlay } from "../machine.ts";
import { findPrincipal, rootId } from "./access/credentials.ts";
import { addPrincipal } from "./access/principals.ts";
import { lastSequence, sequenceBeyond } from "./access/sequences.ts";
import { lostAt } from "./lost-history.ts";
import { blockedCount } from "./processes/directory.ts";
import type { RealmRecord } from "./records.ts";
import * as tables from "./tables.ts";
import { RealmTransaction } from "./transaction.ts";

export interface RealmTerms {
  realm: string;
  /** The caller has checked that it is a valid key. */
  rootKey: string;
  clockErrorMsMax: number | null;
  now: number;
}

export function realmExists(state: Tables): boolean {
  return state.get(tables.realms, "realm") !== undefined;
}

/** Creating a realm again with one of its root's keys changes nothing, so the step can be repeated. */
export function createRealm(
  overlay: Overlay<RealmRecord>,
  { realm, rootKey, clockErrorMsMax, now }: RealmTerms,
): "created" | "exists" | "other-root-key" {
  const root = findPrincipal(overlay.state, rootId);
  if (root) return root.keys.some(({ key }) => key === rootKey) ? "exists" : "other-root-key";
  const tx = new RealmTransaction(overlay, { now, interval: undefined });
  tx.set(tables.realms, "realm", {
    name: realm,
    policyRevision: 0,
    clockErrorMsMax,
    maintenance: true,
    timeFloor: 0,
    reclaimedBelow: tx.position,
    deduplicationHorizon: lostAt(tx),
    firstRevision: 0,
  });
  const keys = [{ key: rootKey, expiresAt: null, boundAt: tx.position }];
  const rootSequence = tx.get(tables.tombstone, "rootSequence");
  addPrincipal(tx, { id: rootId, name: "root", keys, roles: [], session: null }, rootSequence);
  tx.emit(overlay, { kind: "creation" });
  return "created";
}

/**
 * Erases a realm, and answers whether there was one. Nothing signed for it can run in a later realm of the same
 * name: other principals' ids are positions, and the root's sequences go on from beyond the old ones.
 */
export function deleteRealm(overlay: Overlay<RealmRecord>, now: number): boolean {
  const { state } = overlay;
  if (!realmExists(state)) return false;
  const tx = new RealmTransaction(overlay, { now, interval: undefined });
  tx.set(tables.tombstone, "deletedAt", tx.position);
  tx.set(tables.tombstone, "rootSequence", sequenceBeyond(lastSequence(state, rootId), tx.position));
  tx.wakeAll();
  tx.emit(overlay, { kind: "deletion" }, { clearsBlobs: true });
  return true;
}

export function realmCounts(state: Tables): RealmCounts {
  return {
    processes: state.size(tables.processes),
    runnable: state.size(tables.runnable),
    blocked: blockedCount(state),
    inputs: state.size(tables.inputs),
    pending_outputs: state.size(tables.outputs),
    timers: state.size(tables.timers),
    principals: state.size(tables.principals),
    resources: state.size(tables.resources),
    blocks: state.size(tables.blobs),
    stopped_bridges: state.size(tables.stops),
  };
}
