import { type SettingsOf, setting, timerRange } from "#operator/settings";
import { boardLimits } from "#protocol/board/limits";

const MiB = 2 ** 20;
const GiB = 2 ** 30;

export const sqlSettings = {
  sqlBytesMax: setting.whole(boardLimits.sqlBytesMax, "Longest SQL text."),
  queryMsMax: setting.whole(
    boardLimits.queryMsMax,
    "Longest run of one query or `rows.find`. For SQL, waiting and loading rows do not count.",
    timerRange,
  ),
  queryMemoryBytesMax: setting.whole(512 * MiB, "Working memory of one query, beyond its board's rows.", {
    min: 16 * MiB,
  }),
  queryThreadsMax: setting.whole(4, "Threads that one large board's queries may use, if there are cores."),
  resultRowsMax: setting.whole(boardLimits.resultRowsMax, "Most rows in a query's result."),
  resultBytesMax: setting.whole(boardLimits.resultBytesMax, "Largest result of a query, as JSON.", {
    max: 256 * MiB,
  }),
  queryRunningMax: setting.whole(
    16,
    "Queries that run at once. Half of these places are kept for boards that have none running, and a quarter for queries that load no entity.",
    { max: 512 },
  ),
  queryBoardRunningMax: setting.whole(2, "Queries of one board that run at once."),
  queryWaitingMax: setting.whole(1024, "Queries that wait to run. When full, the longest queue gives way."),
  queryBoardWaitingMax: setting.whole(256, "Queries of one board that wait to run."),
  queryWaitMsMax: setting.whole(
    20_000,
    "Longest wait to run, after which a query is `Overloaded`.",
    timerRange,
  ),
  sqlCacheBytesMax: setting.whole(
    GiB,
    "Budget for the SQL copies of boards. The least recently queried are dropped first.",
  ),
  sqlBoardBytesMax: setting.whole(4 * GiB, "Largest SQL copy of the entities that one query names."),
  sqlIdleMsMax: setting.whole(600_000, "How long an unused SQL copy or engine process is kept.", timerRange),
  sqlProcessesMax: setting.whole(2, "Engine processes that boards share. Each starts when first needed."),
  sqlIsolatedProcessesMax: setting.whole(2, "Further engine processes, which each run one query alone."),
  sqlIsolationMs: setting.whole(
    60_000,
    "How long a board's queries run alone after one of them brought an engine process down.",
  ),
  sqlSilenceMsMax: setting.whole(5000, "How long a busy engine process may be silent before it is replaced."),
};

export type SqlSettings = SettingsOf<typeof sqlSettings>;
