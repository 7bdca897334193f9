import type { ObjectStore } from "#objects/object-store";
import { asUnavailable, Declined, failedAppend, sealedAppend } from "../failures.ts";
import type { Journal, LogId } from "../journal.ts";
import type { Leases } from "../leases.ts";
import { changedMarker, installationOf, type Marker, markerText } from "../marker.ts";
import { RecentShortage } from "../reserve.ts";
import type { Blobs, Store } from "../store.ts";
import { type ArgumentsOf, applyChange, type ChangeName, type ResultOf, type Writer } from "./changes.ts";
import { listLogs, read } from "./entries.ts";
import { oldestLeasedPosition } from "./leases.ts";
import { keyOf, unlistedLogs } from "./log-state.ts";
import { getObject, listObjects } from "./objects.ts";
import { limitsKey, markerKey, type Table, type View } from "./table.ts";

/** For a change that is the installation's. No log has this name. */
const noLog: LogId = { kind: "board", name: "" };

/** All that is large in a change is in its buffers. */
function bytesIn(value: unknown): number {
  if (value instanceof Uint8Array) return value.length;
  if (typeof value !== "object" || value === null) return 0;
  return Object.values(value).reduce((sum: number, part) => sum + bytesIn(part), 0);
}

/** The store over an ordered table. Each call is one transaction, which begins by checking the marker. */
export function embeddedStore(
  table: Table,
  marker: Marker,
  now: () => number,
  writer: Writer = { apply: (change) => applyChange(table, change, now), close: async () => {} },
): Store {
  const opened = markerText(marker);
  const recentShortage = new RecentShortage();

  async function look<Result>(at: (view: View) => Result): Promise<Result> {
    try {
      return table.read((view) => {
        const found = view.get<string>(markerKey);
        if (found !== opened) throw changedMarker(marker, found);
        return at(view);
      });
    } catch (error) {
      throw asUnavailable(error);
    }
  }

  async function change<Name extends ChangeName>(
    name: Name,
    log: LogId,
    ...args: ArgumentsOf<Name>
  ): Promise<ResultOf<Name>> {
    const bytes = bytesIn(args);
    try {
      const applied = await writer.apply({ markerText: opened, name, log, args, bytes });
      if (applied.kind === "otherMarker") throw changedMarker(marker, applied.found);
      return applied.result as ResultOf<Name>;
    } catch (error) {
      const failure = asUnavailable(error);
      // The commit may have been another process's, and a ping must know of it here.
      if (failure.fault === "journal_disk_failing" && !(failure instanceof Declined))
        table.disk?.noteFailure(bytes);
      throw failure;
    }
  }

  const journal: Journal = {
    async append(log, expected, entry, options) {
      if (marker.status === "sealed") return sealedAppend();
      return recentShortage.note(await change("append", log, expected, entry, options).catch(failedAppend));
    },
    releaseClaim: (log, claimant) => change("releaseClaim", log, claimant),
    read: (log, after, bytesMax) => look((view) => read(view, log, after, bytesMax)),
    list: (kind, page) => look((view) => listLogs(view, kind, page)),
    commitCheckpoint: (...args) => change("commitCheckpoint", ...args),
    async trim(log, through) {
      while (await change("trimStep", log, through));
    },
    quarantine: (log, confirmed, reason) => change("quarantine", log, confirmed, reason),
  };

  const objects: ObjectStore = {
    put: (log: LogId, name, bytes, options) => change("putObject", log, name, bytes, options?.mayUseReserve),
    get: (log: LogId, name, range) => look((view) => getObject(view, log, name, range)),
    list: (log: LogId) => look((view) => listObjects(view, log)),
    delete: (log: LogId, names) => change("deleteObjects", log, names),
  };

  const blobs: Blobs = {
    get: (log, keys) => look((view) => keys.map((key) => view.get<Buffer>(keyOf("blob", log, key)))),
    put: (log, key, bytes) => change("putBlob", log, key, bytes),
    delete: (log, keys) => change("deleteBlobs", log, keys),
  };

  const leases: Leases = {
    open: (log, id, snapshot, terms) => change("openLease", log, id, snapshot, terms),
    renew: (log, id, terms) => change("renewLease", log, id, terms),
    close: (log, id, terms) => change("closeLease", log, id, terms),
    oldestPosition: (log) => look((view) => oldestLeasedPosition(view, log, now())),
  };

  return {
    installation: installationOf(marker),
    journal,
    objects,
    ownObjects: objects,
    blobs,
    leases,
    async ping() {
      const shortage = await look(() => table.disk?.shortageFor(0));
      return shortage ? new Declined(shortage.message, shortage) : recentShortage.cause;
    },
    time: () => look(() => now()),
    async limits(changes) {
      if (Object.keys(changes).length > 0) await change("setLimits", noLog, changes);
      return look((view) => view.get(limitsKey) ?? {});
    },
    startLogAt: (log, start, checkpoint) => change("startLogAt", log, start, checkpoint),
    readChunk: (log, id, index) => look((view) => view.get<Buffer>(keyOf("chunk", log, id, index))),
    unlistedLogs: () => look(unlistedLogs),
    async close() {
      await Promise.all([table.close(), writer.close()]);
    },
  };
}
