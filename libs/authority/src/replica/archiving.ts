// What flushes add to a log's archive, and the commits that keep the archive short.
import { type Entry, partsOf } from "#journal/entry";
import type { Task } from "#protocol/task";
import type { Archive, Root, Stored } from "#storage/checkpoint";
import type { Committer } from "#storage/committer";
import { type Event, mergeEvents, writeEvents } from "#storage/events";
import type { Loader } from "#storage/loader";
import type { Upload } from "#storage/log-objects";
import {
  endByAge,
  endBySize,
  expire,
  fold,
  isExpiryDue,
  isPointDue,
  latestStretch,
  type PastBounds,
  pointAt,
  stretchFrom,
} from "#storage/restore-points";
import type { Machine } from "../machine.ts";
import type { ReplicaSettings } from "./environment.ts";
import { beginsIncarnation } from "./incarnation.ts";
import { parseRecords } from "./replay.ts";

/** Of `checkpointBytesMin`, so that each flush of a busy log makes a point. */
const pointShare = 1 / 2;
/** Of the same: 128 pages by default, which a root lists in some tens of KiB. */
const partPagesShare = 1 / 8192;
const partPages = { min: 4, max: 128 };
/** A time further ahead of the journal's came from a wrong clock, and must not hold up expiry. */
const timeAheadMsMax = 60_000;
const timeWithinBytes = 128;

/** The time of a record of a machine that has a past, or of an incarnation's. It stands among the first fields. */
function timeAt(records: Buffer, start: number): number {
  return Number(/"at":(\d+)/.exec(records.toString("latin1", start, start + timeWithinBytes))?.[1] ?? 0);
}

/** The latest need not be the last record's, since each has the time at which its request began. */
export function timesOf(entry: Entry): { first: number; latest: number } {
  const { records } = partsOf(entry);
  const first = timeAt(records, 0);
  let latest = first;
  for (let end = records.indexOf("\n"); end >= 0; end = records.indexOf("\n", end + 1))
    latest = Math.max(latest, timeAt(records, end + 1));
  return { first, latest };
}

export function* eventsIn<Rec>(machine: Machine<Rec>, entry: Entry, take: (event: Event) => void): Task {
  const { past } = machine;
  if (!past?.mayHaveEvents(entry.payload) || beginsIncarnation(entry)) return;
  for (const { position, record } of yield* parseRecords(machine, entry)) {
    for (const subject of past.eventsOf(record)) take({ subject, position });
    yield;
  }
}

interface AdditionTerms extends PastBounds {
  checkpointBytesMin: number;
  /** By the journal's clock. */
  now: number;
  /** After a drop, nothing before the flush is kept. */
  beginsAnew: boolean;
}

/** One flush's addition to the archive of the root that it builds on. */
export class ArchiveAddition<Rec> {
  /** Whether that root becomes a restore point. */
  readonly makesPoint: boolean;
  readonly #events: Event[] = [];
  #firstAt: number | undefined;
  #lastAt = 0;

  constructor(
    private readonly machine: Machine<Rec>,
    base: Stored,
    private readonly terms: AdditionTerms,
  ) {
    const { checkpointBytesMin, now, beginsAnew } = terms;
    // A checkpoint of format 1 has no root to keep.
    const hasRoot = base.pointer !== undefined || base.checkpoint === undefined;
    this.makesPoint =
      hasRoot && !beginsAnew && isPointDue(base.root, checkpointBytesMin * pointShare, terms, now);
  }

  *note(entries: Entry[]): Task {
    for (const entry of entries) {
      const { first, latest } = timesOf(entry);
      this.#firstAt ??= first;
      this.#lastAt = Math.max(this.#lastAt, latest);
      if (!this.terms.beginsAnew) yield* eventsIn(this.machine, entry, (event) => this.#events.push(event));
      yield;
    }
  }

  /** Answers what gives the new archive, for the checkpoint that the flush is committed on. */
  async store(upload: Upload, position: number): Promise<(base: Stored) => Archive> {
    const run = await writeEvents(upload, this.#events, position);
    const { now, beginsAnew } = this.terms;
    const firstAt = Math.min(this.#firstAt ?? now, now + timeAheadMsMax);
    const lastAt = Math.min(this.#lastAt || now, now + timeAheadMsMax);
    return (base) => {
      const empty = { parts: [], points: [], events: [], at: base.checkpoint ? firstAt : 0, uploaded: 0 };
      const { parts, points, events, at, uploaded } = (!beginsAnew && base.root.archive) || empty;
      // Only as a point does a root stay. With its small tables, it can be far larger than what the flush wrote.
      const [, rootBytes = 0] = (this.makesPoint && base.pointer?.root) || [];
      return {
        parts,
        points: this.makesPoint ? [...points, pointAt(base, at, uploaded)] : points,
        events: [...run, ...events],
        at: Math.max(at, lastAt),
        uploaded: uploaded + rootBytes,
      };
    };
  }
}

export function withHistory(root: Root, changes: Pick<Root, "history" | "archive">): Root {
  return { ...root, ...changes, historyRevision: (root.historyRevision ?? 0) + 1 };
}

/** Before that, it can still be tidied. Otherwise one job after another would keep all of it for ever. */
function hasJobBegunWork({ job, manifest }: Root): boolean {
  return job !== undefined && (job.objects.length > 0 || manifest.purgedAt === job.began);
}

/** Expires, folds and merges what is due of a log's archive. It leaves that to a job which is working on it. */
export async function tidyArchive(
  committer: Committer,
  loader: Loader,
  settings: ReplicaSettings,
): Promise<void> {
  const { root: base, pointer } = committer.knowledge.latest;
  const { archive } = base;
  if (!archive || !pointer || hasJobBegunWork(base)) return;
  const { storage } = committer;
  const now = await storage.store.time();
  const historyMs = pointer.historyMs ?? settings.historyMs;
  const isOld = isExpiryDue(pointer, now, historyMs);
  const end = Math.max(
    isOld ? await endByAge(storage, base, now - historyMs) : 0,
    await endBySize(storage, base, settings.historyBytesMax),
  );
  const expires = isOld || end > 0;
  const pagesMin = Math.min(
    Math.max(settings.checkpointBytesMin * partPagesShare, partPages.min),
    partPages.max,
  );

  await committer.uploading(expires, async (upload) => {
    const kept = expires ? await expire(upload, archive, end) : { ...archive, from: 0 };
    const { parts, from } = await fold(upload, base, kept, pagesMin);
    const events = await mergeEvents(upload, loader, kept.events);
    if (!expires && parts === archive.parts && events === archive.events) return;
    await committer.commit(upload, (root) => {
      if (root.flushId !== base.flushId || root.historyRevision !== base.historyRevision) return undefined;
      if (!root.archive || hasJobBegunWork(root)) return undefined;
      const { points, history } = stretchFrom(latestStretch(root), from);
      return { root: withHistory(root, { history, archive: { ...root.archive, parts, points, events } }) };
    });
  });
}
