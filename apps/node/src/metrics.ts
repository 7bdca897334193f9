import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { ReplicaCache } from "#authority/replica/cache";
import type { Environment } from "#authority/replica/environment";
import { isProcedure, procedureVerbs } from "#protocol/board/verbs";
import { conditions as knownConditions } from "#protocol/conditions";
import type { SqlEngine } from "#sql/engine";
import type { InFlight, Slots } from "./admission.ts";
import { type Answer, type WriteCounts, writeOutcomes } from "./answer.ts";
import type { Conditions } from "./conditions.ts";
import type { RealmAdmission } from "./realms/admission.ts";
import type { Realms } from "./realms/realms.ts";
import type { NodeSettings } from "./settings.ts";

type Reading = () => number | Record<string, number>;

const secondsBuckets = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5];
const prefix = "lakefront_node_";

/**
 * Every metric of a node. One that counts events is a field. One that is read when scraped is a line in an `expose`
 * method. Each also needs a row in docs/observability.md.
 *
 * No label holds a board's or a realm's name: their number is unbounded, and they are tenants' own.
 */
export class Metrics {
  isJournalUp = true;
  archiveLagMs = (): number => 0;
  readonly registry = new Registry();
  /** For `node.stats`. */
  readonly totals = { requests: 0, appends: 0, conflicts: 0, checkpoints: 0 };

  readonly journalCheckSeconds = this.#histogram(
    "journal_check_seconds",
    "Time that the journal took over the check that is made each second.",
    [],
  );
  readonly stalledReaders = this.#counter("stalled_readers_total", "Streams cut for want of a reader.", []);

  readonly #writes = this.#counter("writes_total", "Copies of writes, by outcome.", ["kind", "outcome"]);
  readonly #replies = this.#counter("replies_total", "Replies, by route, outcome label and error.", [
    "route",
    "outcome",
    "error",
  ]);
  readonly #replySeconds = this.#histogram("reply_seconds", "Time from a request's arrival to its reply.", [
    "route",
  ]);
  readonly #appends = this.#counter("appends_total", "Journal appends, by outcome.", ["kind", "outcome"]);
  readonly #records = this.#counter("records_total", "Records in accepted appends.", ["kind"]);
  readonly #appendSeconds = this.#histogram(
    "append_seconds",
    "Time that the journal took over an append.",
    [],
  );
  readonly #checkpoints = this.#counter("checkpoints_total", "Flushes and merges, by result.", [
    "kind",
    "result",
  ]);
  readonly #storedBytes = this.#counter("stored_bytes_total", "Bytes that flushes and merges stored.", [
    "by",
  ]);

  constructor() {
    collectDefaultMetrics({ register: this.registry, eventLoopMonitoringPrecision: 100 });
    // Prometheus sees no increase in a series that first appears at 1, so an alert would miss the first event.
    for (const kind of ["board", "realm"]) {
      for (const outcome of writeOutcomes) this.#writes.inc({ kind, outcome }, 0);
      for (const outcome of ["accepted", "conflict", "uncertain"]) this.#appends.inc({ kind, outcome }, 0);
      for (const result of ["written", "merged", "failed"]) this.#checkpoints.inc({ kind, result }, 0);
    }
  }

  exposeNode(
    node: { settings: NodeSettings; conditions: Conditions; replicas: ReplicaCache; inFlight: InFlight },
    trunks: { requests: number },
    sockets: { size: number } | undefined,
  ): void {
    const { settings, conditions, replicas, inFlight } = node;
    const holding = (): Record<string, number> => ({
      ...Object.fromEntries(Object.keys(knownConditions).map((cause) => [cause, 0])),
      ...Object.fromEntries(conditions.active.map((cause) => [cause, 1])),
    });
    this.#gauge("condition", "1 while a condition that needs an operator holds.", holding, "cause");
    this.#gauge("journal_up", "1 if the latest check of the journal passed.", () => Number(this.isJournalUp));
    this.#total("trunk_requests_total", "Requests that came by trunk.", () => trunks.requests);
    this.#gauge("sockets", "Clients' open WebSockets.", () => sockets?.size ?? 0);

    this.#gauge("cache_logs", "Boards and realms in memory.", () => replicas.stats.logs);
    this.#gauge("cache_bytes", "The estimated size of the cached logs.", () => replicas.stats.bytes);
    this.#total(
      "cache_evictions_total",
      "Logs dropped from memory for want of room.",
      () => replicas.stats.evictions,
    );
    const { resources } = replicas;
    this.#gauge("block_cache_bytes", "The estimated size of the cached blocks.", () => resources.cache.bytes);
    this.#gauge("held_bytes", "Loaded for requests that are in progress.", () => resources.heldBytes);
    this.#total(
      "object_reads_total",
      "Reads of objects, for requests and for merges.",
      () => resources.reads,
    );
    const countStopped = (): Record<string, number> => {
      const counts: Record<string, number> = { quarantined: 0, corrupt: 0, unsupported: 0, unloaded: 0 };
      for (const { stopped } of replicas.replicas()) {
        if (stopped) counts[stopped.reason] = (counts[stopped.reason] ?? 0) + 1;
      }
      return counts;
    };
    this.#gauge("stopped_logs", "Cached logs that need an operator.", countStopped, "reason");

    const { logsBytesMax: logs, boardRequestBytesMax: in_flight, sqlCacheBytesMax: sql } = settings;
    const { blockCacheBytesMax: blocks, heldBytesMax: held } = settings;
    this.#gauge(
      "budget_bytes",
      "The node's memory, by what it is for.",
      () => ({ logs, blocks, held, in_flight, sql }),
      "use",
    );
    this.#gauge("in_flight_bytes", "Held by requests, replies and streams.", () => inFlight.bytes);
    this.#gauge("in_flight_peak_bytes", "The most that they have held at once.", () => inFlight.peakBytes);
  }

  exposeBoards({
    requests,
    streams,
    inFlight,
  }: {
    requests: Slots;
    streams: Slots;
    inFlight: InFlight;
  }): void {
    const overloads = (): Record<string, number> => ({
      [requests.limit]: requests.refusals,
      [streams.limit]: streams.refusals,
      boardRequestBytesMax: inFlight.refusals,
    });
    this.#gauge("board_requests", "Board requests in progress.", () => requests.used);
    this.#gauge("streams", "Open watch and export streams.", () => streams.used);
    this.#total("board_overloads_total", "Board requests that found no room.", overloads, "limit");
  }

  exposeArchive(lagMs: () => number, lagMsMax: number): void {
    this.archiveLagMs = lagMs;
    this.#gauge(
      "archive_lag_seconds",
      "Every write older than this is in the objects.",
      () => lagMs() / 1000,
    );
    this.#gauge("archive_lag_limit_seconds", "What that should stay below.", () => lagMsMax / 1000);
  }

  exposeLive(live: { readonly size: number; refreshes: Record<"run" | "patch", number> }): void {
    this.#gauge("live_queries", "Distinct live queries. Equal ones count once.", () => live.size);
    this.#total("live_refreshes_total", "Refreshes of live queries.", () => live.refreshes, "kind");
  }

  exposeSql(sql: SqlEngine): void {
    const events = (): Record<string, number> => {
      const stats = sql.stats();
      return {
        query: stats.sqlQueries,
        failure: stats.sqlFailures,
        overload: stats.sqlOverloads,
        rerun: stats.sqlReruns,
        load: stats.sqlLoads,
        update: stats.sqlUpdates,
        eviction: stats.sqlEvictions,
        process_started: stats.sqlProcessesStarted,
        process_lost: stats.sqlProcessesLost,
      };
    };
    const queries = (): Record<string, number> => {
      const { sqlRunning, sqlWaiting } = sql.stats();
      return { running: sqlRunning, waiting: sqlWaiting };
    };
    this.#total("sql_events_total", "What the SQL engine has done.", events, "event");
    this.#gauge("sql_queries", "Queries in the SQL engine.", queries, "state");
    this.#gauge("sql_processes", "The SQL engine's child processes.", () => sql.stats().sqlProcesses);
    this.#gauge("sql_boards", "Boards that the SQL engine holds a copy of.", () => sql.stats().sqlBoards);
    this.#gauge("sql_cache_bytes", "The estimated size of those copies.", () => sql.stats().sqlCacheBytes);
  }

  exposeRealms({ clock, waits, sequencer, maintenance }: Realms, admission: RealmAdmission): void {
    const clockErrorSeconds = (): number => {
      const { interval } = clock.read();
      return interval ? (interval.latest - interval.earliest) / 2000 : Number.POSITIVE_INFINITY;
    };

    this.#gauge("transit_requests", "Transit requests that hold a slot.", () => admission.used, "class");
    this.#total(
      "transit_overloads_total",
      "Transit requests that found no room.",
      () => admission.overloads,
      "class",
    );
    this.#gauge("transit_parked_waits", "Waits that are parked until a commit.", () => waits.parked);
    this.#gauge("transit_early_commands", "Commands held for earlier sequences.", () => sequencer.held);
    this.#gauge("blocked_processes", "Failed processes in all realms.", () => maintenance.count("blocked"));
    this.#gauge("stopped_bridges", "Bridges of all realms that need an operator.", () =>
      maintenance.count("stops"),
    );
    this.#gauge(
      "clock_error_seconds",
      "The realm clock's error bound. +Inf if it has failed.",
      clockErrorSeconds,
    );
    this.#gauge(
      "maintenance_overdue_seconds",
      "The longest that a realm has had a task due.",
      () => maintenance.overdueMs / 1000,
    );
  }

  /** `route` must come from a fixed set. Answers what became of the request's writes, if it had any. */
  replied(route: string, { label, error, writes }: Answer, ms: number): WriteCounts | undefined {
    this.totals.requests++;
    this.#replies.inc({ route, outcome: label, error: error ?? "none" });
    this.#replySeconds.observe({ route }, ms / 1000);
    const kind = logWritten(route);
    if (kind === undefined) return undefined;
    // The label alone would merge accepted with rejected.
    const settledAs = error === undefined ? "accepted" : "rejected";
    const counts = writes ?? { [label === "settled" ? settledAs : label]: 1 };
    for (const [outcome, count] of Object.entries(counts)) this.#writes.inc({ kind, outcome }, count);
    return counts;
  }

  /** Counts the events of replicas, and passes on those that tell of trouble. */
  observer(troubled: Environment["observe"]): Environment["observe"] {
    return (log, event) => {
      const { kind } = log;
      if (event.kind === "append") {
        this.totals.appends++;
        if (event.outcome === "conflict") this.totals.conflicts++;
        if (event.outcome === "accepted") this.#records.inc({ kind }, event.records);
        this.#appends.inc({ kind, outcome: event.outcome });
        this.#appendSeconds.observe(event.ms / 1000);
      } else if (event.kind === "checkpoint") {
        this.totals.checkpoints++;
        this.#checkpoints.inc({ kind, result: "written" });
        this.#storedBytes.inc({ by: "flush" }, event.bytes);
      } else if (event.kind === "merge") {
        this.#checkpoints.inc({ kind, result: "merged" });
        this.#storedBytes.inc({ by: "merge" }, event.bytes);
      } else {
        if (event.kind === "compactionFailed") this.#checkpoints.inc({ kind, result: "failed" });
        troubled(log, event);
      }
    };
  }

  #counter<Name extends string>(name: string, help: string, labelNames: Name[]): Counter<Name> {
    return new Counter({ name: prefix + name, help, labelNames, registers: [this.registry] });
  }

  /** A gauge that is read when scraped: one number, or one for each value of `label`. */
  #gauge(name: string, help: string, read: Reading, label = "kind"): void {
    this.#scraped(Gauge, name, help, read, label);
  }

  /** Likewise, for a count that only rises and is kept elsewhere. */
  #total(name: string, help: string, read: Reading, label = "kind"): void {
    this.#scraped(Counter, name, help, read, label);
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

/** The kind of log that a route writes to. `mutate.resolve` asks about a write and is none itself. */
function logWritten(route: string): "board" | "realm" | undefined {
  if (route === "v1.command") return "realm";
  const writes = isProcedure(route) && procedureVerbs[route] !== "read" && route !== "mutate.resolve";
  return writes ? "board" : undefined;
}
