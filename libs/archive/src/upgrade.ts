import { machines } from "#authority/machines";
import type { RefusalReason } from "#authority/replica/result";
import { everyStoredLog } from "#journal/every-log";
import type { LogId } from "#journal/journal";
import { type Marker, markerText, requireServing, storageFormat } from "#journal/marker";
import { type JournalSettings, openBackend, requireSameObjects } from "#journal/open";
import type { Backend, Store } from "#journal/store";
import { parseObjectsAddress } from "#objects/address";
import { moveObjects } from "#objects/moving";
import { createPrefix, openObjects } from "#objects/open";
import { OperatorError } from "#operator/messages";
import { pointerOf } from "#storage/checkpoint";
import { labelOf, withRemedy } from "./problems.ts";
import { operatorReplica } from "./repair.ts";

/** Told as each happens, since the first is what nodes wait for and the last can take long. */
export type UpgradeStep =
  | { kind: "raised"; from: number; to: number }
  | { kind: "moved"; objects: number }
  | { kind: "leftStopped"; log: LogId; problem: string }
  | { kind: "converted"; logs: number };

export interface UpgradeSettings extends JournalSettings {
  objects?: string;
}

/**
 * Raises a store to the present format, beside its nodes, and answers its marker. Every step goes by what the store
 * holds, so that it can be stopped anywhere and repeated.
 */
export async function upgrade(settings: UpgradeSettings, tell: (step: UpgradeStep) => void): Promise<Marker> {
  const url = settings.objects === undefined ? undefined : parseObjectsAddress(settings.objects).url;
  const { backend, marker: found } = await openBackend(settings, (marker) =>
    requireSameObjects(requireServing(marker, settings.installation), url),
  );
  try {
    await backend.finishUpgradeStep();
    let marker = requireServing(await backend.readMarker(), found?.id);
    requireSameObjects(marker, url);
    const objects = marker.objects ?? (url && (await createPrefix(url)));
    try {
      // Format 1 has no objects, so there are none to move.
      const isMoving = marker.format === storageFormat && objects !== marker.objects;
      const movingObjects = marker.movingObjects ?? (isMoving || undefined);
      marker = await change(backend, marker, { format: storageFormat, objects, movingObjects });
      if (found && found.format < marker.format)
        tell({ kind: "raised", from: found.format, to: marker.format });
      if (marker.movingObjects) {
        tell({ kind: "moved", objects: await moveOut(backend.open(marker), marker.objects as string) });
        marker = await change(backend, marker, { movingObjects: undefined });
      }
      tell({ kind: "converted", logs: await convertAll(backend.open(marker), tell) });
      return marker;
    } catch (error) {
      throw withRemedy(error, "repeat");
    }
  } finally {
    await backend.close();
  }
}

async function change(backend: Backend, from: Marker, changes: Partial<Marker>): Promise<Marker> {
  const to = { ...from, ...changes };
  if (markerText(to) === markerText(from) || (await backend.changeMarker(from, to))) return to;
  throw new OperatorError("another command changed the store's marker meanwhile");
}

/** A log that is made from now on has no object in the journal, so one pass finds them all. */
async function moveOut(store: Store, url: string): Promise<number> {
  const target = openObjects(url);
  let count = 0;
  for await (const log of everyStoredLog(store)) count += await moveObjects(store.ownObjects, target, log);
  return count;
}

/** One at a time, since a log of format 1 must be held whole. */
async function convertAll(store: Store, tell: (step: UpgradeStep) => void): Promise<number> {
  let count = 0;
  for await (const log of everyStoredLog(store)) {
    const { head, checkpoint, damage } = await store.journal.read(log, 0, 0);
    if (pointerOf(checkpoint) || (head.position === 0 && !damage)) continue;
    const problem = await convert(store, log);
    if (problem === undefined) count++;
    else tell({ kind: "leftStopped", log, problem });
  }
  return count;
}

/** No node serves such a log either, and a repeat would not help. */
const lastingReasons: RefusalReason[] = ["quarantined", "corrupt", "unsupported"];
/** An attempt can give way to a node that is converting the same log. */
const attemptsMax = 3;

/** Answers why the log is stopped, if it is. */
async function convert(store: Store, log: LogId): Promise<string | undefined> {
  let failure = "a node kept getting there first";
  const replica = operatorReplica(store, log, machines[log.kind], (_, event) => {
    if (event.kind === "compactionFailed") failure = (event.cause as Error).message;
  });
  for (let attempt = 0; attempt < attemptsMax; attempt++) {
    const read = await replica.reads.latest();
    if (read.kind === "refused" && lastingReasons.includes(read.reason))
      return `${read.reason}: ${read.message}`;
    if (read.kind === "refused") failure = read.cause instanceof Error ? read.cause.message : read.message;
    // A log that is being written keeps a tail, so only its checkpoint tells.
    else await replica.rest();
    await replica.merged();
    if (pointerOf((await store.journal.read(log, 0, 0)).checkpoint)) return undefined;
  }
  throw new OperatorError(`${labelOf(log)} could not be converted: ${failure}`);
}
