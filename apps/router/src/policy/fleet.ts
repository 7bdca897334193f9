import type { NodeVitals } from "#protocol/router-status";
import type { Placement, Surface } from "./plan.ts";

/** From the most to the least fit for a request. The last two are sent none. */
export const nodeStates = ["healthy", "demoted", "unready", "down", "silent", "draining", "barred"] as const;
export type NodeState = (typeof nodeStates)[number];

/** What a node's `/health` said. */
export interface Health {
  vitals?: NodeVitals | undefined;
  id: string | undefined;
  surfaces: readonly Surface[];
  ready: boolean;
  draining: boolean;
  authOff: boolean;
  /** Those that its CORS allows. */
  origins?: readonly string[] | undefined;
  /** The causes that need an operator. */
  conditions: readonly string[];
}

export interface FleetSettings {
  lostRacesMax: number;
  demotionMs: number;
  /** Set on a public address: a node gets requests only while it is known to demand credentials. */
  requireAuth: boolean;
}

/** How many nodes a log lives on, and so how often one request can be sent. */
export const copiesMax = 3;

/** The nodes behind a router, and which of them a log lives on. */
export class Fleet {
  readonly #settings: FleetSettings;
  #members: readonly Member[] = [];

  constructor(settings: FleetSettings) {
    this.#settings = settings;
  }

  get members(): readonly Member[] {
    return this.#members;
  }

  /** Nodes that stay keep what is known of them. */
  setAddresses(addresses: readonly string[]): void {
    const known = new Map(this.#members.map((member) => [member.address, member]));
    this.#members = [...new Set(addresses)].map(
      (address) => known.get(address) ?? new Member(address, this.#settings),
    );
  }

  serves(surface: Surface): boolean {
    return this.#members.some((member) => member.serves(surface));
  }

  /** The log's first three fit nodes, by rank. If fewer are fit, those that are least unfit make up the number. */
  nodesOf({ surface, log }: Placement): Member[] {
    const logHash = hashName(log);
    const merit = (member: Member): number =>
      score(logHash, member.hash) - (member.fit ? 0 : nodeStates.indexOf(member.state)) * 2 ** 32;
    const nodes: Member[] = [];
    for (const member of this.#members) {
      if (!member.eligible || !member.serves(surface)) continue;
      const own = merit(member);
      const place = nodes.findLastIndex((other) => merit(other) >= own) + 1;
      nodes.splice(place, 0, member);
      if (nodes.length > copiesMax) nodes.pop();
    }
    return nodes;
  }
}

/** FNV-1a. Routers of different releases must agree on placement, so neither function here may change. */
export function hashName(name: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < name.length; index++) {
    hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
  }
  return hash;
}

/**
 * A node's rendezvous score for a log: the highest serves it, and a node that leaves moves only its own logs.
 * MurmurHash3's finaliser spreads names that differ in one character.
 */
export function score(logHash: number, nodeHash: number): number {
  let mixed = logHash ^ nodeHash;
  mixed = Math.imul(mixed ^ (mixed >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (mixed ^ (mixed >>> 16)) >>> 0;
}

/** What one tenant has spent of a `Budget` beyond what its own requests have earned. */
export interface Debt {
  amount: number;
}

/** It takes this many tenants' lost races to demote a node for all of them. */
const demotingTenantsMin = 3;

/** What the router believes about one node. */
export class Member {
  readonly address: string;
  readonly hash: number;
  readonly demotion: Demotion;
  readonly latency = new LatencyWindow();
  readonly counts = { served: 0, racesLost: 0 };
  readonly #requireAuth: boolean;
  #health: Health | undefined;
  #reachable = false;
  #silent = false;
  #draining = false;
  #heardAt = Number.NEGATIVE_INFINITY;
  #hedgesSinceHeard: Debt[] = [];
  #probesAnswered = 0;

  constructor(address: string, settings: FleetSettings) {
    this.address = address;
    this.hash = hashName(address);
    this.demotion = new Demotion(settings, demotingTenantsMin);
    this.#requireAuth = settings.requireAuth;
  }

  get health(): Health | undefined {
    return this.#health;
  }

  get id(): string {
    return this.#health?.id ?? this.address;
  }

  get heardAt(): number {
    return this.#heardAt;
  }

  get probesAnswered(): number {
    return this.#probesAnswered;
  }

  get state(): NodeState {
    if (this.#requireAuth && this.#health?.authOff) return "barred";
    if (!this.#reachable) return "down";
    if (this.#silent) return "silent";
    if (this.#draining) return "draining";
    if (!this.#health?.ready) return "unready";
    return this.demotion.active ? "demoted" : "healthy";
  }

  get responsive(): boolean {
    return this.#reachable && !this.#silent;
  }

  /** Whether it can be expected to serve a request now. */
  get fit(): boolean {
    const state = this.state;
    return state === "healthy" || state === "demoted";
  }

  /** A node that is down is still worth a try, as it may be back before the next probe says so. */
  get eligible(): boolean {
    const state = this.state;
    if (state === "down") return !this.#requireAuth;
    return state !== "barred" && !this.#draining;
  }

  serves(surface: Surface): boolean {
    return this.#health?.surfaces.includes(surface) ?? true;
  }

  heard(now: number): void {
    this.#heardAt = now;
    this.#hedgesSinceHeard.length = 0;
    if (this.#silent) this.demotion.holdFrom(now);
    this.#silent = false;
  }

  reported(health: Health, now: number): void {
    this.heard(now);
    this.#probesAnswered++;
    this.#health = health;
    this.#reachable = true;
    this.#draining = health.draining;
  }

  beganDraining(): void {
    this.#draining = true;
  }

  provedUnreachable(): void {
    this.#reachable = false;
  }

  costHedge(payer: Debt): void {
    this.#hedgesSinceHeard.push(payer);
  }

  /** Returns who paid for each hedge that its silence has cost since the last call. */
  fellSilent(now: number): Debt[] {
    const hedges = this.#hedgesSinceHeard;
    this.#hedgesSinceHeard = [];
    this.#silent = true;
    this.demotion.begin(now);
    return hedges;
  }
}

/** A node that loses for less long than this has only paused, for its collector or for the scheduler. */
const losingMsMin = 50;
const promptProbesNeeded = 3;
const holdFactorMax = 8;
/** A node that lasts this long after its return starts again from the shortest demotion. */
const forgivenAfterMs = 30_000;

/**
 * Decides when one node is too slow to be a first choice, and when it may be again. Lost races may be a tenant's own
 * doing, so they count only if `tenantsMin` tenants have lost one, or if the node's probes are slow too.
 */
export class Demotion {
  readonly #settings: FleetSettings;
  readonly #tenantsMin: number;
  readonly #losers = new Set<string>();
  #probesAreSlow = false;
  #active = false;
  #losses = 0;
  /** One pause loses every race in flight, so a new round starts only with a race begun after the last. */
  #rounds = 0;
  #losingSince = 0;
  #lastRoundAt = Number.NEGATIVE_INFINITY;
  #holdFactor = 1;
  #heldUntil = Number.NEGATIVE_INFINITY;
  #promptProbes = 0;

  constructor(settings: FleetSettings, tenantsMin: number) {
    this.#settings = settings;
    this.#tenantsMin = tenantsMin;
  }

  get active(): boolean {
    return this.#active;
  }

  keptUp(): void {
    if (this.#losses === 0) return;
    this.#losers.clear();
    this.#losses = 0;
    this.#rounds = 0;
  }

  lostRace(tenant: string, sentAt: number, now: number): void {
    if (this.#active) return;
    if (this.#losers.size < this.#tenantsMin) this.#losers.add(tenant);
    if (this.#losses++ === 0) this.#losingSince = sentAt;
    if (sentAt < this.#lastRoundAt) return;
    this.#rounds++;
    this.#lastRoundAt = now;
    if (this.#rounds >= this.#settings.lostRacesMax && now - this.#losingSince >= losingMsMin)
      this.#beginIfConfirmed(now);
  }

  /**
   * Takes note of a copy that is overdue and cannot be hedged. With no budget, no more rounds can be lost, so a
   * node that is losing already is demoted once it has been mute for as long as they would have taken.
   */
  overdue(heardAt: number, hedgeDelayMs: number, now: number): void {
    const { lostRacesMax } = this.#settings;
    const muteMs = now - Math.max(heardAt, this.#losingSince);
    if (this.#losses >= lostRacesMax && muteMs >= Math.max(losingMsMin, lostRacesMax * hedgeDelayMs))
      this.#beginIfConfirmed(now);
  }

  begin(now: number): void {
    this.#promptProbes = 0;
    if (this.#active) return;
    const relapsed = now - this.#heldUntil < forgivenAfterMs;
    this.#holdFactor = relapsed ? Math.min(2 * this.#holdFactor, holdFactorMax) : 1;
    this.#heldUntil = now + this.#holdFactor * this.#settings.demotionMs;
    this.keptUp();
    this.#active = true;
  }

  /** A node that has been silent is behind on its logs, and needs this time to be warmed. */
  holdFrom(now: number): void {
    this.#heldUntil = Math.max(this.#heldUntil, now + this.#settings.demotionMs);
  }

  probed(prompt: boolean, now: number): void {
    this.#probesAreSlow = !prompt;
    this.#promptProbes = prompt ? this.#promptProbes + 1 : 0;
    if (this.#promptProbes >= promptProbesNeeded) this.expire(now);
  }

  expire(now: number): void {
    if (now >= this.#heldUntil) this.#active = false;
  }

  #beginIfConfirmed(now: number): void {
    if (this.#probesAreSlow || this.#losers.size >= this.#tenantsMin) this.begin(now);
  }
}

/** Enough for a steady 95th percentile, and few enough to follow a change within a second under load. */
const defaultSamplesMax = 256;

/** The most recent latencies of something, in milliseconds. */
export class LatencyWindow {
  readonly #samples: Float64Array;
  #recorded = 0;

  constructor(samplesMax = defaultSamplesMax) {
    this.#samples = new Float64Array(samplesMax);
  }

  get size(): number {
    return Math.min(this.#recorded, this.#samples.length);
  }

  record(ms: number): void {
    this.#samples[this.#recorded++ % this.#samples.length] = ms;
  }

  /** Sorts the window, so keep it off the path of each request. */
  quantile(fraction: number): number | undefined {
    return this.#samples.slice(0, this.size).sort()[Math.floor(fraction * (this.size - 1))];
  }
}
