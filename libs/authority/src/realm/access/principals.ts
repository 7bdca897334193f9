import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Arguments, Invocation } from "../invocation.ts";
import { pad, within } from "../keys.ts";
import { cancelCleanup, scheduleCleanup } from "../schedule.ts";
import { outcomes, type Principal, principalNames, principals, sequences, sessions } from "../tables.ts";
import { done, type RealmTransaction, required } from "../transaction.ts";
import { isRevoked } from "./credentials.ts";

export function savePrincipal(tx: RealmTransaction, principal: Principal): void {
  tx.set(principals, pad(principal.id), principal);
}

export function addPrincipal(
  tx: RealmTransaction,
  principal: Omit<Principal, "removed">,
  lastSequence = 0,
): void {
  savePrincipal(tx, { ...principal, removed: false });
  if (principal.name !== null) tx.set(principalNames, principal.name, principal.id);
  tx.set(sequences, principal.id, { last: lastSequence, kept: 0, usedAt: tx.now });
}

/** The principal's outcomes stay for a time, so that a command whose reply was lost can be looked up. */
export function removePrincipal(tx: RealmTransaction, principal: Principal): void {
  if (principal.name !== null) tx.delete(principalNames, principal.name);
  savePrincipal(tx, { ...principal, keys: [], roles: [], removed: true });
  if (!principal.session) scheduleCollection(tx, principal.id, tx.now);
  tx.wakeAll();
}

function scheduleCollection(tx: RealmTransaction, id: number, idleSince: number): void {
  const collectAt = idleSince + realmLimits.idleMsKept;
  scheduleCleanup(tx, collectAt, { kind: "principal", key: pad(id) });
  tx.set(sequences, id, { ...required(tx, sequences, id), collectAt });
}

/** Counts every session as in use until `time`. Only a test's clock moves faster than its workers can show that. */
export function keepSessions(tx: RealmTransaction, time: number): void {
  for (const [, id] of [...tx.entries(sessions)]) {
    const { collectAt } = required(tx, sequences, id);
    if (collectAt !== undefined) cancelCleanup(tx, collectAt, { kind: "principal", key: pad(id) });
    scheduleCollection(tx, id, time);
  }
}

/** Forgets a session or a removed principal, unless it has been used since this was scheduled. */
export function collectPrincipal(tx: RealmTransaction, id: number): void {
  const { usedAt } = required(tx, sequences, id);
  if (usedAt + realmLimits.idleMsKept > tx.now) scheduleCollection(tx, id, usedAt);
  // Only a jump of the clocks has made it look idle.
  else if (usedAt + realmLimits.idleMsKept > tx.steady) scheduleCollection(tx, id, tx.now);
  else forget(tx, id);
}

/** Ids are never used again, so whatever the principal signed can only be denied from now on. */
function forget(tx: RealmTransaction, id: number): void {
  const { session } = required(tx, principals, pad(id));
  const { collectAt } = required(tx, sequences, id);
  if (collectAt !== undefined) cancelCleanup(tx, collectAt, { kind: "principal", key: pad(id) });
  for (const [key] of [...within(tx, outcomes, pad(id))]) tx.delete(outcomes, key);
  if (session) tx.delete(sessions, pad(session.parent) + pad(id));
  tx.delete(sequences, id);
  tx.delete(principals, pad(id));
}

export function openSession({ tx, caller }: Invocation, terms: Arguments<"open_session">): Result {
  const parent = caller.principal.id;
  makeRoomForSession(tx, parent);
  const id = tx.newId();
  const { key, boundAt } = caller.key;
  addPrincipal(tx, {
    id,
    name: null,
    keys: [{ key: terms.key, expiresAt: null, boundAt: id }],
    roles: [],
    session: { parent, key, boundAt, actions: terms.actions, resourceActions: terms.resource_actions },
  });
  tx.set(sessions, pad(parent) + pad(id), id);
  scheduleCollection(tx, id, tx.now);
  return { enrolled: { principals: [id] } };
}

/** Sessions that have ended go before any that can still sign. */
function makeRoomForSession(tx: RealmTransaction, parent: number): void {
  const held = [...within(tx, sessions, pad(parent))];
  if (held.length < realmLimits.sessionsMax) return;
  const ranked = held.map(([, id]) => ({
    id,
    live: Number(!isRevoked(tx, required(tx, principals, pad(id)))),
    usedAt: required(tx, sequences, id).usedAt,
  }));
  const [leastUsed] = ranked.sort((a, b) => a.live - b.live || a.usedAt - b.usedAt);
  if (leastUsed) forget(tx, leastUsed.id);
}

export function closeSession({ tx, caller }: Invocation): Result {
  removePrincipal(tx, caller.principal);
  return done;
}
