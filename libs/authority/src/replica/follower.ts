import { type Entry, emptyHead, type Head, isIntact, sameHead } from "#journal/entry";
import { type Checkpoint, JournalUnavailable, type LogId, type LogRead } from "#journal/journal";
import { type Task, taskOf } from "#protocol/task";
import { emptyState, type Manifest, rebase } from "#state/manifest";
import type { State } from "#state/state";
import { Missing } from "#state/stored-table";
import { nothingStored, type Stored } from "#storage/checkpoint";
import { withLoads } from "#storage/hold";
import type { Loader } from "#storage/loader";
import { ObjectDamaged, ObjectGone } from "#storage/log-objects";
import type { Machine, Snapshot } from "../machine.ts";
import { Checkpoints } from "./checkpoints.ts";
import { type Environment, pageBytes, payloadBytes, queueForPage } from "./environment.ts";
import { applyChunk, readChunks } from "./format-1.ts";
import { archivedAfter } from "./history.ts";
import { incarnationEntry } from "./incarnation.ts";
import { type Positioned, replayEntry } from "./replay.ts";
import { LogStopped } from "./result.ts";

/** Durable records that have just been applied, and the state with them in it. */
export interface Advance<Rec> {
  snapshot: Snapshot;
  /** Every record since the last advance, or undefined if a checkpoint or a new incarnation stepped over some. */
  records: Positioned<Rec>[] | undefined;
  /** The size of the records in the journal. */
  bytes: number;
  /** Whether this node appended them, which proves that `snapshot` has just been the journal's head. */
  appended: boolean;
}

export interface Observer<Rec> {
  advanced(advance: Advance<Rec>): void;
  /** Told the size of a state that is being built from the journal. It throws to give that up. */
  loading(stateBytes: number): void;
  /** There is a later checkpoint, which `rebase` will take. */
  checkpointChanged(): void;
  /** A replay that began on this state must wait for a load. */
  replayWaits(state: State): void;
}

const passedHeadsMax = 4;
const lastAppendsMax = 8;

/** This node's copy of one log's durable state. Calls that change it must not overlap. */
export class Follower<Rec> {
  head: Head = emptyHead;
  snapshot: Snapshot;
  /** Whether it has ever reached the journal's head. */
  loaded = false;
  trimmedThrough = 0;
  bytesSinceCheckpoint = 0;
  /** About how many of those this node appended. */
  ownBytesSinceCheckpoint = 0;
  readonly checkpoints: Checkpoints;

  /** What the snapshot lies on. */
  #manifest: Manifest;
  /**
   * The hashes of the last few heads that have a checkpoint and that this copy has passed through. A checkpoint that
   * was fetched just before a failover may be of a history which was then lost.
   */
  #passed: string[] = [];
  /** The head at which the journal last gave the tail's size, and the appends that such a reading may have missed. */
  #measuredThrough = 0;
  #lastAppends: { position: number; bytes: number }[] = [];
  readonly #loader: Loader;
  readonly #environment: Environment;
  readonly #log: LogId;
  readonly #machine: Machine<Rec>;
  readonly #observer: Observer<Rec>;

  constructor(environment: Environment, loader: Loader, machine: Machine<Rec>, observer: Observer<Rec>) {
    this.#environment = environment;
    this.#loader = loader;
    this.#log = loader.storage.log;
    this.#machine = machine;
    this.#observer = observer;
    this.snapshot = { state: emptyState(environment.resources.cache), position: 0 };
    this.checkpoints = new Checkpoints(loader.storage, machine.definition, () =>
      observer.checkpointChanged(),
    );
    this.#manifest = this.checkpoints.latest.root.manifest;
  }

  /** Whether the snapshot lies on a manifest that has been replaced, and whose objects will be collected. */
  get isOnOldManifest(): boolean {
    return this.#manifest !== this.checkpoints.latest.root.manifest;
  }

  readPage(): Promise<LogRead> {
    return this.#environment.store.journal.read(this.#log, this.head.position, pageBytes);
  }

  /** Takes in this node's own accepted append, which it need not read back. */
  adopt(entry: Entry, state: State, records: Positioned<Rec>[], bytesWithBlobs: number): void {
    const { position } = entry.head;
    if (position > this.#measuredThrough) this.bytesSinceCheckpoint += bytesWithBlobs;
    if (this.#lastAppends.push({ position, bytes: bytesWithBlobs }) > lastAppendsMax)
      this.#lastAppends.shift();
    this.ownBytesSinceCheckpoint += bytesWithBlobs;
    this.#advance(entry.head, state, { records, bytes: entry.payload.length, appended: true });
  }

  /** `page` may have been read before a checkpoint that this node has committed since, and beside its appends. */
  noteExtent({ head, trimmedThrough, bytesSinceCheckpoint, checkpointPosition }: LogRead): void {
    if (checkpointPosition < this.checkpoints.latest.root.manifest.position) return;
    this.trimmedThrough = trimmedThrough;
    this.#measuredThrough = head.position;
    this.bytesSinceCheckpoint = bytesSinceCheckpoint;
    for (const { position, bytes } of this.#lastAppends)
      if (position > head.position) this.bytesSinceCheckpoint += bytes;
    this.ownBytesSinceCheckpoint = Math.min(this.ownBytesSinceCheckpoint, this.bytesSinceCheckpoint);
  }

  /** Moves the snapshot onto the latest manifest, which frees the changes that have been flushed. */
  async rebase(): Promise<void> {
    if (!this.mayRebase) return this.catchUp();
    const { manifest } = this.checkpoints.latest.root;
    const { state, position } = this.snapshot;
    // A failover has undone a flush whose changes are no longer in memory.
    if (manifest.position < state.base.position) return this.#reload();
    const { run, resources } = this.#loader.storage;
    this.snapshot = { state: await run(rebase(manifest, resources.cache, state)), position };
    this.#lieOn(manifest);
  }

  /** For a head of this copy's history that has a checkpoint, or is about to get one. */
  notePassed({ hash }: Head): void {
    if (!this.#passed.includes(hash)) this.#passed = [hash, ...this.#passed.slice(0, passedHeadsMax - 1)];
  }

  /** Whether the latest checkpoint is known to be of this copy's history. */
  get mayRebase(): boolean {
    const { checkpoint, pointer } = this.checkpoints.latest;
    return !pointer || this.#passed.includes((checkpoint as Checkpoint).head.hash);
  }

  /** Catching up comes first, since it finds out whether the failover lost entries too. */
  async #reload(): Promise<void> {
    await this.#take(await this.readPage()).catch((error) => {
      if (!(error instanceof ObjectGone)) throw error;
    });
    this.forget();
    await this.catchUp();
  }

  /** Reaches at least the head that `firstPage` saw; without one, a head that the log has after this call. */
  async catchUp(firstPage?: LogRead): Promise<void> {
    let page = firstPage ?? (await this.readPage());
    const target = page.head;
    for (;;) {
      await this.#take(page).catch((error) => this.#outliveCollection(error, page));
      const reached = this.head.incarnation >= target.incarnation && this.head.position >= target.position;
      if (reached && !(await this.#beginRestoredIncarnation())) break;
      page = await this.readPage();
    }
    this.loaded = true;
    if (!this.isOnOldManifest) return;
    if (this.mayRebase) await this.rebase();
    else void this.checkpoints.refresh().catch(() => {});
  }

  /** An object that is gone is no damage if the checkpoint that named it has been replaced. */
  async #outliveCollection(error: unknown, page: LogRead): Promise<void> {
    if (!(error instanceof ObjectGone)) throw error;
    await this.checkpoints.refresh();
    const { checkpoint, root } = this.checkpoints.latest;
    if (!this.isOnOldManifest && checkpoint?.id === page.checkpoint?.id) throw error;
    if (!this.isOnOldManifest) return;
    if (root.manifest.position > this.head.position) await this.#load(this.checkpoints.latest);
    else await this.#reload();
  }

  async #take(page: LogRead): Promise<void> {
    if (page.quarantine) throw new LogStopped("quarantined", page.quarantine.reason);
    if (page.damage) throw new LogStopped("corrupt", page.damage);
    this.noteExtent(page);
    if (this.head.position > 0) this.checkpoints.notice(page.checkpoint);
    if (!sameHead(page.head, this.head)) await this.#approach(page);
    if (page.checkpoint && page.checkpoint.head.position <= this.head.position)
      this.notePassed(page.checkpoint.head);
  }

  async #approach(page: LogRead): Promise<void> {
    if (this.#hasLeft(page)) {
      if (page.head.incarnation <= this.head.incarnation) await this.#quarantine(page.head);
      // An operator has accepted the loss, and what is cached here may be part of it.
      this.forget();
    } else if (
      page.trimmedThrough > this.head.position ||
      (this.head.position === 0 && page.checkpointPosition > 0)
    ) {
      await this.#loadCheckpoint(page);
    } else {
      const queue = queueForPage(this.#log, page.entries);
      await withLoads(this.#loader, () =>
        this.#environment.runtime.run(queue, this.#apply(page.entries)).catch((error) => {
          if (error instanceof Missing) this.#observer.replayWaits(this.snapshot.state);
          throw error;
        }),
      );
    }
    this.#observer.loading(this.snapshot.state.memoryBytes);
  }

  /** Whether the journal's history no longer passes through this head. */
  #hasLeft({ head, entries: [next] }: Pick<LogRead, "head" | "entries">): boolean {
    if (head.incarnation < this.head.incarnation || head.position <= this.head.position) return true;
    if (!next || this.head.position === 0 || next.previous === this.head.hash || !isIntact(next))
      return false;
    // Within one incarnation, an entry that starts further on means that some are missing: that is damage.
    return next.first <= this.head.position + 1 || head.incarnation > this.head.incarnation;
  }

  async #quarantine(found: Head): Promise<never> {
    const reason = `position ${this.head.position} was confirmed, but the journal's history, now at ${found.position}, no longer holds it`;
    await this.#environment.store.journal.quarantine(this.#log, this.head, reason);
    throw new LogStopped("quarantined", reason);
  }

  async #loadCheckpoint({ checkpoint, trimmedThrough }: LogRead): Promise<void> {
    if (!checkpoint) throw new LogStopped("corrupt", "the checkpoint is missing");
    if (checkpoint.head.position < Math.max(trimmedThrough, 1))
      throw new LogStopped("corrupt", `no checkpoint covers the records trimmed through ${trimmedThrough}`);
    const stored = await this.checkpoints.read(checkpoint);
    if (!stored.pointer) return this.#loadFormat1(checkpoint);
    // The entry that followed this head has left the journal, but the archive may still tell of a loss. A page
    // that cannot tell must not keep this node from a checkpoint which any other would load.
    const [next] =
      this.head.position > 0
        ? await archivedAfter(this.#loader.storage, stored.root, this.head.position).catch((error) =>
            error instanceof ObjectDamaged ? [] : Promise.reject(error),
          )
        : [];
    if (
      next &&
      this.#hasLeft({ head: checkpoint.head, entries: [next] }) &&
      checkpoint.head.incarnation <= this.head.incarnation
    )
      await this.#quarantine(checkpoint.head);
    await this.#load(stored);
  }

  async #load(stored: Stored): Promise<void> {
    const { run, resources } = this.#loader.storage;
    const state = await run(rebase(stored.root.manifest, resources.cache));
    this.checkpoints.latest = stored;
    this.#lieOn(stored.root.manifest);
    const { head } = stored.checkpoint as Checkpoint;
    this.#passed = [head.hash];
    this.#advance(head, state);
  }

  /** If another node converts the log meanwhile, this does nothing, and the next page has the new checkpoint. */
  async #loadFormat1(checkpoint: Checkpoint): Promise<void> {
    const { store, log, run } = this.#loader.storage;
    const machine = this.#machine;
    const state = emptyState(this.#environment.resources.cache).fork();
    const take = (chunk: Buffer): Promise<void> => {
      this.#observer.loading(this.snapshot.state.memoryBytes + state.memoryBytes);
      return run(taskOf(() => applyChunk(state, checkpoint, chunk)));
    };
    if (!(await readChunks(store, log, checkpoint, machine.definition, take))) return;
    if (machine.convert) await run(machine.convert(state));
    this.checkpoints.latest = nothingStored(machine.definition, checkpoint);
    this.#manifest = this.checkpoints.latest.root.manifest;
    this.#advance(checkpoint.head, state);
  }

  #lieOn(manifest: Manifest): void {
    const kept = new Set(manifest.runs.flatMap(({ segments }) => segments.map(({ object }) => object)));
    for (const segment of this.#manifest.runs.flatMap(({ segments }) => segments))
      if (!kept.has(segment.object)) this.#environment.resources.cache.forget(segment);
    this.#manifest = manifest;
  }

  *#apply(entries: Entry[]): Task {
    if (entries.length === 0) {
      throw new LogStopped("corrupt", `the entries after position ${this.head.position} are missing`);
    }
    const state = this.snapshot.state.fork();
    let head = this.head;
    const applied: Positioned<Rec>[][] = [];
    for (const entry of entries) {
      applied.push(yield* replayEntry(this.#machine, state, head, entry));
      head = entry.head;
    }
    const records = head.incarnation === this.head.incarnation ? applied.flat() : undefined;
    this.#advance(head, state, { records, bytes: payloadBytes(entries) });
  }

  /** Lets go of the state, which the next catching up loads again. */
  forget(): void {
    this.loaded = false;
    this.#passed = [];
    this.#lastAppends = [];
    this.checkpoints.latest = nothingStored(this.#machine.definition);
    this.#manifest = this.checkpoints.latest.root.manifest;
    this.#advance(emptyHead, emptyState(this.#environment.resources.cache));
  }

  /** Answers whether the log had yet to move above the positions issued before its store was restored. */
  async #beginRestoredIncarnation(): Promise<boolean> {
    const { store, runtime, neverCreates } = this.#environment;
    const { restored } = store.installation;
    if (!restored || this.head.position >= restored.position) return false;
    if (this.head.position === 0 && this.#log.kind === neverCreates) return false;
    const entry = incarnationEntry(this.head, runtime.uniqueId(), restored);
    const outcome = await store.journal.append(this.#log, this.head, entry, {
      writer: entry.id,
      reserve: "delete",
    });
    if ("cause" in outcome) throw outcome.cause;
    const { kind } = outcome;
    if (kind === "accepted" || kind === "conflict") return true;
    throw new JournalUnavailable(`the restored log could not begin its new incarnation (${kind})`);
  }

  #advance(head: Head, state: State, how: Partial<Omit<Advance<Rec>, "snapshot">> = {}): void {
    const { records, bytes = 0, appended = false } = how;
    this.head = head;
    this.snapshot = { state, position: head.position };
    this.#observer.advanced({ snapshot: this.snapshot, records, bytes, appended });
  }
}
