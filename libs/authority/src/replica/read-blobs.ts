import { taskOf } from "#protocol/task";
import { pointerOf } from "#storage/checkpoint";
import type { Snapshot } from "../machine.ts";
import { flushedBlob } from "./blobs.ts";
import type { Replica } from "./replica.ts";
import { type ReadResult, refusal, refusalFor } from "./result.ts";

type Blobs = (Buffer | undefined)[];

/**
 * Each blob, from wherever it lies, or undefined if the log has none of that digest. The caller must check the bytes.
 * Blobs only move from the journal to a manifest, so one that is on its way is found by looking in that order.
 */
export async function readBlobs<Rec>(
  replica: Replica<Rec>,
  digests: readonly string[],
): Promise<ReadResult<Blobs>> {
  const { store, log } = replica.loader.storage;
  const fill = (found: Blobs, head: Snapshot): Promise<ReadResult<Blobs>> =>
    replica.reads.ask(
      ({ state }) => taskOf(() => digests.map((digest, index) => found[index] ?? flushedBlob(state, digest))),
      head,
    );
  try {
    const inJournal = digests.length === 0 ? [] : await store.blobs.get(log, digests);
    const known = await fill(inJournal, replica.cached);
    if (known.kind === "refused" || !known.reply.includes(undefined)) return known;
    const { checkpoint } = await store.journal.read(log, 0, 0);
    if (!checkpoint || !pointerOf(checkpoint)) return known;
    const latest = await replica.reads.latest();
    if (latest.kind === "refused") return latest;
    return latest.reply.state.base.position < checkpoint.head.position
      ? refusal("unavailable", "the latest checkpoint could not be loaded")
      : fill(known.reply, latest.reply);
  } catch (error) {
    return refusalFor(error);
  }
}
