import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { procedureVerbs } from "#protocol/board/verbs";
import type { TrafficCounts } from "#protocol/router-status";
import type { Admission } from "./clients/admission.ts";
import { nodeStates } from "./policy/fleet.ts";
import type { Policy } from "./policy/policy.ts";

type Sample = [labels: Record<string, string>, value: number];

const prefix = "lakefront_router_";
const secondsBuckets = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];
const writeKinds = [
  ...Object.entries(procedureVerbs).flatMap(([procedure, verb]) => (verb === "read" ? [] : [procedure])),
  "v1.command",
];

/** For `/status`. Four buckets to a doubling put a quantile within 19 %. These span 0.25 ms to a minute. */
const boundsMs = Array.from({ length: 73 }, (_, index) => Number((0.25 * 2 ** (index / 4)).toPrecision(4)));

/** `abandoned` means that the client left before there was an answer. */
export type RequestOutcome = keyof TrafficCounts["outcomes"];

export interface Metrics {
  registry: Registry;
  requests: Counter;
  durations: Histogram;
  /** Counts that only rise, so that any reader of `/status` can take the difference between two readings. */
  traffic: TrafficCounts;
  streamEvents: { moved: number; stalled: number; cut: number };
  /** Set once the router listens. */
  sockets?: { size: number };
}

/** Labels come from fixed sets and from the list of nodes, never from a request. */
export function createMetrics(policy: Policy, admission: Admission): Metrics {
  const registry = new Registry();
  const registers = [registry];
  const streamEvents = { moved: 0, stalled: 0, cut: 0 };
  const traffic = {
    outcomes: { settled: 0, refused: 0, uncertain: 0, abandoned: 0 },
    latency: { boundsMs, counts: boundsMs.map(() => 0) },
  };
  const requests = new Counter({
    name: `${prefix}requests_total`,
    help: "Requests, by what the router could say of them.",
    labelNames: ["kind", "outcome"],
    registers,
  });
  const durations = new Histogram({
    name: `${prefix}request_duration_seconds`,
    help: "Time to the answer, or to the start of a stream.",
    labelNames: ["kind"],
    buckets: secondsBuckets,
    registers,
  });
  // Prometheus sees no increase in a series that first appears at 1, so an alert would miss the first doubt.
  for (const kind of writeKinds) requests.inc({ kind, outcome: "uncertain" }, 0);

  /** Read at each scrape, so these cost a request nothing and forget a node that was removed. */
  const scraped = (name: string, help: string, labelNames: string[], read: () => Sample[]): void => {
    const Metric = name.endsWith("_total") ? Counter : Gauge;
    const collect = (): void => {
      metric.reset();
      for (const [labels, value] of read()) metric.inc(labels, value);
    };
    const metric = new Metric({ name: prefix + name, help, labelNames, registers, collect });
  };
  const { fleet } = policy;

  scraped("copies_total", "Copies of requests sent to nodes.", ["reason"], () => by("reason", policy.copies));
  scraped("hedge_budget", "Hedges that could be sent now.", [], () => [[{}, policy.hedges.copiesLeft]]);
  scraped("copies_withheld_total", "Requests that got no further copy, for want of budget.", ["reason"], () =>
    by("reason", policy.withheld),
  );
  scraped("hedge_delay_seconds", "The current wait before a hedge.", ["kind"], () =>
    [...policy.delays].map(([kind, delay]) => [{ kind }, delay.ms / 1000]),
  );
  scraped("node_standing", "1 for the standing that a node has.", ["node", "standing"], () =>
    fleet.members.flatMap((member) =>
      nodeStates.map(
        (state): Sample => [{ node: member.id, standing: state }, Number(state === member.state)],
      ),
    ),
  );
  scraped("node_served_total", "Settled replies that were passed on.", ["node"], () =>
    fleet.members.map(({ id, counts }) => [{ node: id }, counts.served]),
  );
  scraped("node_races_lost_total", "Copies that a later copy overtook.", ["node"], () =>
    fleet.members.map(({ id, counts }) => [{ node: id }, counts.racesLost]),
  );
  scraped("admitted", "Slots or bytes in use.", ["resource"], () =>
    Object.entries(admission.shares).map(([resource, share]) => [{ resource }, share.used]),
  );
  scraped("admission_refusals_total", "Requests refused for want of room.", ["resource"], () =>
    by("resource", admission.refusals),
  );
  scraped("stream_events_total", "Watches moved, stalled readers dropped and exports cut.", ["event"], () =>
    by("event", streamEvents),
  );
  scraped("sockets", "Clients' open WebSockets.", [], () => [[{}, metrics.sockets?.size ?? 0]]);
  const metrics: Metrics = { registry, requests, durations, traffic, streamEvents };
  return metrics;
}

function by(label: string, counts: Record<string, number>): Sample[] {
  return Object.entries(counts).map(([name, count]) => [{ [label]: name }, count]);
}
