import { type Entry, type Head, recordsOf, sealEntry } from "#journal/entry";
import { type Journal, JournalUnavailable, type LogId } from "#journal/journal";
import { type IncarnationStart, Unsupported } from "../machine.ts";
import type { Runtime } from "./runtime.ts";

/** The one record of the entry that begins an incarnation. `v` is the format that wrote it. */
type IncarnationRecord = Pick<IncarnationStart, "at" | "discardsThrough"> & { v: 1 | 2 };

/**
 * A position above any that a log can have issued by time `at`, even in history that is now lost: no log
 * takes a million records a second. It stays below 2^53 until the year 2255.
 */
export function positionAbove(at: number): number {
  return at * 1000;
}

/** Its number is its time too, so that it is above those of lost incarnations, which nodes and markers may still know. */
export function incarnationEntry(after: Head, id: string, start: IncarnationStart): Entry {
  const { at, discardsThrough } = start;
  const record: IncarnationRecord = { v: 2, at, discardsThrough };
  return sealEntry(after, id, [JSON.stringify(record)], {
    incarnation: Math.max(after.incarnation + 1, Math.floor(at)),
    position: start.position,
  });
}

/** For an entry whose predecessor has been trimmed, so that their heads cannot be compared. */
export function beginsIncarnation({ payload }: Entry): boolean {
  return /^\{"v":\d+,"at":\d+(,"discardsThrough":\d+)?\}$/.test(payload.toString("latin1", 0, 96));
}

export function incarnationStart(entry: Entry): IncarnationStart {
  const { v, at, discardsThrough }: IncarnationRecord = JSON.parse(recordsOf(entry)[0] as string);
  if (v !== 1 && v !== 2) throw new Unsupported(`its version is ${v}`);
  return { position: entry.first, at, discardsThrough, isOfFormat1: v === 1 };
}

/** Room for the positions issued after the last one known, where the clock has gone back and bounds nothing. */
const positionMargin = 2 ** 32;

/**
 * Where an incarnation begins at time `at`. It keeps to the clock whenever it can, because a later restore from
 * an older backup has only the clock to tell how far this log has gone.
 */
export function positionBeyond(highestKnown: number, at: number): number {
  return positionAbove(at) > highestKnown ? positionAbove(at) : highestKnown + positionMargin;
}

export type LossAcceptance =
  | { kind: "accepted"; survivedThrough: number; confirmedThrough: number; position: number }
  | { kind: "notQuarantined" };

/** Ends a quarantine by beginning a new incarnation on what survived. Throws if the journal does not confirm it. */
export async function acceptLoss(
  journal: Journal,
  log: LogId,
  at: number,
  runtime: Pick<Runtime, "uniqueId">,
): Promise<LossAcceptance> {
  const { head, quarantine } = await journal.read(log, 0, 0);
  if (!quarantine) return { kind: "notQuarantined" };
  const position = positionBeyond(Math.max(head.position, quarantine.position), at);
  const entry = incarnationEntry(head, runtime.uniqueId(), { position, at });
  const outcome = await journal.append(log, head, entry, { writer: entry.id, liftQuarantine: true });
  if (outcome.kind !== "accepted") {
    throw new JournalUnavailable(`the new incarnation was not confirmed (${outcome.kind}); try again`);
  }
  return {
    kind: "accepted",
    survivedThrough: head.position,
    confirmedThrough: quarantine.position,
    position,
  };
}
