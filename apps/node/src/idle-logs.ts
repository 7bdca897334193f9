import pLimit from "p-limit";
import { blobsLeft } from "#authority/blob-tables";
import type { Overlay } from "#authority/machine";
import { machines } from "#authority/machines";
import { emitIdleRound } from "#authority/realm/maintenance";
import type { RealmRecord } from "#authority/realm/records";
import { collectAfterMs } from "#authority/replica/environment";
import { logsOf } from "#journal/every-log";
import type { ListedLog, LogId, LogKind } from "#journal/journal";
import { pointerOf } from "#storage/checkpoint";
import { isSweepDue } from "#storage/collector";
import { isExpiryDue } from "#storage/restore-points";
import { runJob } from "./boards/jobs.ts";
import { repeat, type Timers } from "./clock.ts";
import type { NodeContext } from "./context.ts";

/** Each may have to be loaded. */
const logsAtOnce = 4;
const tailsPauseMs = 500;

export function kindsServed({ surface }: NodeContext["settings"]): LogKind[] {
  return surface === "both" ? ["board", "realm"] : [surface === "boards" ? "board" : "realm"];
}

/**
 * Looks through the journal for logs that have come to rest, takes their tails out of it, and collects their replaced
 * objects. Every node does, so that it does not matter which wrote a log, or whether that one still runs. Whoever comes
 * first leaves nothing for the others.
 */
export function restIdleLogs(node: NodeContext, timers: Timers): void {
  const { store, settings, replicas, clock, draining } = node;
  const { idleMs } = settings;
  const waitMs = collectAfterMs(node);
  const inTurn = pLimit(logsAtOnce);
  /** For each log that has something left to do: its position, and since when it has been seen there. */
  let seen = new Map<string, { position: number; since: number }>();

  async function scan(): Promise<void> {
    const before = seen;
    const now = new Map<string, { position: number; since: number }>();
    const resting: Promise<unknown>[] = [];
    for (const kind of kindsServed(settings)) {
      for await (const listed of logsOf(store.journal, kind)) {
        if (draining.aborted) return;
        if (!hasWorkLeft(listed) && !hasExpired(listed)) continue;
        const { name, position } = listed;
        const earlier = before.get(`${kind} ${name}`);
        const since = earlier?.position === position ? earlier.since : timers.elapsed();
        now.set(`${kind} ${name}`, { position, since });
        if (timers.elapsed() - since < idleMs || !(isDue(listed) || hasExpired(listed))) continue;
        resting.push(inTurn(() => rest({ kind, name })));
      }
    }
    seen = now;
    await Promise.all(resting);
  }

  /** A flush takes only so many blobs from the journal, and the next needs a new record. */
  async function rest(log: LogId): Promise<void> {
    if (draining.aborted) return;
    const replica = replicas.get(log, machines[log.kind]);
    // A board that nobody writes may have a job whose node has died. It comes to rest once that has ended.
    if (log.kind === "board" && (await replica.read()).kind === "settled" && runJob(node, log.name)) return;
    for (let left = Number.POSITIVE_INFINITY; (await replica.rest()) && !draining.aborted; ) {
      const before = left;
      left = replica.cached.state.size(blobsLeft);
      if (left === 0 || left >= before) return;
      await replica.submit((overlay) => emitIdleRound(overlay as Overlay<RealmRecord>, clock.now()));
    }
  }

  function isDue({ position, trimmedThrough, checkpoint }: ListedLog): boolean {
    const pointer = pointerOf(checkpoint);
    return (
      trimmedThrough < position || !pointer || !!pointer.blobsLeft || isSweepDue(pointer, clock.now(), waitMs)
    );
  }

  function hasExpired({ checkpoint }: ListedLog): boolean {
    const pointer = pointerOf(checkpoint);
    return !!pointer && isExpiryDue(pointer, clock.now(), settings.historyMs);
  }

  // The health check already tells of a journal that is down.
  const stop = repeat(timers, idleMs / 2, () => scan().catch(() => {}));
  draining.addEventListener("abort", stop);
}

/** Flushes the long tails of cached logs once their writes pause, so that a node which opens one has little to replay. */
export function flushQuietLogs({ replicas, draining }: NodeContext, timers: Timers): void {
  const inTurn = pLimit(logsAtOnce);
  const look = async (): Promise<void> => {
    const long = [...replicas.replicas()].filter((replica) => replica.hasLongTail);
    await Promise.allSettled(
      long.map((replica) => inTurn(() => (draining.aborted ? undefined : replica.flushIfQuiet()))),
    );
  };
  draining.addEventListener("abort", repeat(timers, tailsPauseMs, look));
}

function hasWorkLeft({ position, trimmedThrough, checkpoint }: ListedLog): boolean {
  const pointer = pointerOf(checkpoint);
  return position > 0 && (trimmedThrough < position || !pointer || !!pointer.mark || !!pointer.blobsLeft);
}
