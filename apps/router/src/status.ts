import type { LatencyWindow } from "./policy/latency.ts";
import type { Standing } from "./policy/member.ts";
import type { Surface } from "./policy/placement.ts";
import type { CopyReason } from "./policy/policy.ts";
import type { Services } from "./services.ts";

/** Over the latest requests. Null before the first. */
interface Latency {
  p50Ms: number | null;
  p99Ms: number | null;
}

/** The body of `GET /status`. It needs no token, so it names no board or realm. Counts are since the start. */
export interface RouterStatus {
  version: 1;
  time: number;
  nodes: {
    id: string;
    address: string;
    standing: Standing;
    surfaces: readonly Surface[];
    served: number;
    racesLost: number;
    latency: Latency;
  }[];
  hedging: { enabled: boolean; hedgesLeft: number };
  copies: Record<CopyReason, number>;
  kinds: { kind: string; hedgeDelayMs: number; latency: Latency }[];
}

export function statusOf({ policy, settings }: Services): RouterStatus {
  return {
    version: 1,
    time: Date.now(),
    nodes: policy.fleet.members.map((member) => ({
      id: member.id,
      address: member.address,
      standing: member.standing,
      surfaces: member.health?.surfaces ?? [],
      ...member.counts,
      latency: summarise(member.latency),
    })),
    hedging: { enabled: !settings.disableHedging, hedgesLeft: policy.budget.hedgesLeft },
    copies: policy.copies,
    kinds: [...policy.delays].map(([kind, delay]) => ({
      kind,
      hedgeDelayMs: delay.ms,
      latency: summarise(delay.latency),
    })),
  };
}

function summarise(window: LatencyWindow): Latency {
  return { p50Ms: window.quantile(0.5) ?? null, p99Ms: window.quantile(0.99) ?? null };
}
