import pLimit from "p-limit";
import { machines } from "#authority/machines";
import { queueOf } from "#authority/replica/runtime";
import { logsOf } from "#journal/every-log";
import type { ListedLog, LogId } from "#journal/journal";
import { pointerOf } from "#storage/checkpoint";
import { writeMarker } from "#storage/markers";
import { repeat, type Timers } from "./clock.ts";
import type { NodeContext } from "./context.ts";
import { kindsServed } from "./idle-logs.ts";

const scansPerLag = 4;
/** How many scans after it has seen a write a node flushes it. Others leave it to the writer, which has the log cached. */
const scansWaited = { writer: 1, other: 2 };
const logsAtOnce = 16;
/** A scan spreads its logs over this share of the time to the next, since a burst of flushes holds up requests. */
const spreadShare = 1 / 2;
const spacingMsMax = 250;

/** A scan that saw all the logs, and when it began. */
interface Listing {
  number: number;
  at: number;
}

interface Tracked {
  /** The position of the latest checkpoint that this node knows to have a marker. */
  archived: number;
  /** A later position, the listing that showed it, and the last one of which all is archived. */
  behind?: { position: number; shownBy: Listing; since: Listing } | undefined;
}

/**
 * Keeps the objects within `archiveLagMs` of the journal, so that `recover` loses no more than that. It goes by the
 * journal's listing, so it does not matter which node wrote a log, or whether that one still runs. Answers what gives
 * the lag: every write that is older is in the objects.
 */
export function archiveInTime(node: NodeContext, timers: Timers): () => number {
  const { store, settings, replicas, draining } = node;
  const inTurn = pLimit(logsAtOnce);
  const periodMs = settings.archiveLagMs / scansPerLag;
  let tracked = new Map<string, Tracked>();
  let latest: Listing = { number: 0, at: timers.elapsed() };
  /** How long the last scan took to begin its work, which counts as part of the pause after it. */
  let spreadMs = 0;

  async function scan(): Promise<void> {
    const listing = { number: latest.number + 1, at: timers.elapsed() };
    spreadMs = 0;
    const next = new Map<string, Tracked>();
    const due: (() => Promise<void>)[] = [];
    for (const kind of store.installation.objects ? kindsServed(settings) : []) {
      for await (const listed of logsOf(store.journal, kind)) {
        if (isAtRest(listed)) continue;
        const log = { kind, name: listed.name };
        const own = tracked.get(queueOf(log)) ?? { archived: 0 };
        next.set(queueOf(log), own);
        if (own.archived >= listed.position) continue;
        own.behind ??= { position: listed.position, shownBy: listing, since: latest };
        due.push(() => archive(log, listed, own, listing));
      }
    }
    [tracked, latest] = [next, listing];
    await spreadOut(due);
  }

  async function spreadOut(due: (() => Promise<void>)[]): Promise<void> {
    const began = timers.elapsed();
    const spacingMs = Math.min((periodMs * spreadShare) / due.length, spacingMsMax);
    const begun: Promise<void>[] = [];
    for (const work of due) {
      const waitMs = began + begun.length * spacingMs - timers.elapsed();
      if (waitMs > 0 && !draining.aborted)
        await new Promise<void>((resolve) => timers.after(waitMs, resolve));
      begun.push(inTurn(work).catch(() => {}));
    }
    spreadMs = timers.elapsed() - began;
    await Promise.all(begun);
  }

  async function archive(log: LogId, listed: ListedLog, own: Tracked, listing: Listing): Promise<void> {
    const behind = own.behind as NonNullable<Tracked["behind"]>;
    const scans = listing.number - behind.since.number - 1;
    const flushed = flushedThrough(listed);
    if (draining.aborted) return;
    if (flushed < behind.position) {
      if (scans < (replicas.peek(log)?.hasOwnTail ? scansWaited.writer : scansWaited.other)) return;
      await replicas.get(log, machines[log.kind]).flushThrough(listed.position);
    }
    // Unlike a listing, a read is as durable as an append.
    const page = await store.journal.read(log, 0, 0);
    await writeMarker({ store, log }, page.checkpoint);
    own.archived = flushedThrough(page);
    if (own.archived < behind.position) return;
    const rest = { position: listed.position, shownBy: listing, since: behind.shownBy };
    own.behind = own.archived < listed.position ? rest : undefined;
  }

  // The health check already tells of a journal that is down.
  const stop = repeat(
    timers,
    () => Math.max(periodMs - spreadMs, 0),
    () => scan().catch(() => {}),
  );
  draining.addEventListener("abort", stop);
  return () => {
    let oldest = latest.at;
    for (const { behind } of tracked.values()) oldest = Math.min(oldest, behind?.since.at ?? oldest);
    return store.installation.objects ? timers.elapsed() - oldest : 0;
  };
}

function flushedThrough({ checkpoint }: Pick<ListedLog, "checkpoint">): number {
  return checkpoint && pointerOf(checkpoint) ? checkpoint.head.position : 0;
}

/** A checkpoint loses its mark only by a sweep, which writes its marker first. */
function isAtRest(listed: ListedLog): boolean {
  return flushedThrough(listed) === listed.position && !pointerOf(listed.checkpoint)?.mark;
}
