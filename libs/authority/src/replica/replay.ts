import { type Entry, type Head, hashOf, partsOf } from "#journal/entry";
import type { Task } from "#protocol/task";
import type { Draft, Total } from "#state/state";
import { Missing } from "#state/stored-table";
import { table } from "#state/table";
import { type IncarnationStart, type Machine, Unsupported } from "../machine.ts";
import { incarnationStart } from "./incarnation.ts";
import { LogStopped } from "./result.ts";

export interface Positioned<Rec> {
  position: number;
  record: Rec;
}

/** What a log holds cannot be replayed. `verify` prints `position` and then `fault`, which need not repeat it. */
export class Damage extends LogStopped {
  constructor(
    readonly position: number,
    message: string,
    readonly fault = message,
    reason: "corrupt" | "unsupported" = "corrupt",
  ) {
    super(reason, message);
  }
}

/** Checks that `entry` matches its hash, and that it follows `head` if that is known. */
export function* checkEntry(head: Head | undefined, entry: Entry): Task {
  const position = head ? head.position + 1 : entry.first;
  if ((yield* hashOf(entry)) !== entry.head.hash) {
    const how = "does not match its hash";
    throw new Damage(position, `the entry at position ${entry.first} ${how}`, `the entry ${how}`);
  }
  if (!head) return;
  const inPlace =
    entry.head.incarnation === head.incarnation
      ? entry.first === position
      : entry.head.incarnation > head.incarnation && entry.first >= position;
  if (inPlace && entry.previous === head.hash) return;
  throw new Damage(position, `the history breaks off after position ${head.position}`);
}

const newline = 0x0a;

export function* parseRecords<Rec>(machine: Machine<Rec>, entry: Entry): Task<Positioned<Rec>[]> {
  const { first } = entry;
  const payload = partsOf(entry).records;
  const records: Positioned<Rec>[] = [];
  for (let start = 0, position = first; start <= payload.length; position++) {
    const found = payload.indexOf(newline, start);
    const end = found < 0 ? payload.length : found;
    const record = yield* machine.decode(payload.subarray(start, end));
    position += machine.skips?.(record) ?? 0;
    records.push({ position, record });
    start = end + 1;
    yield;
  }
  return records;
}

/** One that discards reads nothing, so it leads to the same state whatever was there, and whether it can be read or not. */
function beginIncarnation<Rec>(
  machine: Machine<Rec>,
  state: Draft,
  start: IncarnationStart,
  after: Head,
): void {
  const { discardsThrough } = start;
  if (discardsThrough !== undefined) for (const name of state.tableNames()) state.clear(table(name));
  machine.reincarnate(state, start, after.position);
  if (discardsThrough !== undefined) machine.discard(state, start, discardsThrough);
}

/**
 * Checks that `entry` follows `head`, applies it to `state`, and answers the machine's records in it.
 * An entry's note has the totals of the tables that it wrote, so that the rows which it replaced need not be read.
 * With `recounts`, as for an entry that has no note, they are read all the same.
 */
export function* replayEntry<Rec>(
  machine: Machine<Rec>,
  state: Draft,
  head: Head,
  entry: Entry,
  recounts = false,
): Task<Positioned<Rec>[]> {
  yield* checkEntry(head, entry);
  state.at = entry.first;
  try {
    const { note } = partsOf(entry);
    const totals: Total[] | undefined = note === undefined || recounts ? undefined : JSON.parse(note);
    state.keepsTotals = totals === undefined;
    if (entry.head.incarnation > head.incarnation) {
      beginIncarnation(machine, state, incarnationStart(entry), head);
      return [];
    }
    const records = yield* parseRecords(machine, entry);
    for (const { position, record } of records) {
      state.at = position;
      yield* machine.apply(state, record, position);
      yield;
    }
    if (totals) state.setTotals(totals);
    return records;
  } catch (error) {
    if (error instanceof Missing) throw error;
    // A parser's message quotes what it read, which may be a row.
    const why = error instanceof SyntaxError ? "it is not JSON" : (error as Error).message;
    const message = `the record at position ${state.at} cannot be applied: ${why}`;
    throw new Damage(entry.first, message, message, error instanceof Unsupported ? "unsupported" : "corrupt");
  }
}
