import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Arguments } from "../invocation.ts";
import { first, pad, within } from "../keys.ts";
import { lostBelow } from "../lost-history.ts";
import { liveProcess } from "../processes/directory.ts";
import { clearDeadline, resolveLifetime, scheduleCleanup, setDeadline } from "../schedule.ts";
import { associatedProcesses, associatedResources, resources, views } from "../tables.ts";
import { done, isRejection, type RealmTransaction, realmOf, reject, required } from "../transaction.ts";

export function createResource(tx: RealmTransaction, name: string): Result {
  if (tx.get(resources, name)) return reject("ResourceExists");
  const { firstRevision } = realmOf(tx);
  tx.set(resources, name, {
    id: tx.newId(),
    // Revision 0 is empty in every history.
    revision: firstRevision === 0 ? 0 : Math.max(firstRevision, lostBelow(tx)),
    entries: 0,
    blocks: 0,
  });
  return done;
}

/** The name is free at once. The contents stay, for snapshots, until maintenance reclaims them. */
export function deleteResource(tx: RealmTransaction, name: string): Result {
  const resource = tx.get(resources, name);
  if (!resource) return reject("ResourceNotFound");
  const key = pad(resource.id);
  if (first(within(tx, views, key))) return reject("ResourceInUse");
  tx.delete(resources, name);
  // A command that expects a revision of this resource must not pass on a later one of the same name.
  tx.updateRealm({ firstRevision: Math.max(realmOf(tx).firstRevision, resource.revision + 1) });
  scheduleCleanup(tx, tx.now + realmLimits.supersededMsKept, {
    kind: "resource",
    key,
    position: tx.position,
  });
  return done;
}

export function associate(
  tx: RealmTransaction,
  { resource: name, pid, linked }: Arguments<"associate">,
): Result {
  const id = tx.get(resources, name)?.id;
  if (id === undefined) return reject("ResourceNotFound");
  if (!linked) {
    dissociate(tx, id, pid);
    return done;
  }
  const process = liveProcess(tx, { pid });
  if (isRejection(process)) return process;
  tx.set(associatedProcesses, pad(id) + pad(pid), pid);
  tx.set(associatedResources, pad(pid) + pad(id), { id, name });
  return done;
}

export function dissociate(tx: RealmTransaction, resource: number, pid: number): void {
  tx.delete(associatedProcesses, pad(resource) + pad(pid));
  tx.delete(associatedResources, pad(pid) + pad(resource));
}

export function retain(tx: RealmTransaction, terms: Arguments<"retain">): Result {
  const resource = tx.get(resources, terms.resource);
  if (!resource) return reject("ResourceNotFound");
  const { id, revision } = resource;
  if ((terms.revision ?? revision) !== revision) return reject("StaleResource");
  const key = pad(id) + terms.view;
  if (tx.get(views, key)) return reject("ViewExists");
  if ([...within(tx, views, pad(id))].length >= realmLimits.resourceViewsMax) return reject("LimitExceeded");
  const end = resolveLifetime(tx, terms.expires);
  if (isRejection(end)) return end;
  tx.set(views, key, { id: tx.newId(), revision, expiresAt: end.at });
  setDeadline(tx, end.at, { kind: "view", key });
  return done;
}

export function release(tx: RealmTransaction, terms: Arguments<"release">): Result {
  const resource = tx.get(resources, terms.resource);
  if (!resource) return reject("ResourceNotFound");
  const key = pad(resource.id) + terms.view;
  if (!tx.get(views, key)) return reject("ViewNotFound");
  dropView(tx, key);
  return done;
}

export function dropView(tx: RealmTransaction, key: string): void {
  const { id, expiresAt } = required(tx, views, key);
  tx.delete(views, key);
  clearDeadline(tx, expiresAt, { kind: "view", key });
  scheduleCleanup(tx, tx.now + realmLimits.supersededMsKept, { kind: "view", key: pad(id) });
}
