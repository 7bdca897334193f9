import type { Entry, Head } from "#journal/entry";
import { type Task, taskOf } from "#protocol/task";
import { type ListedTable, type Manifest, planFlush, tidied, withoutGaps } from "#state/manifest";
import type { State } from "#state/state";
import { Archiver, type Retention } from "#storage/archive";
import type { HistoryPage, Root, Summary } from "#storage/checkpoint";
import { withLoads } from "#storage/hold";
import type { Loader } from "#storage/loader";
import { shortId, type Upload } from "#storage/log-objects";
import { writeChanges } from "#storage/run-writer";
import { blobsLeft } from "../blob-tables.ts";
import type { Machine, Snapshot } from "../machine.ts";
import { takeBlobs } from "./blobs.ts";
import { pageBytes } from "./environment.ts";
import { checkEntry } from "./replay.ts";

/**
 * What a flush has stored, to be committed on a manifest of the position that its state lay on. That may since have
 * been merged. After a failover it may also be one from before a merge, or another node's flush of the same position.
 */
export interface Flushed {
  summary: Summary;
  /** The blobs that the commit must remove from the journal. */
  takenBlobs: string[];
  /** Undefined if `earlier` lacks segments that the flush builds on. */
  manifestOn(earlier: Manifest): Manifest | undefined;
}

export async function summaryOf(loader: Loader, machine: Machine<unknown>, state: State): Promise<Summary> {
  const summary = await withLoads(loader, () => machine.summarize?.(state));
  return { ...summary, blobsLeft: state.size(blobsLeft) || undefined };
}

export async function storeChanges(
  upload: Upload,
  loader: Loader,
  machine: Machine<unknown>,
  snapshot: Snapshot,
): Promise<Flushed> {
  const { run, resources } = upload.storage;
  const { position } = snapshot;
  const { state, taken } = machine.liveBlobs
    ? await takeBlobs(loader, snapshot, machine.liveBlobs)
    : { state: snapshot.state, taken: [] };
  const summary = await summaryOf(loader, machine, state);
  const residence = { always: machine.resident, tableBytesMax: resources.residentTableBytesMax };
  const plan = await run(taskOf(() => planFlush(state, residence)));
  const written = await writeChanges(upload, plan, position);
  const adopted = plan.adopted.toReversed().map((segments) => ({ id: shortId(upload.storage), segments }));
  const manifestOn = ({ runs, tables, purgedAt }: Manifest): Manifest | undefined => {
    const listed = new Map(tables.map((table) => [table.name, table]));
    if ([...plan.kept].some((name) => listed.get(name)?.rows)) return undefined;
    const withDropped = (table: ListedTable): ListedTable => {
      const before = plan.kept.has(table.name) ? listed.get(table.name)?.dropped : undefined;
      return before ? { ...table, dropped: [...new Map([...before, ...(table.dropped ?? [])])] } : table;
    };
    const older = runs.map(({ id, segments }) => ({
      id,
      segments: segments.filter(({ table }) => plan.kept.has(table)),
    }));
    const own = purgedAt === state.base.purgedAt ? plan.tables : withoutGaps(plan.tables);
    return tidied({
      position,
      tables: own.map(withDropped),
      runs: [written, ...older, ...adopted],
      purgedAt,
    });
  };
  return { summary, takenBlobs: taken, manifestOn };
}

/** A usual tail in one read, since each read's check waits behind the log's requests. */
const archivedPageBytes = 4 * pageBytes;

function* checkEntries(previous: Head | undefined, entries: Entry[]): Task {
  for (const [at, entry] of entries.entries()) {
    yield* checkEntry(entries[at - 1]?.head ?? previous, entry);
    yield;
  }
}

/** Archives the entries from `root` to `head` that are to be retained. Undefined if another node has trimmed them. */
export async function storeHistory(
  upload: Upload,
  root: Root,
  { head, trimmedThrough }: { head: Head; trimmedThrough: number },
  retention: Retention,
  noteEntries?: (entries: Entry[]) => Task,
): Promise<HistoryPage[] | undefined> {
  const { store, log, run } = upload.storage;
  const range = { from: Math.max(root.manifest.position, trimmedThrough), through: head.position };
  const archiver = new Archiver(upload, root.history, range, retention);
  for (let previous: Head | undefined; archiver.after < head.position; ) {
    const { entries } = await store.journal.read(log, archiver.after, archivedPageBytes);
    if (entries.length === 0) return undefined;
    const wanted = entries.filter(({ first }) => first <= head.position);
    await run(checkEntries(previous, wanted));
    if (noteEntries) await run(noteEntries(wanted));
    previous = wanted.at(-1)?.head ?? previous;
    for (const entry of wanted) await archiver.add(entry);
    if (archiver.after < head.position && previous !== entries.at(-1)?.head) return undefined;
  }
  return archiver.finish();
}
