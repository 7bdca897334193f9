import type { Logger } from "pino";
import { ReplicaCache } from "#authority/replica/cache";
import type { ReplicaEvent, ReplicaSettings } from "#authority/replica/environment";
import { systemRuntime } from "#authority/replica/system-runtime";
import type { Journal, LogId } from "#journal/journal";
import { loggable } from "./context.ts";
import type { Metrics } from "./metrics.ts";

/** The node's replicas, reporting to its log and its metrics. */
export function createReplicas(
  journal: Journal,
  settings: ReplicaSettings,
  metrics: Metrics,
  log: Logger,
): ReplicaCache {
  const observe = (source: LogId, event: ReplicaEvent): void => {
    metrics.observe(source, event);
    if (event.kind === "stopped") {
      log.error({ [source.kind]: source.name, reason: event.reason }, `the log is stopped: ${event.message}`);
    } else if (event.kind === "compactionFailed") {
      log.warn(
        { [source.kind]: source.name, cause: loggable(event.cause) },
        "a checkpoint failed, and will be retried",
      );
    }
  };
  const replicas = new ReplicaCache({
    journal,
    settings,
    runtime: systemRuntime,
    observe,
    neverCreates: "realm",
  });

  metrics.gauge("cache_logs", "Boards and realms in memory.", () => replicas.stats.logs);
  metrics.gauge("cache_bytes", "The estimated size of the cached logs.", () => replicas.stats.bytes);
  metrics.total(
    "cache_evictions_total",
    "Logs dropped from memory for want of room.",
    () => replicas.stats.evictions,
  );
  const countStopped = (): Record<string, number> => {
    const counts: Record<string, number> = { quarantined: 0, corrupt: 0 };
    for (const { stopped } of replicas.replicas()) {
      if (stopped) counts[stopped.reason] = (counts[stopped.reason] ?? 0) + 1;
    }
    return counts;
  };
  metrics.gauge("stopped_logs", "Cached logs that need an operator.", countStopped, "reason");
  return replicas;
}
