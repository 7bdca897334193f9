import { type Entry, type Head, isIntact, recordsOf } from "#journal/entry";
import type { Machine } from "../state/machine.ts";
import type { Draft } from "../state/state.ts";
import { incarnationStart } from "./incarnation.ts";
import { LogStopped } from "./result.ts";

export interface Positioned<Rec> {
  position: number;
  record: Rec;
}

export function assertIntact(entry: Entry): void {
  if (isIntact(entry)) return;
  throw new LogStopped("corrupt", `the entry at position ${entry.first} does not match its hash`);
}

export function assertExtends(head: Head, entry: Entry): void {
  const inPlace =
    entry.head.incarnation === head.incarnation
      ? entry.first === head.position + 1
      : entry.head.incarnation === head.incarnation + 1 && entry.first > head.position;
  if (inPlace && entry.previous === head.hash) return;
  throw new LogStopped("corrupt", `the history breaks off after position ${head.position}`);
}

export function parseRecords<Rec>(entry: Entry): Positioned<Rec>[] {
  return recordsOf(entry).map((text, index) => ({ position: entry.first + index, record: JSON.parse(text) }));
}

/** Checks that `entry` follows `head`, applies it to `state`, and answers the machine's records in it. */
export function replayEntry<Rec>(
  machine: Machine<Rec>,
  state: Draft,
  head: Head,
  entry: Entry,
): Positioned<Rec>[] {
  assertIntact(entry);
  assertExtends(head, entry);
  let at = entry.first;
  try {
    if (entry.head.incarnation > head.incarnation) {
      machine.reincarnate(state, incarnationStart(entry), head.position);
      return [];
    }
    const records = parseRecords<Rec>(entry);
    for (const { position, record } of records) {
      at = position;
      machine.apply(state, record, position);
    }
    return records;
  } catch (error) {
    // A parser's message quotes what it read, which may be a row.
    const why = error instanceof SyntaxError ? "it is not JSON" : (error as Error).message;
    throw new LogStopped("corrupt", `the record at position ${at} cannot be applied: ${why}`);
  }
}
