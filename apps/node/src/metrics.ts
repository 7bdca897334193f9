import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { ReplicaEvent } from "#authority/replica/environment";
import type { LogId } from "#journal/journal";
import type { Label } from "#protocol/outcome";

const secondsBuckets = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5];
const prefix = "lakefront_node_";

/** No label holds a board's or a realm's name: their number is unbounded, and they are tenants' own. */
export class Metrics {
  readonly registry = new Registry();
  /** For `node.stats`. */
  readonly totals = { requests: 0, appends: 0, conflicts: 0, checkpoints: 0 };

  readonly #replies = this.counter("replies_total", "Replies, by route, outcome label and error.", [
    "route",
    "outcome",
    "error",
  ]);
  readonly #replySeconds = this.#histogram("reply_seconds", "Time from a request's arrival to its reply.", [
    "route",
  ]);
  readonly #appends = this.counter("appends_total", "Journal appends, by outcome.", ["kind", "outcome"]);
  readonly #records = this.counter("records_total", "Records in accepted appends.", ["kind"]);
  readonly #appendSeconds = this.#histogram(
    "append_seconds",
    "Time that the journal took over an append.",
    [],
  );
  readonly #checkpoints = this.counter("checkpoints_total", "Checkpoints, by result.", ["kind", "result"]);

  constructor() {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
  }

  counter<Name extends string>(name: string, help: string, labelNames: Name[]): Counter<Name> {
    return new Counter({ name: prefix + name, help, labelNames, registers: [this.registry] });
  }

  /** A gauge that is read when scraped: one number, or one for each value of `label`. */
  gauge(name: string, help: string, read: () => number | Record<string, number>, label = "kind"): void {
    const gauge = new Gauge({
      name: prefix + name,
      help,
      labelNames: [label],
      registers: [this.registry],
      collect: () => {
        const value = read();
        if (typeof value === "number") gauge.set(value);
        else for (const [key, each] of Object.entries(value)) gauge.set({ [label]: key }, each);
      },
    });
  }

  /** `route` and `error` must come from fixed sets. */
  replied(route: string, outcome: Label, error: string, ms: number): void {
    this.totals.requests++;
    this.#replies.inc({ route, outcome, error });
    this.#replySeconds.observe({ route }, ms / 1000);
  }

  observe({ kind }: LogId, event: ReplicaEvent): void {
    if (event.kind === "append") {
      this.totals.appends++;
      if (event.outcome === "conflict") this.totals.conflicts++;
      if (event.outcome === "accepted") this.#records.inc({ kind }, event.records);
      this.#appends.inc({ kind, outcome: event.outcome });
      this.#appendSeconds.observe(event.ms / 1000);
    } else if (event.kind === "checkpoint") {
      this.totals.checkpoints++;
      this.#checkpoints.inc({ kind, result: "written" });
    } else if (event.kind === "compactionFailed") {
      this.#checkpoints.inc({ kind, result: "failed" });
    }
  }

  #histogram<Name extends string>(name: string, help: string, labelNames: Name[]): Histogram<Name> {
    return new Histogram({
      name: prefix + name,
      help,
      labelNames,
      buckets: secondsBuckets,
      registers: [this.registry],
    });
  }
}
