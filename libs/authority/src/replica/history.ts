import type { Entry, Head } from "#journal/entry";
import { JournalUnavailable } from "#journal/journal";
import type { Task } from "#protocol/task";
import { readPage } from "#storage/archive";
import { pointerOf, type Root, readRoot } from "#storage/checkpoint";
import { type LogStorage, ObjectDamaged } from "#storage/log-objects";
import { pageAfter } from "#storage/restore-points";
import type { Machine } from "../machine.ts";
import type { Checkpoints } from "./checkpoints.ts";
import { type Environment, pageBytes, queueForPage } from "./environment.ts";
import { checkEntry, type Positioned, parseRecords } from "./replay.ts";
import { LogStopped, refusalFor } from "./result.ts";

/**
 * Reads a page of the records after `after`, up to a confirmed position. Both must lie in the log's current
 * incarnation. Answers undefined if the first of them is no longer retained, or lies in a page that is lost or damaged.
 */
export async function readHistory<Rec>(
  { runtime, observe }: Environment,
  storage: LogStorage,
  checkpoints: Checkpoints,
  machine: Machine<Rec>,
  { after, through }: { after: number; through: number },
): Promise<Positioned<Rec>[] | undefined> {
  const { store, log } = storage;
  const page = await store.journal.read(log, after, pageBytes);
  if (page.quarantine) throw new LogStopped("quarantined", page.quarantine.reason);
  if (page.head.position < through)
    throw new JournalUnavailable("the journal is behind a confirmed position");
  const isArchived = page.trimmedThrough > after;
  const found = isArchived
    ? await archivedAfter(storage, (await checkpoints.read(page.checkpoint)).root, after).catch((error) =>
        archivedUnlessLost(storage, after, error, () => observe(log, refusalFor(error))),
      )
    : page.entries;
  if (isArchived && found.length === 0) return undefined;
  if ((found[0]?.first ?? Number.POSITIVE_INFINITY) > after + 1) {
    throw new LogStopped("corrupt", `the entries after position ${after} are missing`);
  }
  // An archived page is larger than one of the journal.
  let bytes = 0;
  const last = found.findIndex(({ payload }) => {
    bytes += payload.length;
    return bytes >= pageBytes;
  });
  const entries = found.filter(({ first }, index) => first <= through && (last < 0 || index <= last));
  const records = await runtime.run(queueForPage(log, entries), recordsIn(machine, entries));
  return records.filter(({ position }) => position > after && position <= through);
}

/** The rest of the archived page that has the entry after `after`. None if that is not archived. */
export async function archivedAfter(storage: LogStorage, root: Root, after: number): Promise<Entry[]> {
  const page = await pageAfter(storage, root, after);
  return page ? (await readPage(storage, page)).filter(({ head }) => head.position > after) : [];
}

/**
 * A second try, which gives the page up if it fails again. By then the store has returned the latest root whole, and
 * that still names the page, so it has not been collected, and the store is not spoiling every reply.
 */
async function archivedUnlessLost(
  storage: LogStorage,
  after: number,
  failure: unknown,
  reportLoss: () => void,
): Promise<Entry[]> {
  if (!(failure instanceof ObjectDamaged)) throw failure;
  const { checkpoint } = await storage.store.journal.read(storage.log, 0, 0);
  const pointer = pointerOf(checkpoint);
  if (!checkpoint || !pointer) throw failure;
  const root = await readRoot(storage, pointer.root, checkpoint.head.position);
  return archivedAfter(storage, root, after).catch((error) => {
    if (!(error instanceof ObjectDamaged) || error.object !== failure.object) throw error;
    reportLoss();
    return [];
  });
}

function* recordsIn<Rec>(machine: Machine<Rec>, entries: Entry[]): Task<Positioned<Rec>[]> {
  const records: Positioned<Rec>[][] = [];
  let previous: Head | undefined;
  for (const entry of entries) {
    yield* checkEntry(previous, entry);
    previous = entry.head;
    records.push(yield* parseRecords(machine, entry));
  }
  return records.flat();
}
