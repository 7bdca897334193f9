import { randomUUID } from "node:crypto";
import { machines } from "#authority/machines";
import type { Head } from "#journal/entry";
import type { Checkpoint, LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { finish } from "#protocol/task";
import { type Manifest, rebase } from "#state/manifest";
import type { State } from "#state/state";
import {
  addressOf,
  checkpointFor,
  objectsIn,
  pointerVersion,
  type Root,
  type Summary,
} from "#storage/checkpoint";
import { epochOf, type LogStorage, shortId, type Upload } from "#storage/log-objects";
import { Resources } from "#storage/resources";

/** A command reads most blocks once. */
const blockCacheBytesMax = 16 * 1024 * 1024;

/** A log's storage for a command, which has its thread to itself. `beforeTask` is called often. */
export function commandStorage(store: Store, log: LogId, beforeTask?: () => Promise<void>): LogStorage {
  return {
    log,
    store,
    resources: new Resources({ blockCacheBytesMax }),
    async run(task) {
      await beforeTask?.();
      return finish(task);
    },
    uniqueId: randomUUID,
  };
}

export function stateOn({ resources }: LogStorage, manifest: Manifest): State {
  return finish(rebase(manifest, resources.cache));
}

/**
 * Stores the root of a log that has no checkpoint of format 2. The pointer is marked, so that the nodes collect
 * whatever an earlier attempt has left.
 */
export async function firstCheckpoint(
  upload: Upload,
  head: Head,
  { manifest, history, summary }: Pick<Root, "manifest" | "history"> & { summary: Summary },
): Promise<Checkpoint> {
  const { storage } = upload;
  const contents: Root = {
    definition: machines[storage.log.kind].definition,
    manifest,
    history,
    flushId: shortId(storage),
  };
  const root = addressOf(await upload.putPacked("root", Buffer.from(JSON.stringify(contents))));
  const mark = { at: await storage.store.time(), position: head.position, root };
  // The copies that a restore's record names have kept their epochs, and a restore point holds only those below its own.
  const epoch =
    [...objectsIn(manifest.runs)].reduce((a, name) => Math.max(a, epochOf(name)), upload.epoch) + 1;
  return checkpointFor(storage, head, {
    version: pointerVersion,
    root,
    epoch,
    floor: epoch,
    mark,
    ...summary,
  });
}
