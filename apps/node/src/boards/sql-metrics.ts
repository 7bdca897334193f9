import type { SqlEngine } from "#sql/engine";
import type { Metrics } from "../metrics.ts";

export function exposeSql(metrics: Metrics, sql: SqlEngine): void {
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
  metrics.total("sql_events_total", "What the SQL engine has done.", events, "event");
  metrics.gauge("sql_queries", "Queries in the SQL engine.", queries, "state");
  metrics.gauge("sql_processes", "The SQL engine's child processes.", () => sql.stats().sqlProcesses);
  metrics.gauge("sql_boards", "Boards that the SQL engine holds a copy of.", () => sql.stats().sqlBoards);
  metrics.gauge("sql_cache_bytes", "The estimated size of those copies.", () => sql.stats().sqlCacheBytes);
}
