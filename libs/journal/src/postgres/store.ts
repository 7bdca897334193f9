import { sealedAppend } from "../failures.ts";
import { installationOf, type Marker } from "../marker.ts";
import { objectsOf } from "../objects.ts";
import { RecentShortage } from "../reserve.ts";
import type { Store } from "../store.ts";
import { appendRoutines, appendsOn } from "./append.ts";
import { checkpointRoutines, checkpointsOn } from "./checkpoints.ts";
import { leaseRoutines, leasesOn } from "./leases.ts";
import { blobsOn, objectRoutines, objectsOn } from "./objects.ts";
import type { Primary } from "./primary.ts";
import { readRoutines, readsOn } from "./read.ts";
import { type Routine, type Run, sqlNow } from "./routine.ts";

const time: Routine = { name: "time", changes: "nothing", body: `BEGIN RETURN to_json(${sqlNow}); END` };

const limits: Routine = {
  name: "limits",
  changes: "log",
  body: `BEGIN
    INSERT INTO limits SELECT given.key, given.value::bigint FROM jsonb_each(args) AS given
      ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE limits.value <> excluded.value;
    RETURN (SELECT coalesce(json_object_agg(name, value), '{}') FROM limits);
  END`,
};

/** The most frequent come first, since a call is matched against them in turn. */
export const storeRoutines: Routine[] = [
  ...appendRoutines,
  ...readRoutines,
  ...objectRoutines,
  ...checkpointRoutines,
  ...leaseRoutines,
  time,
  limits,
];

export function postgresStore(run: Run, marker: Marker, primary: Primary): Store {
  const recentShortage = new RecentShortage();
  const { append, releaseClaim, quarantine } = appendsOn(run);
  const { read, list, unlistedLogs } = readsOn(run);
  const { commitCheckpoint, trim, startLogAt } = checkpointsOn(run);
  const ownObjects = objectsOn(run);
  return {
    installation: installationOf(marker),
    journal: {
      append: async (...args) =>
        marker.status === "sealed" ? sealedAppend() : recentShortage.note(await append(...args)),
      releaseClaim,
      read,
      list,
      commitCheckpoint,
      trim,
      quarantine,
    },
    objects: objectsOf(marker, ownObjects),
    ownObjects,
    blobs: blobsOn(run),
    leases: leasesOn(run),
    async ping() {
      primary.recheck();
      await run({ routine: time });
      return recentShortage.cause;
    },
    time: () => run({ routine: time }),
    limits: (changes) => run({ routine: limits, args: changes }),
    startLogAt,
    // Format 1 had no journal in PostgreSQL, and a restore or a move converts it.
    readChunk: async () => undefined,
    unlistedLogs,
    close: async () => primary.close(),
  };
}
