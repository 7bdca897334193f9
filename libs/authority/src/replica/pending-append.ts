import { withNote } from "#journal/entry";
import type { ReserveUse } from "#journal/journal";
import { finish, type Task } from "#protocol/task";
import type { Draft } from "#state/state";
import type { Attachments, Machine, Overlay, Snapshot } from "../machine.ts";
import type { Positioned } from "./replay.ts";
import { Refused } from "./result.ts";
import type { QueuedWrite } from "./write-queue.ts";

export interface Decided<Rec> {
  write: QueuedWrite<Rec>;
  reply: unknown;
  emitted: boolean;
  reclaims: boolean;
  /** Whether it has a record whose right to the journal's reserve is no better than the whole append's. */
  limitsReserve: boolean;
}

export interface Bounds {
  /** The append takes no further write once it is about this large. */
  appendBytesMax: number;
  /** The size from which the log grows no more, unless its machine has a limit of its own. */
  stateBytesMax: number;
  /** The tail, as a share of its bound. */
  backlog: number;
}

/** Whoever has queued the writes. */
export interface Queue<Rec> {
  /** Takes a write that must not be decided yet, and answers whether it did. */
  holdsBack(write: QueuedWrite<Rec>): boolean;
  /** Takes a write whose work threw. */
  threw(write: QueuedWrite<Rec>, error: unknown): void;
}

/** Thrown for a record that must wait until the tail has been flushed. */
export class TailTooLong {}

/** How far past `stateBytesMax` a record may take a log. A removal may at first take more than it frees. */
const growthShares = { none: 1, drain: 9 / 8, delete: 5 / 4, drop: Number.POSITIVE_INFINITY };
/** The same for the tail. A journal that is full takes no flush until something has been deleted. */
const tailShares = { none: 1, drain: 1, delete: 2, drop: Number.POSITIVE_INFINITY };
/** The retry of a known key may add a few digits to it. That goes on as long as a delete does. */
const bookkeepingBytesMax = 32;

/** By their right to the journal's reserve, the weakest first. */
const removals = [undefined, "delete", "drop"] as const;

/** Writes decided together on a private overlay: one append in the making. */
export class PendingAppend<Rec> implements Overlay<Rec> {
  readonly state: Draft;
  position: number;
  readonly decided: Decided<Rec>[] = [];
  readonly records: Positioned<Rec>[] = [];
  readonly putBlobs = new Map<string, Uint8Array>();
  readonly deleteBlobs = new Set<string>();
  clearsBlobs = false;
  reclaimBelow: number | undefined;

  readonly #machine: Machine<Rec>;
  readonly #bounds: Bounds;
  readonly #texts: string[] = [];
  #chars = 0;
  #reclaims = 0;
  #weakestRemoval: number = removals.length;
  #ownWeakestRemoval: number = removals.length;

  private constructor(machine: Machine<Rec>, base: Snapshot, bounds: Bounds) {
    this.#machine = machine;
    this.#bounds = bounds;
    this.state = base.state.fork();
    this.position = base.position;
  }

  /**
   * Decides from the front of `writes` until the append is full, and removes those. One whose work throws goes back
   * to the queue. If it had emitted, those before it are decided again, and then make the whole append.
   */
  static *decide<Rec>(
    machine: Machine<Rec>,
    base: Snapshot,
    writes: QueuedWrite<Rec>[],
    bounds: Bounds,
    queue: Queue<Rec>,
  ): Task<PendingAppend<Rec>> {
    let pending = new PendingAppend(machine, base, bounds);
    let countMax = writes.length;
    while (pending.decided.length < countMax && pending.#chars < bounds.appendBytesMax) {
      const index = pending.decided.length;
      const write = writes[index] as QueuedWrite<Rec>;
      const { position } = pending;
      try {
        if (!queue.holdsBack(write)) yield* pending.#add(write);
      } catch (error) {
        queue.threw(write, error);
      }
      if (pending.decided.length === index) {
        writes.splice(index, 1);
        countMax--;
        if (pending.position > position) {
          pending = new PendingAppend(machine, base, bounds);
          if (index > 0) countMax = index;
        }
      }
      yield;
    }
    writes.splice(0, pending.decided.length);
    return pending;
  }

  /** Hands over the entry's lines. */
  takeTexts(): string[] {
    const texts = this.#texts.splice(0);
    texts[0] = withNote(this.state.totals(), texts[0] as string);
    return texts;
  }

  /** What every record of the append does at least. */
  get removal(): ReserveUse | undefined {
    return removals[this.#weakestRemoval];
  }

  *#add(write: QueuedWrite<Rec>): Task {
    const { position } = this;
    const reclaims = this.#reclaims;
    this.#ownWeakestRemoval = removals.length;
    const reply = yield* write.work(this);
    if (this.#ownWeakestRemoval < this.#weakestRemoval) {
      this.#weakestRemoval = this.#ownWeakestRemoval;
      for (const earlier of this.decided) earlier.limitsReserve = false;
    }
    const emitted = this.position > position;
    const limitsReserve = emitted && this.#ownWeakestRemoval === this.#weakestRemoval;
    this.decided.push({ write, reply, emitted, reclaims: this.#reclaims > reclaims, limitsReserve });
  }

  emit(record: Rec, attachments?: Attachments): void {
    finish(this.emitting(record, attachments));
  }

  *emitting(record: Rec, attachments?: Attachments): Task {
    const { state } = this;
    const removal = this.#machine.removal?.(record);
    const { stateBytesMax, backlog } = this.#bounds;
    if (backlog >= tailShares[removal ?? "none"]) throw new TailTooLong();
    const before = state.bytes();
    const text = yield* this.#machine.encode(record);
    this.position += 1 + (this.#machine.skips?.(record) ?? 0);
    state.at = this.position;
    yield* this.#machine.apply(state, record, this.position);
    const growth = state.bytes() - before;
    const excuse = removal ?? (growth <= bookkeepingBytesMax ? "delete" : undefined);
    if (growth > 0 && before >= stateBytesMax * growthShares[excuse ?? "none"]) {
      const message = `at ${before} bytes it has reached its limit; delete from it, or raise the limit`;
      throw new Refused("tooLarge", message, "realmBytesMax");
    }
    this.records.push({ position: this.position, record });
    this.#texts.push(text);
    this.#chars += text.length;
    const right = removals.indexOf(removal === "drain" ? undefined : removal);
    this.#ownWeakestRemoval = Math.min(this.#ownWeakestRemoval, right);
    if (attachments) this.#attach(attachments);
  }

  /** The journal removes blobs before it stores them, so a removal must cancel an earlier put of this append. */
  #attach({ putBlobs = [], deleteBlobs = [], clearsBlobs, reclaimBelow }: Attachments): void {
    if (clearsBlobs) {
      this.clearsBlobs = true;
      this.putBlobs.clear();
    }
    for (const key of deleteBlobs) {
      this.putBlobs.delete(key);
      this.deleteBlobs.add(key);
    }
    for (const { key, bytes } of putBlobs) {
      this.putBlobs.set(key, bytes);
      this.#chars += bytes.length;
    }
    if (reclaimBelow === undefined) return;
    this.reclaimBelow = Math.max(this.reclaimBelow ?? 0, reclaimBelow);
    this.#reclaims++;
  }
}
