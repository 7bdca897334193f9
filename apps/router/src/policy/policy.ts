import { type BudgetSettings, HedgeBudget } from "./budget.ts";
import type { Clock } from "./clock.ts";
import { type DelaySettings, HedgeDelay } from "./delay.ts";
import { Fleet } from "./fleet.ts";
import type { MemberSettings } from "./member.ts";

export interface PolicySettings extends BudgetSettings, DelaySettings, MemberSettings {
  disableHedging: boolean;
  requestMsMax: number;
  probeIntervalMs: number;
  silenceMsMin: number;
}

/**
 * Why a copy was sent. A `hedge` is paid from the budget. A `rescue` is free, since it replaces a copy on a
 * node that has stopped answering. A `failover` follows a copy that has ended.
 */
export type CopyReason = "first" | "hedge" | "rescue" | "failover";

/** What the races and the probes of one router share. */
export class Policy {
  readonly settings: PolicySettings;
  readonly clock: Clock;
  readonly fleet: Fleet;
  readonly budget: HedgeBudget;
  readonly delays = new Map<string, HedgeDelay>();
  readonly copies: Record<CopyReason, number> = { first: 0, hedge: 0, rescue: 0, failover: 0 };

  constructor(settings: PolicySettings, clock: Clock) {
    this.settings = settings;
    this.clock = clock;
    this.fleet = new Fleet(settings);
    this.budget = new HedgeBudget(settings);
  }

  delayFor(kind: string): HedgeDelay {
    let delay = this.delays.get(kind);
    if (delay === undefined) {
      delay = new HedgeDelay(this.settings);
      this.delays.set(kind, delay);
    }
    return delay;
  }
}
