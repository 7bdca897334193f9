import { Demotion, type DemotionSettings } from "./demotion.ts";
import { LatencyWindow } from "./latency.ts";
import type { Surface } from "./placement.ts";
import { hashName } from "./ranking.ts";

/** From the most to the least fit for a request. The last two are sent none. */
export const standings = ["healthy", "demoted", "unready", "down", "silent", "draining", "barred"] as const;
export type Standing = (typeof standings)[number];

/** What a node's `/health` said. */
export interface Health {
  id: string | undefined;
  surfaces: readonly Surface[];
  ready: boolean;
  draining: boolean;
  authOff: boolean;
}

export interface MemberSettings extends DemotionSettings {
  /** Set on a public address: a node gets requests only while it is known to demand credentials. */
  requireAuth: boolean;
}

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
  #hedgesSinceHeard = 0;

  constructor(address: string, settings: MemberSettings) {
    this.address = address;
    this.hash = hashName(address);
    this.demotion = new Demotion(settings);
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

  get standing(): Standing {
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
    const standing = this.standing;
    return standing === "healthy" || standing === "demoted";
  }

  /** A node that is down is still worth a try, as it may be back before the next probe says so. */
  get eligible(): boolean {
    const standing = this.standing;
    if (standing === "down") return !this.#requireAuth;
    return standing !== "barred" && !this.#draining;
  }

  serves(surface: Surface): boolean {
    return this.#health?.surfaces.includes(surface) ?? true;
  }

  heard(now: number): void {
    this.#heardAt = now;
    this.#hedgesSinceHeard = 0;
    this.#silent = false;
  }

  reported(health: Health, now: number): void {
    this.heard(now);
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

  costHedge(): void {
    this.#hedgesSinceHeard++;
  }

  /** Returns the number of hedges that its silence has cost since the last call. */
  fellSilent(now: number): number {
    const hedges = this.#hedgesSinceHeard;
    this.#hedgesSinceHeard = 0;
    this.#silent = true;
    this.demotion.begin(now);
    return hedges;
  }
}
