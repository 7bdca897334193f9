import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { ReplicaEvent } from "#authority/replica/environment";
import type { LogId } from "#journal/journal";
import type { Label } from "#protocol/outcome";
import { type WriteTally, writeOutcomes } from "./write-tally.ts";

type Reading = () => number | Record<string, number>;

const secondsBuckets = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5];
const prefix = "lakefront_node_";

/** No label holds a board's or a realm's name: their number is unbounded, and they are tenants' own. */
export class Metrics {
  readonly registry = new Registry();
  /** For `node.stats`. */
  readonly totals = { requests: 0, appends: 0, conflicts: 0, checkpoints: 0 };

  readonly journalCheckSeconds = this.#histogram(
    "journal_check_seconds",
    "Time that the journal took over the check that is made each second.",
    [],
  );
  readonly stalledReaders = this.counter("stalled_readers_total", "Streams cut for want of a reader.", []);

  readonly #writes = this.counter("writes_total", "Copies of writes, by outcome.", ["kind", "outcome"]);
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
    // Prometheus sees no increase in a series that first appears at 1, so an alert would miss the first event.
    for (const kind of ["board", "realm"]) {
      for (const outcome of writeOutcomes) this.#writes.inc({ kind, outcome }, 0);
      for (const outcome of ["accepted", "conflict", "uncertain"]) this.#appends.inc({ kind, outcome }, 0);
      for (const result of ["written", "failed"]) this.#checkpoints.inc({ kind, result }, 0);
    }
  }

  counter<Name extends string>(name: string, help: string, labelNames: Name[]): Counter<Name> {
    return new Counter({ name: prefix + name, help, labelNames, registers: [this.registry] });
  }

  /** A gauge that is read when scraped: one number, or one for each value of `label`. */
  gauge(name: string, help: string, read: Reading, label = "kind"): void {
    this.#scraped(Gauge, name, help, read, label);
  }

  /** Likewise, for a count that only rises and is kept elsewhere. */
  total(name: string, help: string, read: Reading, label = "kind"): void {
    this.#scraped(Counter, name, help, read, label);
  }

  wrote(kind: LogId["kind"], counts: WriteTally): void {
    for (const [outcome, count] of Object.entries(counts)) this.#writes.inc({ kind, outcome }, count);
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

  #scraped(
    Metric: typeof Gauge | typeof Counter,
    name: string,
    help: string,
    read: Reading,
    label: string,
  ): void {
    const collect = (): void => {
      const value = read();
      metric.reset();
      if (typeof value === "number") metric.inc({}, value);
      else for (const [key, each] of Object.entries(value)) metric.inc({ [label]: key }, each);
    };
    const metric = new Metric({
      name: prefix + name,
      help,
      labelNames: [label],
      registers: [this.registry],
      collect,
    });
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
