import { finish } from "#protocol/task";
import type { BridgeStop } from "#protocol/transit/bridges";
import type { Draft, State } from "#state/state";
import { applyWrites } from "#state/transaction";
import type { IncarnationStart } from "../machine.ts";
import { sequenceBeyond } from "./access/sequences.ts";
import { within } from "./keys.ts";
import { countReferences } from "./large-values.ts";
import { lostBelow } from "./lost-history.ts";
import { realmExists } from "./operator.ts";
import { stopBridge } from "./outputs/bridges.ts";
import { endEffect, findEffect } from "./outputs/effects.ts";
import { updateProcess } from "./processes/directory.ts";
import { notify } from "./processes/inbox.ts";
import { sendKeys } from "./processes/sends.ts";
import { statusPrefix } from "./runs/lifecycle.ts";
import { outputs, runIndex, sequences, subscriptions, tombstone } from "./tables.ts";
import { RealmTransaction } from "./transaction.ts";

const stop: BridgeStop = { cause: "history_lost", detail: "The realm may have lost acknowledged writes." };

/**
 * Assumes that anything may have happened in the history that was lost. This runs again on replay, so what it
 * does is part of `recordVersion`.
 */
export function reincarnate(
  state: Draft,
  { position, at, isOfFormat1 }: IncarnationStart,
  survivedThrough: number,
): void {
  const tx = new RealmTransaction({ state, position: position - 1 }, { now: at, interval: undefined });
  assumeLoss(tx, state);
  if (!isOfFormat1) {
    tx.set(tombstone, "survivedFrom", lostBelow(state));
    tx.set(tombstone, "survivedThrough", survivedThrough);
    tx.set(tombstone, "lostBelow", position);
    tx.set(tombstone, "lostAt", at);
    if (realmExists(state)) tx.updateRealm({ policyRevision: position });
  }
  countReferences(tx, state);
  finish(applyWrites(state, finish(tx.netWrites())));
}

function assumeLoss(tx: RealmTransaction, state: State): void {
  const { position } = tx;
  if (!realmExists(state)) {
    tx.set(tombstone, "rootSequence", sequenceBeyond(state.get(tombstone, "rootSequence") ?? 0, position));
    return;
  }
  // Sequences and deduplication keys that were used in the hole must not look new.
  for (const [principal, used] of state.entries(sequences)) {
    tx.set(sequences, principal, { ...used, last: sequenceBeyond(used.last, position) });
  }
  sendKeys.raiseHorizon(tx, tx.now);
  tx.updateRealm({ reclaimedBelow: position });
  for (const [output] of state.entries(outputs)) {
    const effect = findEffect(tx, { output });
    if (effect && !effect.idempotent)
      notify(tx, effect.source.pid, endEffect(tx, effect, "unknown", effect.value));
  }
  // A run's lost steps may have run, so it waits for an operator.
  for (const [, pid] of within(state, runIndex, statusPrefix("open")))
    updateProcess(tx, pid, ({ phase }) => ({ phase: phase === "ready" ? "suspended" : phase }));
  stopBridge(tx, { writes: { board: null } }, stop);
  for (const [name] of state.entries(subscriptions))
    stopBridge(tx, { subscription: { name, board: null } }, stop);
}
