import { totalmem } from "node:os";
import { getHeapStatistics } from "node:v8";
import { replicaSettings } from "#authority/replica/environment";
import type { Installation } from "#journal/marker";
import { advanced, type SettingsOf, setting, timerRange } from "#operator/settings";
import { sqlSettings } from "#sql/settings";
import { authSettings } from "./auth/settings.ts";
import { boardSettings } from "./boards/settings.ts";
import { realmSettings } from "./realms/settings.ts";

function fromMemory(reason: string, min = 1): ReturnType<typeof setting.optionalWhole> {
  return setting.optionalWhole(`${reason} By default, a share of \`--memory-bytes-max\`.`, { min });
}

const allSettings = {
  id: setting.requiredText("This node's name in replies, logs and metrics."),
  host: setting.text("127.0.0.1", "The address to listen on."),
  port: setting.whole(8081, "The port to listen on.", { min: 0, max: 65_535 }),
  surface: setting.choice(["both", "boards", "native"], "The protocols to serve."),
  allowUnauthenticated: setting.switch("Serve boards with auth off on an address other than loopback."),
  corsOrigin: setting.list("An origin whose pages may call the cluster, or * for any. None by default."),
  logLevel: setting.choice(["info", "debug", "warn", "error", "silent"], "The least that is logged."),
  metricsPort: setting.optionalWhole(
    "A port that serves only `/metrics`, which the main port lacks with `--surface native`.",
    { max: 65_535 },
  ),
  memoryBytesMax: setting.optionalWhole(
    "The memory from which the node takes its budgets, its SQL engines' too. By default, the machine's or its container's.",
    { min: 256 * 2 ** 20 },
  ),
  connectionsMax: setting.optionalWhole(
    "Open connections. A further one displaces the one that has been idle longest. 32768, or 16 with `--surface native`, where it is closed instead.",
  ),
  connectionRequestsMax: setting.optionalWhole(
    "Requests that one connection may carry. 0 for no limit, or 64 with `--surface native`.",
    { min: 0 },
  ),
  keepAliveMs: setting.optionalWhole(
    "How long an idle connection is kept. 72000, or 5000 with `--surface native`.",
    timerRange,
  ),
  headersMsMax: setting.optionalWhole(
    "How long a client may take to send its headers. 10000, or 1000 with `--surface native`.",
    timerRange,
  ),
  requestMsMax: setting.optionalWhole(
    "How long a client may take to send a whole request. 30000, or 5000 with `--surface native`.",
    timerRange,
  ),
  drainGraceMs: setting.whole(
    1000,
    "How long a stopping node goes on refusing, so that routers learn of it.",
    { ...timerRange, min: 0 },
  ),
  drainMsMax: setting.whole(
    20_000,
    "How long a stopping node waits for the requests that it has taken.",
    timerRange,
  ),
  ...authSettings,
  ...boardSettings,
  ...realmSettings,
  ...replicaSettings,
  appendAttemptsMax: setting.optionalWhole(
    `${replicaSettings.appendAttemptsMax.reason} ${replicaSettings.appendAttemptsMax.default}, or 1 with \`--surface native\`.`,
  ),
  ...sqlSettings,
  queryMemoryBytesMax: fromMemory(sqlSettings.queryMemoryBytesMax.reason, 16 * 2 ** 20),
  sqlCacheBytesMax: fromMemory(sqlSettings.sqlCacheBytesMax.reason),
  sqlBoardBytesMax: fromMemory(sqlSettings.sqlBoardBytesMax.reason),
  boardRequestBytesMax: fromMemory(
    "Requests, replies and streams in progress. One board or realm gets at most half of what is free.",
  ),
};

/** `--help` shows only those named here, and with the journal's they must stay within 35 flags. */
export const nodeSettings = advanced(allSettings, [
  "id",
  "host",
  "port",
  "surface",
  "allowUnauthenticated",
  "corsOrigin",
  "logLevel",
  "metricsPort",
  "memoryBytesMax",
  "idleMs",
  "drainMsMax",
  "authSecretFile",
  "authJwksUrl",
  "authIssuer",
  "authAudience",
  "authBoardsClaim",
  "authVerbsClaim",
  "mutationBytesMax",
  "boardBytesMax",
  "keyMsMax",
  "clockErrorMs",
  "retainRecords",
  "retainBytes",
  "queryMsMax",
  "resultRowsMax",
]);

const clusterBounds = {
  connectionsMax: 32_768,
  connectionRequestsMax: 0,
  // Longer than a router keeps an idle connection, so that it is always the router that closes one.
  keepAliveMs: 72_000,
  headersMsMax: 10_000,
  requestMsMax: 30_000,
  ordinaryRequestsMax: 2048,
  waitsMax: 4096,
  controlsMax: 64,
  appendAttemptsMax: replicaSettings.appendAttemptsMax.default,
};
type Bounds = typeof clusterBounds;

/** The Transit spec's. It names no limit on an idle or slow connection, but with so few each must be short. */
const nativeBounds: Bounds = {
  connectionsMax: 16,
  connectionRequestsMax: 64,
  keepAliveMs: 5000,
  headersMsMax: 1000,
  requestMsMax: 5000,
  ordinaryRequestsMax: 4,
  waitsMax: 4,
  controlsMax: 2,
  appendAttemptsMax: 1,
};

const MiB = 2 ** 20;
/** V8's limit includes its young generation, where nothing stays. */
const youngGenerationBytes = 48 * MiB;

/** What the process may use. */
interface Memory {
  /** With its SQL engines: the machine's memory, or the limit of its container. */
  totalBytes: number;
  heapBytes: number;
}

interface MemoryBudgets {
  /** The recent changes of boards and realms. Idle ones are evicted past the second. */
  logsBytesMax: number;
  cacheBytesMax: number;
  /** Blocks that are cached, and those that requests in progress hold. */
  blockCacheBytesMax: number;
  heldBytesMax: number;
  /** Requests, replies and streams in progress. */
  boardRequestBytesMax: number;
  /** The SQL copies, which lie in the engine processes. */
  sqlCacheBytesMax: number;
  sqlBoardBytesMax: number;
  queryMemoryBytesMax: number;
}

function memoryOfProcess(): Memory {
  return {
    totalBytes: Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY),
    heapBytes: getHeapStatistics().heap_size_limit - youngGenerationBytes,
  };
}

/** Half of the whole is for the heap and its buffers, and the rest for the program itself and its SQL engines. */
function budgetsOf({ totalBytes, heapBytes }: Memory): MemoryBudgets {
  const heap = Math.min(heapBytes, totalBytes / 2);
  return {
    logsBytesMax: Math.floor(heap * 0.45),
    cacheBytesMax: Math.floor(heap / 5),
    blockCacheBytesMax: Math.floor(heap / 5),
    heldBytesMax: Math.floor(heap / 4),
    boardRequestBytesMax: Math.floor(heap / 4),
    sqlCacheBytesMax: Math.floor(heap / 4),
    sqlBoardBytesMax: Math.floor(totalBytes / 4),
    queryMemoryBytesMax: Math.floor(Math.min(512 * MiB, totalBytes / 16)),
  };
}

/**
 * How far the heap may outgrow what is live before it is collected. Flushed rows pass through it all the time, so
 * where even its limit is a small part of the memory, a node spends memory to collect less often.
 */
export function heapGrowthPercent({ memoryBytesMax }: GivenNodeSettings, memory = memoryOfProcess()): number {
  return memory.heapBytes <= (memoryBytesMax ?? memory.totalBytes) / 4 ? 200 : 50;
}

export type GivenNodeSettings = SettingsOf<typeof nodeSettings>;
export type NodeSettings = GivenNodeSettings &
  Bounds &
  MemoryBudgets & { boardBytesMax: number; realmBytesMax: number };

const GiB = 1024 * MiB;

/** Fills in the bounds whose default follows from a main setting, from the memory that there is, or from where objects lie. */
export function withDefaults(
  given: GivenNodeSettings,
  memory: Memory = memoryOfProcess(),
  { objects }: Pick<Installation, "objects"> = {},
): NodeSettings {
  const { boardBytesMax = objects ? 64 * GiB : GiB } = given;
  const defaults = {
    ...(given.surface === "native" ? nativeBounds : clusterBounds),
    ...budgetsOf({ ...memory, totalBytes: given.memoryBytesMax ?? memory.totalBytes }),
  };
  const chosen = Object.entries(given).filter(([, value]) => value !== undefined);
  return {
    ...given,
    ...defaults,
    boardBytesMax,
    realmBytesMax: boardBytesMax,
    ...Object.fromEntries(chosen),
  };
}
