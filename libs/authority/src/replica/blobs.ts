// A blob enters the journal with its append. A flush copies it into the state, and the commit of that flush removes it
// from the journal. A key is its value's digest, so any copy is as good as another.
import { type Task, taskOf } from "#protocol/task";
import { pad } from "#state/padding";
import type { Draft, State } from "#state/state";
import { type Table, weighRow } from "#state/table";
import { withLoads } from "#storage/hold";
import type { Loader } from "#storage/loader";
import { scanTable } from "#storage/scan";
import { blobBytes, blobPlaces, blobsLeft, blobTables } from "../blob-tables.ts";
import type { Snapshot } from "../machine.ts";

/** What one flush takes, and so holds in memory. It is more than a tail has, so only format 1 leaves some behind. */
const takenBytesMax = 24 * 1024 * 1024;
/** The journal removes them in one step. */
const takenBlobsMax = 16_384;
/** Blobs that are fetched at once, of up to 64 KiB each. */
const blobsPerRead = 32;

/** A table whose keys are the digests that the log needs. Each append that stores a blob writes its row. */
export type LiveBlobs = Table<string, unknown>;

/** Undefined if the state's manifest does not have it. */
export function flushedBlob(state: State, digest: string): Buffer | undefined {
  const place = state.get(blobPlaces, digest);
  return place && Buffer.from(state.get(blobBytes, pad(place[0]) + digest) as string, "base64");
}

/** In batches, the live digests that the state's manifest may lack. A copy of the log needs these beside its objects. */
export async function* unflushedBlobs(
  loader: Loader,
  state: State,
  live: LiveBlobs,
): AsyncGenerator<string[]> {
  const { changed, wasEmptied } = changesOf(state, live);
  yield* inBatches([...changed].flatMap(([digest, row]) => (row === undefined ? [] : digest)));
  if (wasEmptied) return;
  for await (const rows of scanTable(loader, state, blobsLeft))
    yield* inBatches(rows.flatMap(([digest]) => (changed.has(digest) ? [] : digest)));
}

/** A table that has been emptied since the manifest is wholly in memory. */
function changesOf(state: State, live: LiveBlobs): { changed: Map<string, unknown>; wasEmptied: boolean } {
  const changes = state.changesSince(live, state.base.position);
  return { changed: new Map(changes ?? state.entries(live)), wasEmptied: !changes };
}

function* inBatches(digests: string[]): Iterable<string[]> {
  for (let from = 0; from < digests.length; from += blobsPerRead)
    yield digests.slice(from, from + blobsPerRead);
}

/**
 * The state to flush, with the journal's blobs in it and without those that have died, and the keys that its commit
 * must remove from the journal.
 *
 * The snapshot must not be older than the head at which its manifest was committed. That commit may have removed a
 * blob that was deleted and stored again after the manifest's position, and a snapshot from between the two would
 * delete the last copy.
 */
export async function takeBlobs(
  loader: Loader,
  { state, position }: Snapshot,
  live: LiveBlobs,
): Promise<{ state: State; taken: string[] }> {
  const { store, log, run } = loader.storage;
  const draft = state.fork();
  draft.at = position;
  /** `change` must read all that it needs before it writes. */
  const forEach = (digests: string[], change: (digest: string, index: number) => void): Promise<void> => {
    let next = 0;
    function* rest(): Task {
      for (; next < digests.length; next++) yield change(digests[next] as string, next);
    }
    const likely = (): ReturnType<State["needForRow"]>[] =>
      digests.flatMap((digest) => [
        state.needForRow(blobPlaces, digest),
        state.needForRow(blobsLeft, digest),
      ]);
    return withLoads(loader, () => run(rest()), likely);
  };

  const { changed, wasEmptied } = await run(taskOf(() => changesOf(state, live)));
  if (wasEmptied) for (const table of blobTables) draft.clear(table);
  const dead = [...changed].flatMap(([digest, row]) => (row === undefined ? digest : []));
  for (const digests of inBatches(dead)) await forEach(digests, (digest) => forget(draft, digest));

  const taken: string[] = [];
  let takenBytes = 0;
  for await (const digests of unflushedBlobs(loader, state, live)) {
    const hasRoom = takenBytes < takenBytesMax && taken.length < takenBlobsMax;
    if (!hasRoom && !changed.has(digests[0] as string)) break;
    const copies = hasRoom ? await store.blobs.get(log, digests) : [];
    await forEach(digests, (digest, index) => {
      const copy = copies[index];
      // The last commit may have removed the journal's copy of one that was stored again after the table was emptied.
      const bytes = copy ?? (wasEmptied ? flushedBlob(state, digest) : undefined);
      if (bytes) put(draft, digest, bytes);
      if (hasRoom) draft.delete(blobsLeft, digest);
      else draft.set(blobsLeft, digest, true);
      if (!copy) return;
      taken.push(digest);
      takenBytes += copy.length;
    });
  }
  return { state: draft, taken };
}

function forget(draft: Draft, digest: string): void {
  const place = draft.get(blobPlaces, digest);
  draft.delete(blobsLeft, digest);
  if (!place) return;
  draft.delete(blobBytes, pad(place[0]) + digest, place[1]);
  draft.delete(blobPlaces, digest);
}

/** A blob that was stored again replaces the earlier copy, which mends one that was damaged. */
function put(draft: Draft, digest: string, bytes: Buffer): void {
  forget(draft, digest);
  const [key, text] = [pad(draft.at) + digest, bytes.toString("base64")];
  draft.set(blobBytes, key, text);
  draft.set(blobPlaces, digest, [draft.at, weighRow(key, text)]);
}
