import type { Entry } from "#journal/entry";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { type SettingsOf, setting, timerRange } from "#operator/settings";
import type { State } from "#state/state";
import type { LogStorage } from "#storage/log-objects";
import type { ResourceSettings, Resources } from "#storage/resources";
import type { Machine } from "../machine.ts";
import type { RefusalReason, StopReason } from "./result.ts";
import { queueOf, type Runtime } from "./runtime.ts";

const MiB = 1024 * 1024;

export const replicaSettings = {
  cacheBytesMax: setting.optionalWhole(
    "Memory for the recent changes of boards and realms, past which idle ones are evicted. By default, a share of `--memory-bytes-max`.",
  ),
  blockCacheBytesMax: setting.optionalWhole(
    "Memory for blocks that have been loaded from objects. By default, a share of `--memory-bytes-max`.",
    { min: 1024 },
  ),
  realmBytesMax: setting.optionalWhole(
    "A realm's size, from which it takes only commands that help to empty it. By default, the same as `--board-bytes-max`.",
  ),
  idleMs: setting.whole(300_000, "How long a log rests before its tail leaves the journal.", timerRange),
  collectAfterMs: setting.optionalWhole(
    "How long a replaced object is kept. 300000 in a bucket or a folder, which must outlast a failover of Redis, and otherwise 10000.",
    { min: 0 },
  ),
  historyMs: setting.whole(
    7 * 24 * 3_600_000,
    "How long a board's past is kept in a bucket or a folder, unless the board has set its own time. 0 keeps no archive.",
    { min: 0 },
  ),
  historyBytesMax: setting.whole(
    256 * 1024 * MiB,
    "A board's past ends sooner where the board has since stored this much, so that no board can fill the object store.",
  ),
  archiveLagMs: setting.whole(
    60_000,
    "How far the objects may trail the journal, and so what `recover` can lose.",
    { ...timerRange, min: 100 },
  ),
  retainRecords: setting.whole(
    100_000,
    "Records of a log that has no archive that are retained, for watchers that fall behind.",
    {
      min: 0,
    },
  ),
  retainBytes: setting.whole(
    64 * MiB,
    "Bytes of such a log that are retained. The lower of the two bounds holds.",
    {
      min: 0,
    },
  ),
  checkpointBytesMin: setting.whole(
    MiB,
    "Bytes appended before a flush is due. Other nodes' count half. A quarter is enough once writes pause.",
  ),
  logWaitingMax: setting.whole(8192, "Requests that may wait on one log. Its streams together count as one."),
  appendBytesMax: setting.whole(MiB, "Bytes after which a group commit takes no further request."),
  appendAttemptsMax: setting.whole(32, "Times that a write is decided before lost races make it a refusal."),
  appendMsMax: setting.whole(
    3000,
    "How long a node tries to learn the outcome of an append that is in doubt.",
  ),
};
export type ReplicaSettings = SettingsOf<typeof replicaSettings> &
  ResourceSettings & {
    /** The memory for the recent changes of all logs, in use or not. */
    logsBytesMax?: number;
  };

export type ReplicaEvent =
  | { kind: "append"; outcome: string; records: number; ms: number }
  | { kind: "checkpoint"; position: number; bytes: number }
  | { kind: "merge"; runs: number; bytes: number }
  | { kind: "compactionFailed"; cause: unknown }
  | { kind: "refused"; reason: RefusalReason; message: string; cause?: unknown }
  | { kind: "stopped"; reason: StopReason; message: string };

export interface Environment {
  store: Store;
  resources: Resources;
  runtime: Runtime;
  settings: ReplicaSettings;
  observe(log: LogId, event: ReplicaEvent): void;
  /**
   * A kind of log whose first record is never written here. In a restored store an empty one is then left empty,
   * or any stranger who named a log would create it.
   */
  neverCreates?: LogId["kind"];
}

export function storageOf({ store, resources, runtime }: Environment, log: LogId): LogStorage {
  const queue = queueOf(log);
  return {
    log,
    store,
    resources,
    run: (task) => runtime.run(queue, task),
    uniqueId: () => runtime.uniqueId(),
  };
}

/** In the journal's own store, a failover takes objects back along with their checkpoint, so only readers need time. */
export function collectAfterMs({ store, settings }: Pick<Environment, "store" | "settings">): number {
  return settings.collectAfterMs ?? (store.installation.objects ? 300_000 : 10_000);
}

/** For how long a log's past is archived, or 0. In the journal's own store it would take the journal's memory. */
export function historyMsOf(
  { store, settings }: Pick<Environment, "store" | "settings">,
  { past }: Machine<unknown>,
  state: State,
): number {
  return past && store.installation.objects ? (past.termsOf(state).historyMs ?? settings.historyMs) : 0;
}

/** How much of a log is fetched and applied at a time, unless one entry is larger. */
export const pageBytes = 512 * 1024;

export function payloadBytes(entries: readonly Entry[]): number {
  return entries.reduce((bytes, { payload }) => bytes + payload.length, 0);
}

/** No request is charged for decoding a page, so those that take much memory are decoded one at a time. */
export function queueForPage(log: LogId, entries: readonly Entry[]): string {
  return payloadBytes(entries) > 4 * pageBytes ? "large pages" : queueOf(log);
}
