// Fills an empty store from the objects of one whose journal is lost. The source is only read.

import pLimit from "p-limit";
import type { Checkpoint, LogId, LogKind } from "#journal/journal";
import type { Store } from "#journal/store";
import { nameOfFolder, parseObjectsAddress } from "#objects/address";
import type { ObjectPlace } from "#objects/object-store";
import { openObjects } from "#objects/open";
import { OperatorError } from "#operator/messages";
import { isLogName } from "#protocol/headers";
import { type Pointer, pointerOf, type Root, readRoot } from "#storage/checkpoint";
import { epochOf, type LogStorage, ObjectDamaged } from "#storage/log-objects";
import { isMarker, readMarker } from "#storage/markers";
import { commandStorage } from "./log-storage.ts";
import { readObjects, requireListed } from "./objects.ts";
import { type PartOf, type TakePart, Tally } from "./parts.ts";
import { labelOf, withRemedy } from "./problems.ts";
import { fillAnew } from "./restore.ts";
import type { TargetSettings } from "./target.ts";
import { isUnfinishedCopy } from "./unfinished.ts";

const kinds: LogKind[] = ["board", "realm"];
const logsAtOnce = 8;

export interface Recovered {
  installation: string;
  objects: string | undefined;
  source: string;
  tally: Tally;
  kinds: Set<LogKind>;
  omitted: PartOf<"omitted">[];
  /** They have objects but no marker, so nothing says which of those were committed. */
  unarchived: LogId[];
}

interface Found {
  log: LogId;
  checkpoint: Checkpoint;
}

class DamageInCopy extends OperatorError {}

/** Each log begins its new incarnation when a node first loads it, as do the logs that the objects never knew. */
export async function recover(
  url: string,
  settings: TargetSettings,
  { skipDamaged = false } = {},
): Promise<Recovered> {
  const source = await findPrefix(parseObjectsAddress(url, "the source").url);
  const objects = openObjects(source);
  const found: Found[] = [];
  const omitted: Recovered["omitted"] = [];
  const unarchived: LogId[] = [];
  let positionMax = 0;
  for (const kind of kinds) {
    const names = (await objects.folders(kind)).map(nameOfFolder).filter(isLogName).sort();
    await pLimit(logsAtOnce).map(names, async (name) => {
      const log = { kind, name };
      const { checkpoints, unreadable } = await markersOf(objects, log);
      for (const { head } of checkpoints) positionMax = Math.max(positionMax, head.position);
      // A log cannot be left out once its copy has begun, so `skipDamaged` costs a reading of every object beforehand.
      const latest = unreadable ?? (await latestWhole(sourceStorage(objects, log), checkpoints, skipDamaged));
      if (typeof latest === "string") omitted.push({ type: "omitted", log, reason: `damaged: ${latest}` });
      else if (latest) found.push({ log, checkpoint: latest });
      else if ((await objects.list(log)).length > 0) unarchived.push(log);
    });
  }
  found.sort((a, b) => (labelOf(a.log) < labelOf(b.log) ? -1 : 1));
  const [damaged] = omitted;
  if (damaged && !skipDamaged)
    throw withRemedy(new OperatorError(`${labelOf(damaged.log)} is ${damaged.reason}`), "skipDamaged");
  if (found.length + omitted.length === 0) throw new OperatorError(`${source} has no log that was archived`);

  const tally = new Tally();
  const marker = await fillAnew(settings, `recover:${source}`, positionMax, async (take) => {
    for (const { log, checkpoint } of found) {
      await copy(sourceStorage(objects, log), checkpoint, (part) => {
        tally.take(part);
        return take(part);
      }).catch((error) => {
        throw error instanceof ObjectDamaged
          ? new DamageInCopy(`${labelOf(log)} is damaged: ${error.message}`)
          : error;
      });
    }
  }).catch((error) => {
    throw error instanceof DamageInCopy && !skipDamaged ? withRemedy(error, "skipDamaged") : error;
  });
  const recovered = new Set(found.map(({ log }) => log.kind));
  return {
    installation: marker.id,
    objects: marker.objects,
    source,
    tally,
    kinds: recovered,
    omitted,
    unarchived,
  };
}

/** `init` makes a prefix with a random name below the URL that it is given, and only the lost journal knew that. */
async function findPrefix(url: string): Promise<string> {
  const hasLogs = (folders: string[]): boolean => kinds.some((kind) => folders.includes(kind));
  const place = openObjects(url);
  const folders = await place.folders("");
  const found: string[] = hasLogs(folders) ? [url] : [];
  for (const folder of folders.filter((name) => found[0] !== url && /^[0-9a-f]{16}$/.test(name)))
    if (hasLogs(await place.folders(folder))) found.push(`${url}/${folder}`);
  if (found.length === 0) throw new OperatorError(`${url} has no objects of a board or a realm`);
  const prefixes: string[] = [];
  for (const prefix of found) if (!(await isUnfinishedCopy(openObjects(prefix)))) prefixes.push(prefix);
  if (prefixes.length === 1) return prefixes[0] as string;
  if (prefixes.length === 0)
    throw new OperatorError(
      `${url} has only the part that an unfinished restore, recovery or move has copied; use the source of that`,
    );
  throw new OperatorError(
    `${url} has the objects of several installations; give one of ${prefixes.join(", ")}`,
  );
}

/** Reading objects asks nothing else of a store. */
function sourceStorage(objects: ObjectPlace, log: LogId): LogStorage {
  return commandStorage({ objects } as Pick<Store, "objects"> as Store, log);
}

/** The latest first. A failover can have made two histories, and then the one that went further counts. */
async function markersOf(
  objects: ObjectPlace,
  log: LogId,
): Promise<{ checkpoints: Checkpoint[]; unreadable?: string }> {
  const names = (await objects.list(log)).filter(isMarker).sort((a, b) => epochOf(b) - epochOf(a));
  const read = await pLimit(logsAtOnce).map(names, (name) => readMarker(objects, log, name));
  const checkpoints = read
    .filter((checkpoint) => checkpoint !== undefined)
    .sort(({ head: a }, { head: b }) => b.incarnation - a.incarnation || b.position - a.position);
  return {
    checkpoints,
    ...(names[0] && !read[0] && { unreadable: `the marker ${names[0]} cannot be read` }),
  };
}

/**
 * Of the markers of the latest head, the first whose objects are all there, or else what is wrong. An earlier head would
 * lose more than the lag. A log with no marker has had nothing archived.
 */
async function latestWhole(
  storage: LogStorage,
  checkpoints: Checkpoint[],
  readsObjects: boolean,
): Promise<Checkpoint | string | undefined> {
  let problem: string | undefined;
  for (const checkpoint of checkpoints.filter(({ head }) => head.hash === checkpoints[0]?.head.hash)) {
    try {
      await requireListed(storage, await rootOf(storage, checkpoint));
      if (readsObjects) await copy(storage, checkpoint, () => {});
      if (!pointerOf(checkpoint)?.blobsLeft) return checkpoint;
      problem = "some of its blocks were only in the journal";
    } catch (error) {
      if (!(error instanceof ObjectDamaged)) throw error;
      problem = error.message;
    }
  }
  return problem;
}

function rootOf(storage: LogStorage, checkpoint: Checkpoint): Promise<Root> {
  return readRoot(storage, (pointerOf(checkpoint) as Pointer).root, checkpoint.head.position);
}

async function copy(storage: LogStorage, checkpoint: Checkpoint, take: TakePart): Promise<void> {
  const { head } = checkpoint;
  await take({ type: "log", log: storage.log, start: head, checkpoint });
  await readObjects(storage, pointerOf(checkpoint) as Pointer, await rootOf(storage, checkpoint), take);
  await take({ type: "end", head });
}
