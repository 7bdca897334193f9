import { resourceAction } from "#protocol/transit/authorization";
import { mayUse } from "../access/rights.ts";
import type { LeaseNeeded, QueryContext } from "../context.ts";
import type { Revision } from "../resources/contents.ts";
import { isRejection, realmOf, reject } from "../transaction.ts";
import { blocksAt, entriesAt } from "./contents.ts";
import type { Found, Reading, Selector } from "./reading.ts";
import { visibleResource } from "./resources.ts";

type Lease = QueryContext["lease"];

/** What a lease's `subject` holds, as JSON: the revision that each resource had at the cut. */
interface Subject {
  version: 1;
  resources: (Revision & { name: string })[];
}

export function leaseId({ principal }: Reading, id: string): LeaseNeeded["lease"] {
  return { owner: String(principal.id), id };
}

function isReclaimed({ state }: Reading, cut: number): boolean {
  return cut < realmOf(state).reclaimedBelow;
}

export function openSnapshot(
  reading: Reading,
  { id, resources }: Selector<"open_snapshot">,
  lease: Lease,
): Found<"open_snapshot"> | LeaseNeeded {
  if (!resources.every((name) => mayUse(reading.rights, resourceAction.read, name)))
    return reject("AccessDenied");
  if (lease) {
    const readable = lease.status === "live" && !isReclaimed(reading, lease.position);
    return readable ? { body: { cut: lease.position } } : reject("CutExpired");
  }
  const subject: Subject = { version: 1, resources: [] };
  for (const name of resources) {
    const resource = visibleResource(reading, name, resourceAction.read);
    if (isRejection(resource)) return resource;
    subject.resources.push({ name, id: resource.id, revision: resource.revision });
  }
  const cut = { position: reading.position, subject: JSON.stringify(subject) };
  return { kind: "lease", lease: leaseId(reading, id), step: "open", cut };
}

export function readSnapshot(
  reading: Reading,
  selector: Selector<"snapshot_read">,
  lease: Lease,
): Found<"snapshot_read"> | LeaseNeeded {
  if (!mayUse(reading.rights, resourceAction.read, selector.resource)) return reject("AccessDenied");
  if (!lease) return { kind: "lease", lease: leaseId(reading, selector.id), step: "renew" };
  // Another copy of a finishing read may have closed the lease. The cut can be read until it is reclaimed.
  const held = lease.status === "live" || (lease.status === "closed" && selector.finish);
  if (!held || isReclaimed(reading, lease.position)) return reject("CutExpired");
  const subject: Subject = JSON.parse(lease.subject);
  const at = subject.resources.find(({ name }) => name === selector.resource);
  if (!at) return reject("ResourceNotFound");
  const cut = lease.position;
  if (selector.of === "entries") {
    const { items, next } = entriesAt(reading.state, at, selector);
    return { body: { cut, entries: items, blocks: [], next } };
  }
  const { items, next } = blocksAt(reading.state, at, selector);
  return {
    body: { cut, entries: [], blocks: items, next },
    blocks: items.map(({ descriptor }) => descriptor),
  };
}
