import { collect, collectNow } from "#storage/collector";
import { Committer } from "#storage/committer";
import type { Loader } from "#storage/loader";
import type { Machine } from "../machine.ts";
import { tidyArchive } from "./archiving.ts";
import { collectAfterMs, type Environment } from "./environment.ts";
import { Flusher } from "./flusher.ts";
import type { Follower } from "./follower.ts";
import { Merger } from "./merger.ts";
import { type ReadResult, type Refusal, Refused, refusalFor } from "./result.ts";

/** Past this tail, writes wait for a flush, and are refused if that fails. */
export const tailBytesMax = 16 * 1024 * 1024;
/** Small rows take several times their records' size in memory. They count as a tail of at least this share of that. */
const tailShareOfMemory = 1 / 3;
/** Each flush writes the manifest, so one that lists very many segments waits for a longer tail. */
const tailShareOfListing = 1 / 2;
/** Each read may look at every run, so past this many a flush waits for a merge. */
const runsMax = 32;
const pauseAfterFailureMs = 1000;
/** Each is lost only to another node that is making progress on the same log. */
const attemptsMax = 8;

/** Why it runs. A log that is at rest, or whose journal is full, keeps no entry in the journal. */
type Occasion = "due" | "rest";

/** Decides when one log is flushed, trimmed, merged and collected, and runs those in order, beside its requests. */
export class Compactor<Rec> {
  readonly merger: Merger;
  readonly committer: Committer;
  readonly #environment: Environment;
  readonly #loader: Loader;
  readonly #machine: Machine<Rec>;
  readonly #follower: Follower<Rec>;
  readonly #flusher: Flusher<Rec>;
  /** Resolves once the follower's snapshot has been moved onto the latest manifest, or could not be. */
  readonly #rebased: () => Promise<unknown>;
  #running: Promise<void> | undefined;
  #failure: { cause: unknown; retryAt: number } | undefined;
  #isJournalFull = false;

  constructor(
    environment: Environment,
    loader: Loader,
    machine: Machine<Rec>,
    follower: Follower<Rec>,
    rebased: () => Promise<unknown>,
    readHead: () => Promise<ReadResult<unknown>>,
  ) {
    this.#environment = environment;
    this.#loader = loader;
    this.#machine = machine;
    this.#follower = follower;
    this.#rebased = rebased;
    this.committer = new Committer(loader.storage, follower.checkpoints);
    this.#flusher = new Flusher(environment, loader, machine, follower, this.committer, {
      rebased,
      readHead,
    });
    this.merger = new Merger(this.committer, (event) => environment.observe(loader.storage.log, event));
  }

  get busy(): boolean {
    return this.#running !== undefined || this.merger.busy;
  }

  get isFlushing(): boolean {
    return this.#running !== undefined;
  }

  /** What stopped the last flush or erasure, if it failed. */
  get failure(): Refusal | undefined {
    return this.#failure && refusalFor(this.#failure.cause);
  }

  /** The tail, as a share of its bound. Nothing is trimmed while an erasure fails, so that counts as the bound. */
  get backlog(): number {
    const { bytesSinceCheckpoint, snapshot } = this.#follower;
    const bytes = Math.max(bytesSinceCheckpoint, snapshot.state.unflushedBytes * tailShareOfMemory);
    const share = bytes / Math.max(tailBytesMax, 2 * this.#environment.settings.checkpointBytesMin);
    return this.#failure && this.#isErasureOwed ? Math.max(share, 1) : share;
  }

  /** Notes that an append took from the journal's reserve, so the log must give back what it can. */
  noteFull(): void {
    this.#isJournalFull = true;
  }

  /** Flushes are left to the node that appends. Any node finishes an erasure that another left undone. */
  consider(appended: boolean): void {
    // A pause does not hold up making room: an ordinary flush has probably just failed for want of it.
    if (this.#running || (this.#isPaused && !this.#isJournalFull)) return;
    if (this.#isJournalFull || (appended && this.#isDue) || this.#isErasureOwed) void this.#start("due");
  }

  /** For a write that found the tail at its bound. Resolves after a flush, and throws why if there is none in time. */
  async shortenTail(): Promise<void> {
    const { runtime, settings } = this.#environment;
    const isLate = (): Promise<boolean> => runtime.sleep(settings.appendMsMax).then(() => true);
    if (!this.#failure && (await Promise.race([this.#start("due"), isLate()])))
      throw new Refused(
        "overloaded",
        "it is written faster than its changes can be stored as objects",
        "tail",
      );
    if (!this.#failure) return;
    if (!this.#isPaused) void this.#start("due");
    throw this.#failure.cause;
  }

  /** Flushes although that is not due, unless a flush is under way. */
  flush(): Promise<void> {
    return this.#start("due");
  }

  /** Resolves once a checkpoint covers `position`, which the follower must have reached. Throws why if none does. */
  async flushThrough(position: number): Promise<void> {
    const isCovered = (): boolean => this.#follower.checkpoints.latest.root.manifest.position >= position;
    for (let count = 0; count < attemptsMax && !isCovered(); count++) {
      await this.#start("due");
      if (this.#failure && !isCovered()) throw this.#failure.cause;
    }
    if (!isCovered()) throw new Refused("conflict", "its checkpoint kept changing");
  }

  /** Takes all the entries out of the journal, and collects what is due. Answers whether it did. */
  async rest(): Promise<boolean> {
    await this.#running;
    await this.#start("rest");
    return this.#follower.trimmedThrough >= this.#follower.head.position;
  }

  /** Answers whether all the records and objects that hold deleted data are gone. */
  async erase(): Promise<boolean> {
    // A run that is under way may have begun before the deletion.
    await this.#running;
    for (let count = 0; count < attemptsMax && this.#isErasureOwed; count++) {
      await this.#start("due");
      if (this.#failure) break;
    }
    // A state that has been unloaded meanwhile shows no deletion.
    return this.#follower.loaded && !this.#isErasureOwed;
  }

  get #isPaused(): boolean {
    return this.#environment.runtime.now() < (this.#failure?.retryAt ?? 0);
  }

  /** Other nodes' records count half, so that a standby which wins a hedge does not begin the same flush. */
  get #isDue(): boolean {
    const { bytesSinceCheckpoint, ownBytesSinceCheckpoint, snapshot, checkpoints } = this.#follower;
    const { checkpoint, pointer } = checkpoints.latest;
    const { listingBytes } = snapshot.state.base;
    const bytesMin = Math.max(
      this.#environment.settings.checkpointBytesMin,
      listingBytes * tailShareOfListing,
    );
    const isFormat1 = checkpoint !== undefined && !pointer;
    return (
      (bytesSinceCheckpoint + ownBytesSinceCheckpoint) / 2 >= bytesMin || this.backlog >= 1 / 2 || isFormat1
    );
  }

  /** The journal is trimmed last, so that is the sign of an erasure which has been carried through. */
  get #isErasureOwed(): boolean {
    return this.#machine.eraseThrough(this.#follower.snapshot.state) > this.#follower.trimmedThrough;
  }

  #start(occasion: Occasion): Promise<void> {
    const { runtime, observe } = this.#environment;
    const { position } = this.#follower.head;
    this.#running ??= this.#compact(occasion)
      .then(() => {
        this.#failure = undefined;
      })
      .catch((cause) => {
        this.#failure = { cause, retryAt: runtime.now() + pauseAfterFailureMs };
        observe(this.#loader.storage.log, { kind: "compactionFailed", cause });
      })
      .finally(() => {
        this.#running = undefined;
        // The next may have fallen due meanwhile, and no more writes may come to start it.
        if (this.#follower.head.position > position) this.consider(true);
      });
    return this.#running;
  }

  /** Its failure is not the flush's, which would stop the log's writes. */
  #tidyArchive(): Promise<void> {
    const { settings, observe } = this.#environment;
    return tidyArchive(this.committer, this.#loader, settings).catch((cause) =>
      observe(this.#loader.storage.log, { kind: "compactionFailed", cause }),
    );
  }

  async #compact(occasion: Occasion): Promise<void> {
    const { store, log, resources } = this.#loader.storage;
    const { checkpoints } = this.#follower;
    const isFull = this.#isJournalFull;
    this.#isJournalFull = false;
    while (checkpoints.latest.root.manifest.runs.length >= runsMax && !this.#isErasureOwed) {
      this.merger.consider();
      if (!this.merger.busy) break;
      const before = checkpoints.latest;
      await this.merger.progress();
      if (checkpoints.latest === before) break;
    }
    try {
      const inTurn =
        this.#follower.bytesSinceCheckpoint > tailBytesMax / 4 ? resources.largeFlushes : resources.flushes;
      const flushed = await inTurn(() => this.#flusher.flush(isFull));
      if (!flushed) return;
      const { position, eraseThrough, trimThrough } = flushed;
      if (eraseThrough > 0 && !(await this.merger.erase(eraseThrough, () => collectNow(this.committer))))
        return;
      await store.journal.trim(
        log,
        occasion === "rest" || isFull || eraseThrough > 0 ? position : trimThrough,
      );
    } finally {
      this.#follower.noteExtent(await store.journal.read(log, 0, 0));
      await this.#rebased();
    }
    await this.#tidyArchive();
    const makesRoom = isFull && !store.installation.objects;
    this.merger.consider(makesRoom ? "full" : occasion === "rest" ? "rest" : "usual");
    if (!makesRoom) return collect(this.committer, collectAfterMs(this.#environment));
    await this.merger.settled();
    await collectNow(this.committer);
  }
}
