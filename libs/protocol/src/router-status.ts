import { z } from "zod";

const count = z.int().nonnegative();

const latency = z
  .object({ p50Ms: z.number().nullable(), p99Ms: z.number().nullable() })
  .describe("Over the latest 256 requests. Null before the first.");

const trafficCounts = z.object({
  outcomes: z.object({ settled: count, refused: count, uncertain: count, abandoned: count }),
  latency: z
    .object({ boundsMs: z.array(z.number()), counts: z.array(count) })
    .describe(
      "How many requests took up to each bound and past the one before. Waits and refusals are left out.",
    ),
});
export type TrafficCounts = z.output<typeof trafficCounts>;

/** What a node says of its stores with each health check. Like its metrics, it names no board or realm. */
export const nodeVitals = z.object({
  journalMs: z.number().describe("The time that the latest check of the journal took."),
  stoppedLogs: count.describe("Cached boards and realms that are quarantined or corrupt."),
  archive: z
    .object({ lagMs: z.number(), lagMsMax: z.number() })
    .optional()
    .describe("How far the objects trail the journal. Absent if they lie in the journal's own store."),
});
export type NodeVitals = z.output<typeof nodeVitals>;

/** The body of the router's `GET /status`. It needs no token, so it names no board or realm. */
export const routerStatus = z.object({
  version: z.literal(1),
  time: count,
  startedAt: count.describe("Every count runs from this time."),
  nodes: z.array(
    z.object({
      id: z.string(),
      address: z.string(),
      standing: z.enum(["healthy", "demoted", "unready", "down", "silent", "draining", "barred"]),
      surfaces: z.array(z.enum(["boards", "native"])).readonly(),
      served: count,
      racesLost: count,
      latency,
      conditions: z.array(z.string()).readonly().optional(),
      vitals: nodeVitals.optional(),
    }),
  ),
  requests: trafficCounts,
  hedging: z.object({ enabled: z.boolean(), hedgesLeft: z.number() }),
  copies: z.object({ first: count, hedge: count, rescue: count, failover: count }),
  kinds: z.array(z.object({ kind: z.string(), hedgeDelayMs: z.number(), latency })),
});
export type RouterStatus = z.output<typeof routerStatus>;
export type Latency = z.output<typeof latency>;
