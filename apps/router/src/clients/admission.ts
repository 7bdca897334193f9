import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { FairShare } from "#server/fair-share";
import type { Placement, RequestClass } from "../policy/plan.ts";
import type { Clock } from "../policy/policy.ts";
import type { RouterSettings } from "../settings.ts";
import { TenantQueue } from "../tenant-queue.ts";

// How tenants share the router: whose share a request uses, its slots and bytes, and its turns on the thread.

/** About 200 bytes each. One that falls out is unverified for one request. */
const credentialsMax = 100_000;
/** The router cannot see a token expire, so it goes on believing in one only this long after its last success. */
const trustMs = 60_000;

/** Stands for a token, so that the router keeps none beyond its connection. */
export function digestOf(token: string | undefined): string {
  return token === undefined ? "" : hash("sha256", token, "base64");
}

/** Which tenant the nodes have accepted each credential as. It decides whose share a request uses, and grants nothing. */
export class Credentials {
  readonly #clock: Clock;
  readonly #accepted = new LRUCache<string, { tenant: string; until: number }>({ max: credentialsMax });
  readonly #connections = new WeakMap<object, number>();
  #lastConnection = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /**
   * Names a credential together with the log that it is offered for. A Transit signature is in the body, so there the
   * connection stands in for it.
   */
  keyOf({ surface, log }: Placement, tokenDigest: string, connection: object): string {
    if (surface === "boards") return `${log} ${tokenDigest}`;
    if (!this.#connections.has(connection)) this.#connections.set(connection, ++this.#lastConnection);
    return `/${log} ${this.#connections.get(connection)}`;
  }

  tenantOf(key: string): string | undefined {
    const known = this.#accepted.get(key);
    return known && this.#clock.now() < known.until ? known.tenant : undefined;
  }

  accepted(key: string, tenant: string): void {
    this.#accepted.set(key, { tenant, until: this.#clock.now() + trustMs });
  }

  refused(key: string): void {
    this.#accepted.delete(key);
  }
}

export type Slot = RequestClass | "stream";
export type Resource = Slot | "bytes";

/** What one request holds. Only `Admission` changes it. */
export interface Usage {
  /** Whose share it uses: its tenant's once verified, and until then one of its credential's own. */
  account: string;
  verified: boolean;
  slot: Slot | undefined;
  bytes: number;
  /** Must end the request and give back all that it holds, at once. */
  evict(): void;
}

/** All unverified requests together hold at most this many times what is free, which is three quarters. */
const unverifiedFactor = 3;
/** A tenant evicts unverified requests only while they hold more than this part of the bytes. */
const sparedFraction = 1 / 8;

function perResource<Value>(make: (resource: Resource) => Value): Record<Resource, Value> {
  const resources = Object.keys(boundNames) as Resource[];
  return Object.fromEntries(resources.map((each) => [each, make(each)])) as Record<Resource, Value>;
}

export const boundNames = {
  ordinary: "requestsMax",
  wait: "waitsMax",
  control: "controlsMax",
  stream: "streamsMax",
  bytes: "bufferedBytesMax",
} as const satisfies Record<Resource, keyof RouterSettings>;

/**
 * Shares the router's slots and bytes between tenants. Anyone can make up credentials, so unverified requests could
 * fill any room that is set aside for them. A valid newcomer is among them, so they are not refused for each other's
 * sake: they wait for a slot, which a node soon frees by refusing, and the oldest of those that wait makes room.
 */
export class Admission {
  readonly shares: Record<Resource, FairShare>;
  readonly refusals = perResource(() => 0);
  readonly #unverified = perResource(() => 0);
  readonly #waiting = perResource(() => new Map<Usage, (admitted: boolean) => void>());
  /** Unverified requests that no node is working on, oldest first. */
  readonly #evictable = new Set<Usage>();
  readonly #evictableMax: number;
  readonly #sparedBytes: number;

  constructor(settings: RouterSettings) {
    this.shares = perResource((resource) => new FairShare(settings[boundNames[resource]]));
    // Each holds a connection.
    this.#evictableMax = Math.ceil(settings.connectionsMax / 4);
    this.#sparedBytes = settings.bufferedBytesMax * sparedFraction;
  }

  /** For a request that only its client keeps waiting. It does nothing to a verified one. */
  allowEviction(usage: Usage): void {
    if (usage.verified) return;
    if (this.#evictable.size >= this.#evictableMax) this.#evictOldest(usage);
    this.#evictable.add(usage);
  }

  tryTakeBytes(usage: Usage, bytes: number): boolean {
    const share = this.shares.bytes;
    while (
      !(share.hasRoom(usage.account, bytes) && (usage.verified || this.#unverifiedFit("bytes", bytes)))
    ) {
      const held = share.heldBy(usage.account);
      const others = this.#unverified.bytes - (usage.verified ? 0 : held);
      const wouldHelp = others > this.#sparedBytes && held + bytes <= share.free + others;
      if (wouldHelp && this.#evictOldest(usage)) continue;
      this.refusals.bytes++;
      return false;
    }
    this.takeBytes(usage, bytes);
    return true;
  }

  /** For bytes that cannot be refused. Something else must bound them. */
  takeBytes(usage: Usage, bytes: number): void {
    usage.bytes += bytes;
    this.#add(usage, "bytes", bytes);
  }

  giveBytes(usage: Usage, bytes: number): void {
    usage.bytes -= bytes;
    this.#add(usage, "bytes", -bytes);
  }

  /** Calls `done` at once, unless the request is unverified and must wait. Then not at all after `giveSlot`. */
  takeSlot(usage: Usage, slot: Slot, done: (admitted: boolean) => void): void {
    const share = this.shares[slot];
    const mustWait = !usage.verified && this.#unverified[slot] > 0 && !this.#unverifiedFit(slot, 1);
    const admitted = share.hasRoom(usage.account, 1);
    if (mustWait && (admitted || share.heldBy(usage.account) === 0)) {
      this.#waiting[slot].set(usage, done);
      return;
    }
    if (admitted) {
      usage.slot = slot;
      this.#add(usage, slot, 1);
      this.#evictable.delete(usage);
    } else {
      this.refusals[slot]++;
    }
    done(admitted);
  }

  /** Also ends a wait for one, and the request can no longer be evicted. */
  giveSlot(usage: Usage): void {
    const { slot } = usage;
    if (!usage.verified) this.#evictable.delete(usage);
    if (slot === undefined) {
      for (const waiting of Object.values(this.#waiting)) waiting.delete(usage);
      return;
    }
    usage.slot = undefined;
    this.#add(usage, slot, -1);
    this.#admitWaiting(slot);
  }

  /** Moves all that a request holds to its tenant's share. If that has no room, it returns the bound that is full. */
  verify(usage: Usage, tenant: string): Resource | undefined {
    if (usage.verified) return undefined;
    const { slot, bytes } = usage;
    const held: [Resource, number][] = [["bytes", bytes]];
    if (slot) held.push([slot, 1]);
    for (const [resource, amount] of held) this.#add(usage, resource, -amount);
    // Any other slot is about to be given back.
    const outlasts = (resource: Resource): boolean => resource === "bytes" || resource === "stream";
    const full = held.find(
      ([resource, amount]) => outlasts(resource) && !this.shares[resource].hasRoom(tenant, amount),
    )?.[0];
    if (full === undefined) {
      Object.assign(usage, { account: tenant, verified: true });
      this.#evictable.delete(usage);
    }
    for (const [resource, amount] of held) this.#add(usage, resource, amount);
    if (slot) this.#admitWaiting(slot);
    return full;
  }

  #unverifiedFit(resource: Resource, amount: number): boolean {
    return this.#unverified[resource] + amount <= unverifiedFactor * (this.shares[resource].free - amount);
  }

  #add({ account, verified }: Usage, resource: Resource, amount: number): void {
    if (amount > 0) this.shares[resource].take(account, amount);
    else this.shares[resource].giveBack(account, -amount);
    if (!verified) this.#unverified[resource] += amount;
  }

  #admitWaiting(slot: Slot): void {
    const waiting = this.#waiting[slot];
    for (const [usage, done] of waiting) {
      if (this.#unverified[slot] > 0 && !this.#unverifiedFit(slot, 1)) return;
      waiting.delete(usage);
      this.takeSlot(usage, slot, done);
    }
  }

  #evictOldest(except: Usage): boolean {
    for (const usage of this.#evictable) {
      if (usage === except) continue;
      this.#evictable.delete(usage);
      this.refusals.bytes++;
      usage.evict();
      return true;
    }
    return false;
  }
}

/** A few milliseconds of copying, or of TLS. */
export const bytesPerTurn = 1024 * 1024;
/** Opening or closing a connection to a node costs about as much as moving this many bytes. */
export const connectionBytes = 256 * 1024;
/** The same, of a stream on a trunk. */
export const framedStreamBytes = 16 * 1024;
/** A smaller piece costs less to move than to put off. */
const pacedBytesMin = 8 * 1024;
/** Node accepts one connection in a turn, so while more may be waiting, this many turns in a row move nothing. */
const skippedTurnsMax = 64;
/** After a full turn, bulk data rests this many times as long, so that a small request can make all its hops. */
const restFactor = 3;
const restMsMax = 100;
/** There is no rest unless another tenant has sent something small as lately as this. */
const neighbourMs = 1000;

/**
 * Spreads bulk data over turns of the event loop, and the tenants take turns. Left alone, Node reads up to 2 MiB
 * from every socket that is ready before it looks at a timer or at a small request.
 */
export class Pacer {
  readonly #waiting = new TenantQueue<{ bytes: number; resume(): unknown }>();
  #bytesLeft = bytesPerTurn;
  #scheduled = false;
  #isResting = false;
  #isHurried = false;
  #skippedTurns = 0;
  #turnBeganAt = 0;
  #bulkTenant: string | undefined;
  #neighbourSeenAt = Number.NEGATIVE_INFINITY;

  /**
   * Returns true if `bytes` may move now. Otherwise it calls `resume` in the later turn that they belong to, which
   * returns false if they no longer have to.
   */
  tryMove(tenant: string, bytes: number, resume: () => unknown): boolean {
    if (bytes < pacedBytesMin) {
      if (tenant !== this.#bulkTenant) this.#neighbourSeenAt = performance.now();
      return true;
    }
    const isAhead = this.#isResting
      ? tenant !== this.#bulkTenant && !this.#waiting.has(tenant)
      : this.#waiting.empty;
    const now = this.#bytesLeft > 0 && isAhead;
    if (now) this.#bytesLeft -= bytes;
    else this.#waiting.add(tenant, { bytes, resume });
    if (!this.#isResting) this.#bulkTenant = tenant;
    this.#schedule();
    return now;
  }

  turnFor(tenant: string, bytes: number): Promise<void> {
    return new Promise((resolve) => this.tryMove(tenant, bytes, resolve) && resolve());
  }

  /** Says that a connection was accepted in this turn. */
  hurry(): void {
    this.#isHurried = true;
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    this.#turnBeganAt = performance.now();
    setImmediate(() => this.#endTurn());
  }

  #endTurn(): void {
    const now = performance.now();
    const wasFull = this.#bytesLeft <= 0 && this.#skippedTurns === 0;
    if (wasFull && now - this.#neighbourSeenAt < neighbourMs) {
      this.#isResting = true;
      this.#bytesLeft = bytesPerTurn / 4;
      setTimeout(() => this.#beginTurn(), Math.min(restFactor * (now - this.#turnBeganAt), restMsMax));
    } else {
      this.#beginTurn();
    }
  }

  #beginTurn(): void {
    const skips = this.#isHurried && this.#skippedTurns < skippedTurnsMax;
    this.#isHurried = false;
    this.#isResting = false;
    this.#scheduled = false;
    this.#skippedTurns = skips ? this.#skippedTurns + 1 : 0;
    this.#bytesLeft = skips ? 0 : bytesPerTurn;
    if (skips || !this.#waiting.empty) this.#schedule();
    while (this.#bytesLeft > 0) {
      const next = this.#waiting.shift();
      if (next === undefined) break;
      this.#bytesLeft -= next.bytes;
      if (next.resume() === false) this.#bytesLeft += next.bytes;
    }
  }
}
