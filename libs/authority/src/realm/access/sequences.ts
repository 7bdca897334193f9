import type { RecordedOutcome } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Tables } from "#state/state";
import { pad, take, within } from "../keys.ts";
import { scopes } from "../records.ts";
import { outcomes, sequences } from "../tables.ts";
import { type RealmTransaction, required } from "../transaction.ts";

export function lastSequence(state: Tables, principal: number): number {
  return state.get(sequences, principal)?.last ?? 0;
}

/** `forgotten` also stands for a principal that is not known: it may have been collected. */
export function findOutcome(
  state: Tables,
  principal: number,
  sequence: number,
): RecordedOutcome | "open" | "forgotten" {
  const used = state.get(sequences, principal);
  if (used && sequence > used.last) return "open";
  return state.get(outcomes, pad(principal) + pad(sequence)) ?? "forgotten";
}

/** Keeps a session that has long been idle from being collected by its own command. */
export function noteUse(tx: RealmTransaction, principal: number): void {
  tx.set(sequences, principal, { ...required(tx, sequences, principal), usedAt: tx.now });
}

/** Uses the principal's next sequence. */
export function recordOutcome(tx: RealmTransaction, principal: number, outcome: RecordedOutcome): void {
  const used = required(tx, sequences, principal);
  const { last, kept } = used;
  const dropped = take(within(tx, outcomes, pad(principal)), kept + 1 - realmLimits.outcomesKept);
  for (const [key] of dropped) tx.delete(outcomes, key);
  tx.set(outcomes, pad(principal) + pad(last + 1), outcome);
  tx.set(sequences, principal, { ...used, last: last + 1, kept: kept + 1 - dropped.length, usedAt: tx.now });
  tx.wake(scopes.sequence(principal));
}

/**
 * A sequence that no client can have signed yet. Each one used takes a position, so the position bounds those
 * that a lost history used, and a client signs only a window ahead of them.
 */
export function sequenceBeyond(last: number, position: number): number {
  return Math.max(last, position) + realmLimits.outcomesKept;
}
