import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { BlockWrite } from "#protocol/transit/resources";
import type { Tables } from "#state/state";
import type { Arguments } from "../invocation.ts";
import { endOf, first, pad, padLength, part, within } from "../keys.ts";
import { lostBelow } from "../lost-history.ts";
import { scheduleCleanup } from "../schedule.ts";
import { blobs, contents, type Resource, resources, superseded, type Version } from "../tables.ts";
import { done, type RealmTransaction, reject } from "../transaction.ts";

export type Space = "entries" | "blocks";

/** A resource as it was, or is, at one revision. It outlasts the name, which a later resource may take. */
export type Revision = Pick<Resource, "id" | "revision">;

function spacePrefix(resource: number, space: Space): string {
  return pad(resource) + part(space);
}

type Changes = Omit<Arguments<"write">, "nonce"> & { blocks?: readonly BlockWrite[] };

export function changeResources(tx: RealmTransaction, { expects, writes, blocks = [] }: Changes): Result {
  for (const { resource, revision } of expects) {
    const found = tx.get(resources, resource);
    if (found?.revision !== revision) return reject(found ? "StaleResource" : "ResourceNotFound");
  }
  const changed = new Map<string, Resource>();
  for (const write of [...writes, ...blocks]) {
    const old = tx.get(resources, write.resource);
    if (!old) return reject("ResourceNotFound");
    const revision = Math.max(old.revision + 1, lostBelow(tx));
    const resource = changed.get(write.resource) ?? { ...old, revision };
    changed.set(write.resource, resource);
    if ("value" in write) resource.entries += store(tx, resource, "entries", write.key, write.value);
    else resource.blocks += store(tx, resource, "blocks", write.key, write.descriptor);
  }
  for (const [name, resource] of changed) tx.set(resources, name, resource);
  return done;
}

/** Answers the change in the number of keys. What is replaced stays readable until maintenance reclaims it. */
function store(
  tx: RealmTransaction,
  at: Revision,
  space: Space,
  name: string,
  value: Version["value"] | null,
): number {
  const key = spacePrefix(at.id, space) + name;
  const old = tx.get(contents, key);
  if (old?.from === at.revision) {
    releaseBlob(tx, old);
  } else if (old) {
    const version = part(key) + pad(at.revision);
    tx.set(superseded, version, { ...old, until: at.revision });
    const cleanup = { kind: "version", key: version, position: tx.position } as const;
    scheduleCleanup(tx, tx.now + realmLimits.supersededMsKept, cleanup);
  }
  if (value === null) tx.delete(contents, key);
  else tx.set(contents, key, { from: at.revision, value });
  if (value !== null && typeof value !== "string") tx.count(blobs, value.digest, 1);
  return Number(value !== null) - Number(old !== undefined);
}

export function releaseBlob(tx: RealmTransaction, { value }: Version): void {
  if (typeof value !== "string") tx.count(blobs, value.digest, -1);
}

export function valueAt(
  state: Tables,
  at: Revision,
  space: Space,
  name: string,
): Version["value"] | undefined {
  const key = spacePrefix(at.id, space) + name;
  const current = state.get(contents, key);
  if (current && current.from <= at.revision) return current.value;
  const replaced = first(within(state, superseded, part(key), part(key) + pad(at.revision)))?.[1];
  return replaced && replaced.from <= at.revision ? replaced.value : undefined;
}

/** In order, each key with this prefix that has a version at any revision. It costs two seeks a key. */
export function* keysEver(
  state: Tables,
  resource: number,
  space: Space,
  selection: { prefix: string; after: string | null },
): Iterable<string> {
  const base = spacePrefix(resource, space);
  const prefix = base + selection.prefix;
  let after = selection.after === null ? null : base + selection.after;
  for (;;) {
    const current = first(within(state, contents, prefix, after))?.[0];
    const version = first(within(state, superseded, prefix, after && endOf(part(after))))?.[0];
    const replaced = version?.slice(0, -padLength - 1);
    const key = current === undefined || (replaced !== undefined && replaced < current) ? replaced : current;
    if (key === undefined) return;
    yield key.slice(base.length);
    after = key;
  }
}
