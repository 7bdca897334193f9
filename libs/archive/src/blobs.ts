import { nativeBlockDigest } from "#authority/realm/signatures";
import { blobs } from "#authority/realm/tables";
import { Damage } from "#authority/replica/replay";
import { lookUpAll, scanTable } from "#storage/scan";
import type { TakePart } from "./parts.ts";
import type { Replay } from "./replay.ts";

/** At most a mebibyte. */
const blobsPerRead = 16;
/** How often a realm's collection of blocks is caught up with. */
const roundsMax = 50;

/**
 * Hands over the blobs of the realm that `replay` has come to. One that is missing may have been collected since, so
 * `catchUp` moves the replay on until none is. Answers false if that did not come about.
 */
export async function readBlobs(
  replay: Replay,
  take: TakePart,
  catchUp: () => Promise<void>,
): Promise<boolean> {
  const { loader } = replay;
  const { store, log } = loader.storage;
  const missing = new Set<string>();

  async function fetch(wanted: string[]): Promise<void> {
    for (let from = 0; from < wanted.length; from += blobsPerRead) {
      const keys = wanted.slice(from, from + blobsPerRead);
      const found = await store.blobs.get(log, keys);
      for (const [index, key] of keys.entries()) {
        const bytes = found[index];
        if (!bytes) missing.add(key);
        else if (nativeBlockDigest(bytes) === key) await take({ type: "blob", key, bytes });
        else throw new Damage(replay.head.position, `block ${key} does not match its digest`);
      }
    }
  }

  for await (const rows of scanTable(loader, replay.state, blobs)) await fetch(rows.map(([key]) => key));
  for (let round = 0; missing.size > 0; round++) {
    const { state: before, head } = replay;
    await catchUp();
    const changes = replay.state.changesSince(blobs, head.position);
    if (!changes || round === roundsMax) return false;
    const changed = new Map(changes);
    const lost = [...missing].find((key) => !changed.has(key));
    if (lost !== undefined) throw new Damage(replay.head.position, `block ${lost} is missing`);

    for await (const rows of lookUpAll(loader, before, blobs, [...changed.keys()])) {
      const wanted: string[] = [];
      for (const [key, earlier] of rows) {
        const wasTaken = !missing.delete(key) && earlier !== undefined;
        const isLive = changed.get(key) !== undefined;
        if (isLive && !wasTaken) wanted.push(key);
        if (wasTaken && !isLive) await take({ type: "blobGone", key });
      }
      await fetch(wanted);
    }
  }
  return true;
}
