import { nativeBlockDigest } from "#authority/realm/signatures";
import { blobs } from "#authority/realm/tables";
import { flushedBlob, unflushedBlobs } from "#authority/replica/blobs";
import { Damage } from "#authority/replica/replay";
import type { State } from "#state/state";
import { withLoads } from "#storage/hold";
import { lookUpAll } from "#storage/scan";
import type { TakePart } from "./parts.ts";
import type { Replay } from "./replay.ts";

/** At most a mebibyte. */
const blobsPerRead = 16;
/** How often a realm's collection of blocks is caught up with. */
const roundsMax = 50;

/** What the nodes have done since the log was first read. */
export interface Later {
  /** Moves the replay on to the present head. */
  catchUp(): Promise<void>;
  /** The state of the present root, if there is one. */
  flushed(): Promise<State | undefined>;
}

/**
 * Hands over the blobs that the realm needs at the head of `replay`, unless they lie in the segments under it. One that
 * has left the journal was either flushed or collected, and then the head moves on. Answers false if that had no end.
 */
export async function readBlobs(replay: Replay, take: TakePart, later: Later): Promise<boolean> {
  const { loader } = replay;
  const { store, log } = loader.storage;
  const missing = new Set<string>();
  const blobIn = (state: State | undefined, key: string): Promise<Buffer | undefined> =>
    withLoads(loader, () => state && flushedBlob(state, key));

  async function fetch(wanted: string[]): Promise<void> {
    for (let from = 0; from < wanted.length; from += blobsPerRead) {
      const keys = wanted.slice(from, from + blobsPerRead);
      const found = await store.blobs.get(log, keys);
      // Blobs only move from the journal to a root, so the root must be read second.
      const flushed = found.includes(undefined) ? await later.flushed() : undefined;
      for (const [index, key] of keys.entries()) {
        if (!found[index] && (await blobIn(replay.state, key))) continue;
        const bytes = found[index] ?? (await blobIn(flushed, key));
        if (!bytes) missing.add(key);
        else if (nativeBlockDigest(bytes) === key) await take({ type: "blob", key, bytes });
        else throw new Damage(replay.head.position, `block ${key} does not match its digest`);
      }
    }
  }

  for await (const keys of unflushedBlobs(loader, replay.state, blobs)) await fetch(keys);
  for (let round = 0; missing.size > 0; round++) {
    const { state: before, head } = replay;
    await later.catchUp();
    const changes = replay.state.changesSince(blobs, head.position);
    if (!changes || round === roundsMax) return false;
    const changed = new Map(changes);
    const lost = [...missing].find((key) => !changed.has(key));
    if (lost !== undefined) throw new Damage(replay.head.position, `block ${lost} is missing`);

    for await (const rows of lookUpAll(loader, before, blobs, [...changed.keys()])) {
      const wanted: string[] = [];
      for (const [key, earlier] of rows) {
        const isCopied = !missing.delete(key) && earlier !== undefined;
        const isLive = changed.get(key) !== undefined;
        if (isLive && !isCopied) wanted.push(key);
        if (isCopied && !isLive) await take({ type: "blobGone", key });
      }
      await fetch(wanted);
    }
  }
  return true;
}
