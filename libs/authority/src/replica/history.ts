import type { Head } from "#journal/entry";
import { type Journal, JournalUnavailable, type LogId } from "#journal/journal";
import { pageBytes } from "./environment.ts";
import { assertExtends, assertIntact, type Positioned, parseRecords } from "./replay.ts";
import { LogStopped } from "./result.ts";

/**
 * Reads a page of the records after `after`, up to a confirmed position. Both must lie in the log's current
 * incarnation. Answers undefined if the first of them has been trimmed.
 */
export async function readHistory<Rec>(
  journal: Journal,
  log: LogId,
  after: number,
  through: number,
): Promise<Positioned<Rec>[] | undefined> {
  const page = await journal.read(log, after, pageBytes);
  if (page.quarantine) throw new LogStopped("quarantined", page.quarantine.reason);
  if (page.head.position < through)
    throw new JournalUnavailable("the journal is behind a confirmed position");
  if (page.trimmedThrough > after) return undefined;
  if ((page.entries[0]?.first ?? Number.POSITIVE_INFINITY) > after + 1) {
    throw new LogStopped("corrupt", `the entries after position ${after} are missing`);
  }
  let previous: Head | undefined;
  return page.entries
    .filter((entry) => entry.first <= through)
    .flatMap((entry) => {
      assertIntact(entry);
      if (previous) assertExtends(previous, entry);
      previous = entry.head;
      return parseRecords<Rec>(entry).filter(({ position }) => position > after && position <= through);
    });
}
