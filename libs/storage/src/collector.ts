// Deletes the objects that a log no longer needs, in two steps. A commit first marks: it raises the floor, so that
// no older upload can be committed any more, and notes its own root. Whatever is below that floor and not in that
// root can never be needed again. It is swept after a wait, which is for readers of older roots, and for a Redis
// failover that would undo the mark.
import type { Checkpoint, LogId } from "#journal/journal";
import type { LeaseId } from "#journal/leases";
import { type Pointer, pointerOf, readRoot } from "./checkpoint.ts";
import type { Committer } from "./committer.ts";
import { epochOf, type LogStorage, ObjectGone } from "./log-objects.ts";
import { isMarker, writeMarker } from "./markers.ts";
import { allObjectsOf } from "./restore-points.ts";

/** Leases on objects are kept apart from a realm's own. No log has such a name. */
function readersOf({ kind, name }: LogId): LogId {
  return { kind, name: `${name}.readers` };
}

/** A mark from the future was made before the clock was set back. */
export function isSweepDue({ mark }: Pointer, now: number, waitMs: number): boolean {
  return mark !== undefined && Math.abs(now - mark.at) >= waitMs;
}

/** Sweeps if that is due, and marks again unless all is now clean. */
export async function collect(committer: Committer, waitMs: number): Promise<void> {
  const { storage, knowledge } = committer;
  const known = knowledge.latest.pointer;
  if (!known?.mark) return;
  const now = await storage.store.time();
  if (!isSweepDue(known, now, waitMs)) return;
  // Only a mark that the journal still has after the wait is safe from a failover.
  const { checkpoint } = await storage.store.journal.read(storage.log, 0, 0);
  const pointer = pointerOf(checkpoint);
  const mark = pointer?.mark;
  if (!mark || !isSweepDue(pointer, now, waitMs)) return;
  const oldestRead = await storage.store.leases.oldestPosition(readersOf(storage.log));
  if (oldestRead !== undefined && oldestRead <= mark.position) return;

  const left = await sweep(
    committer,
    checkpoint as Checkpoint,
    await storage.store.objects.list(storage.log),
  );
  await committer.repoint(async (next, head) => {
    if (next.mark?.at !== mark.at) return undefined;
    if (left === undefined || next.root[0] !== mark.root[0]) return committer.marked(next, head);
    // While a mark stays, some node will look at the log again, and take up a merge that has died.
    if (left === 0 && !committer.isUploading) return { ...next, mark: undefined };
    // Objects that keep coming are a long merge's, which a higher floor would shut out.
    if (left > (mark.uploads ?? 0)) return { ...next, mark: { ...mark, at: now, uploads: left } };
    return committer.marked(next, head);
  });
}

/**
 * Deletes at once all that the log's root does not name, whoever is reading or uploading it. The mark stays, so that
 * an upload which lands late is found. Answers false if the log has been committed to all the while.
 */
export async function collectNow(committer: Committer): Promise<boolean> {
  const { store, log } = committer.storage;
  const names = await store.objects.list(log);
  // After a failover, there may be objects of epochs that the journal has yet to reach.
  const above = names.reduce((epoch, name) => Math.max(epoch, epochOf(name) + 1 || 0), 0);
  const marked = await committer.repoint((next, head) => {
    const epoch = Math.max(next.epoch, above);
    return committer.marked({ ...next, epoch, floor: epoch }, head);
  });
  if (marked) await sweep(committer, marked, names);
  return marked !== undefined;
}

/** Answers how many objects are left that the marked root does not name, if it could tell. */
async function sweep(
  { storage, knowledge }: Committer,
  checkpoint: Checkpoint,
  names: string[],
): Promise<number | undefined> {
  const pointer = pointerOf(checkpoint) as Pointer;
  // Older markers name what is about to go.
  await writeMarker(storage, checkpoint);
  const { root: address, position } = pointer.mark as NonNullable<Pointer["mark"]>;
  const { latest } = knowledge;
  const isLatest = latest.pointer?.root[0] === address[0];
  const live = await (isLatest ? Promise.resolve(latest.root) : readRoot(storage, address, position))
    .then((root) => allObjectsOf(storage, root))
    .catch((error) => {
      // Another node has swept a later mark.
      if (error instanceof ObjectGone) return undefined;
      throw error;
    });
  if (!live) return undefined;
  live.add(address[0]);
  const unnamed = names.filter((name) => !live.has(name) && !isMarker(name) && !Number.isNaN(epochOf(name)));
  const garbage = unnamed.filter((name) => epochOf(name) < pointer.floor);
  const doomed = garbage.concat(names.filter((name) => isMarker(name) && epochOf(name) < pointer.epoch));
  if (doomed.length > 0) await storage.store.objects.delete(storage.log, doomed);
  return unnamed.length - garbage.length;
}

/** Well within the shortest wait before a sweep. */
const unleasedMsMax = 1000;
const leaseMs = 60_000;
const leaseTerms = { idleMs: leaseMs, lifeMsMax: leaseMs, perOwnerMax: 1 };

/** Keeps a root's objects from being swept while a long read goes on. Only an erasure overrides it. */
export class ReadLease {
  #renewAt: number;
  /** The latest. Those before it end by themselves. */
  #id: LeaseId | undefined;

  /** `position` is that of the root's manifest. `now` is a clock that never jumps. */
  constructor(
    private readonly storage: LogStorage,
    private readonly position: number,
    private readonly now: () => number,
    leasesAtOnce = false,
  ) {
    this.#renewAt = now() + (leasesAtOnce ? 0 : unleasedMsMax);
  }

  /** Call it often. A read that cannot get a lease goes on, and fails only if it then finds an object gone. */
  async keep(): Promise<void> {
    if (this.position === 0 || this.now() < this.#renewAt) return;
    this.#renewAt = this.now() + leaseMs / 4;
    const { store, log, uniqueId } = this.storage;
    const held = { position: this.position, subject: "" };
    this.#id = { owner: uniqueId(), id: "read" };
    await store.leases.open(readersOf(log), this.#id, held, leaseTerms).catch(() => {
      this.#renewAt = this.now() + unleasedMsMax;
    });
  }

  /** Lets collection go on. A later `keep` takes a new lease. */
  async release(): Promise<void> {
    const id = this.#id;
    if (!id) return;
    this.#id = undefined;
    this.#renewAt = this.now();
    await this.storage.store.leases.close(readersOf(this.storage.log), id, leaseTerms).catch(() => {});
  }
}
