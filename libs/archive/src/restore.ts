import { positionBeyond } from "#authority/replica/incarnation";
import type { LogKind } from "#journal/journal";
import type { Marker } from "#journal/marker";
import { OperatorError } from "#operator/messages";
import { clockSkewMsMax } from "#protocol/conditions";
import { type BackupSummary, readBackup } from "./backup-file.ts";
import { type PartOf, type TakePart, Tally } from "./parts.ts";
import { clocksDisagree, withRemedy } from "./problems.ts";
import { Target, type TargetSettings } from "./target.ts";

export interface Restored {
  installation: string;
  objects: string | undefined;
  backup: BackupSummary;
  tally: Tally;
  kinds: Set<LogKind>;
  omitted: PartOf<"omitted">[];
}

/**
 * Fills an empty store. The file is read twice, so that a damaged one never touches the store. Each log begins
 * its new incarnation when a node first loads it, as do the logs that the backup never knew.
 */
export async function restore(path: string, settings: TargetSettings): Promise<Restored> {
  const tally = new Tally();
  const kinds = new Set<LogKind>();
  const omitted: Restored["omitted"] = [];
  const backup = await readBackup(path, (part) => {
    tally.take(part);
    if (part.type === "log") kinds.add(part.log.kind);
    if (part.type === "omitted") omitted.push(part);
  });

  const marker = await fillAnew(settings, `backup:${backup.digest}`, backup.positionMax, async (take) => {
    const { digest } = await readBackup(path, take);
    if (digest !== backup.digest) throw new OperatorError(`${path} changed while it was being read`);
  });
  return { installation: marker.id, objects: marker.objects, backup, tally, kinds, omitted };
}

/** Fills a store from something that may lack later writes. It has seen no position above `positionMax`. */
export function fillAnew(
  settings: TargetSettings,
  origin: string,
  positionMax: number,
  load: (take: TakePart) => Promise<void>,
): Promise<Marker> {
  return Target.use(settings, async (target) => {
    const at = Date.now();
    const restored = { at, position: positionBeyond(positionMax, at) };
    const marker = await target.claim({ origin, restored }, settings.installation);
    // A store tells its time only once it has a marker, which by then holds the time of this restore.
    const aheadMs = (marker.restored?.at ?? at) - (await target.backend.open(marker).time());
    if (aheadMs > clockSkewMsMax) throw clocksDisagree(aheadMs, "empty the store, and run this again");
    await target.fill(marker, load).catch((error) => {
      throw withRemedy(error, "repeat");
    });
    return marker;
  });
}
