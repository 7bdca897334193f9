import { LRUCache } from "lru-cache";
import {
  copiesMax,
  type Debt,
  Demotion,
  Fleet,
  type FleetSettings,
  LatencyWindow,
  type Member,
  nodeStates,
} from "./fleet.ts";
import { logKey, type Placement } from "./plan.ts";

export type Cancel = () => void;

/** All that the policy knows of time. A simulation supplies its own. */
export interface Clock {
  /** Milliseconds that never run backwards. */
  now(): number;
  after(ms: number, action: () => void): Cancel;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, action) {
    const timer = setTimeout(action, ms);
    return () => clearTimeout(timer);
  },
};

export interface PolicySettings extends FleetSettings {
  disableHedging: boolean;
  hedgeDelayMsMin: number;
  hedgeDelayMsMax: number;
  hedgePercent: number;
  hedgeBurst: number;
  requestMsMax: number;
  probeIntervalMs: number;
  silenceMsMin: number;
  warmIntervalMs: number;
  warmsPerSecondMax: number;
}

/**
 * Why a copy was sent. A `hedge` is paid from its budget. A `rescue` is free, since it replaces a copy on a
 * node that has stopped answering. A `failover` follows a copy that has ended, and has a budget of its own.
 */
export type CopyReason = "first" | "hedge" | "rescue" | "failover";

/** A failover that gets the request settled is refunded, so these bound only those that are in vain. */
const failoverPercent = 10;
const failoverBurst = 200;
/** A kilobyte or two each. One that falls out is judged as a new one. */
const trackedLogsMax = 10_000;
/** Outlasts a client's retries, each of which would stall further nodes. */
const confinementMs = 60_000;
/** A log that is touched once or twice is not worth a second node's memory. */
const requestsPerWarmMin = 4;
/** Reads leave a standby nothing to replay, so they warm it this many times less often, in case it has lost the log. */
const readOnlyWarmFactor = 10;

type NodesByLog = LRUCache<string, { nodes: Member[]; until: number }>;

/** What the races and the probes of one router share. */
export class Policy {
  readonly settings: PolicySettings;
  readonly clock: Clock;
  readonly fleet: Fleet;
  readonly hedges: Budget;
  readonly failovers = new Budget(failoverPercent, failoverBurst);
  /** By kind of request, over all tenants. These serve a tenant that has none of its own yet. */
  readonly delays = new Map<string, HedgeDelay>();
  readonly copies: Record<CopyReason, number> = { first: 0, hedge: 0, rescue: 0, failover: 0 };
  /** Requests that a budget denied a copy. */
  readonly withheld = { hedge: 0, failover: 0 };
  readonly #tenants = new LRUCache<string, Tenant>({ max: trackedLogsMax });
  readonly #unanswered: NodesByLog = new LRUCache({ max: trackedLogsMax });
  readonly #confined: NodesByLog = new LRUCache({ max: trackedLogsMax });
  #nextWarmAt = Number.NEGATIVE_INFINITY;

  constructor(settings: PolicySettings, clock: Clock) {
    this.settings = settings;
    this.clock = clock;
    this.fleet = new Fleet(settings);
    this.hedges = new Budget(settings.hedgePercent, settings.hedgeBurst);
  }

  delayFor(kind: string): HedgeDelay {
    let delay = this.delays.get(kind);
    if (delay === undefined) {
      delay = new HedgeDelay(this.settings);
      this.delays.set(kind, delay);
    }
    return delay;
  }

  tenant(name: string): Tenant {
    let tenant = this.#tenants.get(name);
    if (tenant === undefined) {
      tenant = new Tenant(name, this.settings);
      this.#tenants.set(name, tenant);
    }
    return tenant;
  }

  /** Of the log's nodes, the untried one in the best state, and among equals the one that ranks highest. */
  next(placement: Placement, tried: readonly Member[], tenant?: Tenant): Member | undefined {
    if (tried.length >= copiesMax) return undefined;
    const now = this.clock.now();
    let best: Member | undefined;
    let bestPlace = Number.POSITIVE_INFINITY;
    for (const member of this.#confinedTo(placement) ?? this.fleet.nodesOf(placement)) {
      if (tried.includes(member)) continue;
      const place = nodeStates.indexOf(member.fit && tenant?.avoids(member, now) ? "demoted" : member.state);
      if (place < bestPlace) [best, bestPlace] = [member, place];
    }
    return best;
  }

  /**
   * Counts a request that a node has accepted as this log's. Returns the nodes that should catch up now: the one that a
   * hedge would go to, and a demoted one that will have the log back. However busy the log, they then have only a short
   * tail to replay.
   */
  standbysToWarm(placement: Placement, isRead: boolean): Member[] {
    const { warmIntervalMs, warmsPerSecondMax } = this.settings;
    if (placement.log === "" || warmsPerSecondMax === 0) return [];
    const tenant = this.tenant(logKey(placement));
    const { missed } = tenant;
    missed.hasWrite ||= !isRead;
    if (++missed.requests < requestsPerWarmMin) return [];
    const now = this.clock.now();
    const intervalMs = missed.hasWrite ? warmIntervalMs : readOnlyWarmFactor * warmIntervalMs;
    if (now < missed.since + intervalMs || now < this.#nextWarmAt) return [];
    Object.assign(missed, { requests: 0, hasWrite: false, since: now });
    const first = this.next(placement, [], tenant);
    const standby = first && this.next(placement, [first], tenant);
    const [top] = this.#confinedTo(placement) ?? this.fleet.nodesOf(placement);
    // A node with only the native surface has no route beyond its spec.
    const members = [...new Set([standby, top])].filter(
      (member): member is Member => member !== first && !!member?.fit && member.serves("boards"),
    );
    this.#nextWarmAt = now + (1000 * Math.max(members.length, 1)) / warmsPerSecondMax;
    return members;
  }

  /** Notes the nodes that still had a copy when a request of the log ended with no answer. */
  leftUnanswered(placement: Placement, members: readonly Member[]): void {
    if (this.fleet.members.length <= copiesMax || members.length === 0) return;
    const nodes = new Set([...members, ...this.#recall(this.#unanswered, placement)]);
    this.#remember(this.#unanswered, placement, nodes);
  }

  /**
   * If two nodes have gone silent over a log's requests, those may be what stalls them, and the retries would move
   * on to the next fit nodes until none was left. So for a while the log keeps to these and one more.
   */
  confineIfStalling(placement: Placement, tried: readonly Member[]): void {
    if (this.fleet.members.length <= copiesMax) return;
    const asked = [...tried, ...this.#recall(this.#unanswered, placement)];
    const silent = new Set(asked.filter((member) => member.state === "silent"));
    if (silent.size < 2 || this.#confinedTo(placement)) return;
    this.#remember(
      this.#confined,
      placement,
      new Set([...silent, ...asked, ...this.fleet.nodesOf(placement)]),
    );
  }

  /** A confinement ends early once all of its nodes are gone. */
  #confinedTo(placement: Placement): Member[] | undefined {
    const nodes = this.#recall(this.#confined, placement).filter(
      (member) => member.eligible && member.state !== "down" && this.fleet.members.includes(member),
    );
    return nodes.length > 0 ? nodes : undefined;
  }

  #remember(memory: NodesByLog, placement: Placement, nodes: Set<Member>): void {
    const until = this.clock.now() + confinementMs;
    memory.set(logKey(placement), { nodes: [...nodes].slice(0, copiesMax), until });
  }

  #recall(memory: NodesByLog, placement: Placement): Member[] {
    const known = memory.get(logKey(placement));
    return known && this.clock.now() < known.until ? known.nodes : [];
  }
}

/** The one tenant of all requests whose credential no node has accepted yet. No log has this name. */
export const unverified = "?";

/** Fewer than a kind of request keeps over all tenants, since there are thousands of these. */
const latencySamplesMax = 64;

/**
 * What the router has learnt from the requests of one board or realm. It steers only that tenant's requests, so a
 * tenant that is slow by its own doing changes nothing for the others. Unverified callers are strangers to each
 * other, so they share their debts and nothing else.
 */
export class Tenant {
  readonly name: string;
  readonly hedgeDebt: Debt = { amount: 0 };
  readonly failoverDebt: Debt = { amount: 0 };
  /** What its standby node has missed since it was last warmed. */
  readonly missed = { requests: 0, hasWrite: false, since: Number.NEGATIVE_INFINITY };
  readonly #settings: PolicySettings;
  readonly #delays = new Map<string, HedgeDelay>();
  readonly #demotions = new WeakMap<Member, Demotion>();

  constructor(name: string, settings: PolicySettings) {
    this.name = name;
    this.#settings = settings;
  }

  /** Nothing until it has sent enough requests of the kind. */
  delayFor(kind: string): HedgeDelay | undefined {
    const delay = this.#delays.get(kind);
    return delay?.measured ? delay : undefined;
  }

  recordLatency(kind: string, ms: number, now: number): void {
    if (this.name === unverified) return;
    let delay = this.#delays.get(kind);
    if (delay === undefined) {
      delay = new HedgeDelay(this.#settings, latencySamplesMax);
      this.#delays.set(kind, delay);
    }
    delay.record(ms, now);
  }

  /** Whether the node is demoted for this tenant alone. */
  avoids(member: Member, now: number): boolean {
    const demotion = this.#demotions.get(member);
    demotion?.expire(now);
    return demotion?.active ?? false;
  }

  keptUp(member: Member): void {
    member.demotion.keptUp();
    this.#demotions.get(member)?.keptUp();
  }

  lostRace(member: Member, sentAt: number, now: number): void {
    member.demotion.lostRace(this.name, sentAt, now);
    if (this.name === unverified || member.demotion.active) return;
    const demotion = this.#demotions.get(member) ?? new Demotion(this.#settings, 1);
    this.#demotions.set(member, demotion);
    demotion.lostRace(this.name, sentAt, now);
  }

  overdue(member: Member, hedgeDelayMs: number, now: number): void {
    member.demotion.overdue(member.heardAt, hedgeDelayMs, now);
    this.#demotions.get(member)?.overdue(member.heardAt, hedgeDelayMs, now);
  }
}

/** Amounts are kept in hundredths of a copy, so that they stay exact. */
const copyCost = 100;

/**
 * Caps the load that further copies add: a percentage of the requests, plus a burst. A tenant may owe no more than
 * it leaves in the budget, so one alone gets half of the burst, and after that only what it earns.
 */
class Budget {
  readonly #earning: number;
  readonly #balanceMax: number;
  #balance: number;

  constructor(percent: number, burst: number) {
    this.#earning = percent;
    this.#balance = burst * copyCost;
    this.#balanceMax = Math.max(this.#balance, copyCost);
  }

  get copiesLeft(): number {
    return Math.floor(this.#balance / copyCost);
  }

  earn(debt: Debt): void {
    this.#add(debt, this.#earning);
  }

  refund(debt: Debt, copies: number): void {
    this.#add(debt, copies * copyCost);
  }

  trySpend(debt: Debt): boolean {
    if (debt.amount + copyCost > this.#balance) return false;
    this.#balance -= copyCost;
    debt.amount += copyCost;
    return true;
  }

  #add(debt: Debt, amount: number): void {
    this.#balance = Math.min(this.#balance + amount, this.#balanceMax);
    debt.amount = Math.max(debt.amount - amount, 0);
  }
}

/** Used until there are `samplesMin` samples. The first requests of a kind meet cold caches. */
const initialDelayMs = 100;
const samplesMin = 8;
/** Longer than a demotion takes, so that a frozen node is demoted before it can stretch the delay. */
const refreshMs = 250;
/** Requests that usually take this long are slow by their own work, which a hedge would only double. */
const costlyMsMin = 1000;

/** How long one kind of request waits before it is hedged: twice its recent 95th percentile. */
class HedgeDelay {
  readonly latency: LatencyWindow;
  readonly #settings: PolicySettings;
  #ms: number;
  #costly = false;
  #refreshedAt = Number.NEGATIVE_INFINITY;

  constructor(settings: PolicySettings, samplesMax?: number) {
    this.latency = new LatencyWindow(samplesMax);
    this.#settings = settings;
    this.#ms = this.#clamp(initialDelayMs);
  }

  get ms(): number {
    return this.#ms;
  }

  get measured(): boolean {
    return this.latency.size >= samplesMin;
  }

  get costly(): boolean {
    return this.#costly;
  }

  /** Takes the latency that the caller saw, hedge delay included, so that frequent hedging raises the delay. */
  record(latencyMs: number, now: number): void {
    this.latency.record(latencyMs);
    if (!this.measured || now - this.#refreshedAt < refreshMs) return;
    this.#refreshedAt = now;
    this.#ms = this.#clamp(2 * (this.latency.quantile(0.95) ?? 0));
    this.#costly = (this.latency.quantile(0.5) ?? 0) >= costlyMsMin;
  }

  #clamp(ms: number): number {
    return Math.min(Math.max(Math.ceil(ms), this.#settings.hedgeDelayMsMin), this.#settings.hedgeDelayMsMax);
  }
}
