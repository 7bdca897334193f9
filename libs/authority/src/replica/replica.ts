import type { LogId } from "#journal/journal";
import { type Task, taskOf } from "#protocol/task";
import { Missing } from "#state/stored-table";
import { Hold, prefetch } from "#storage/hold";
import { IndexPrefetch } from "#storage/index-prefetch";
import { Loader } from "#storage/loader";
import type { Machine, Snapshot, Work } from "../machine.ts";
import { Compactor } from "./compactor.ts";
import { type Environment, storageOf } from "./environment.ts";
import { type Advance, Follower } from "./follower.ts";
import { JobStorage } from "./job-storage.ts";
import { TailTooLong } from "./pending-append.ts";
import { Reads } from "./reads.ts";
import {
  LogStopped,
  type ReadResult,
  type Refusal,
  refusal,
  refusalFor,
  type StopReason,
  type WriteResult,
} from "./result.ts";
import { type Reader, Round, type RoundContext } from "./round.ts";
import { TailWatch } from "./tail-watch.ts";
import { type LikelyNeeds, type QueuedWrite, type WriteOptions, WriteQueue } from "./write-queue.ts";

/** Once this many writes have waited for a load, the log is busy enough to be worth all its indexes. */
const loadsPerPrefetch = 8;
/** More would take the requests to the object store that replay needs. */
const expectedMax = 8;
/** Finding that a log cannot be served can cost a whole load, so the answer stands for this long. */
const stoppedPauseMs: Record<StopReason, number> = {
  quarantined: 0,
  corrupt: 1000,
  unsupported: 1000,
  unloaded: 5000,
};
const unloaded = "it does not fit in this node's memory, beside the other boards and realms that are in use";

/** Runs a state machine over one log. Requests wait here, and are served in rounds, one round at a time. */
export class Replica<Rec> {
  readonly log: LogId;
  /** For reads that may miss: see `withLoads` and `scanTable`. */
  readonly loader: Loader;
  readonly reads: Reads<Rec>;
  readonly jobStorage: JobStorage<Rec>;
  readonly #environment: Environment;
  readonly #follower: Follower<Rec>;
  readonly #compactor: Compactor<Rec>;
  readonly #tail: TailWatch;
  #prefetch: IndexPrefetch | undefined;
  readonly #roundContext: RoundContext<Rec>;
  readonly #listeners = new Set<(advance: Advance<Rec>) => void>();
  readonly #resized: (stateBytes: number) => void;
  readonly #writes = new WriteQueue<Rec>();
  #writeCount = 0;
  #writesThatLoaded = 0;
  /** Those who wait for the next round to have moved the state onto the latest manifest. */
  #rebasing: (() => void)[] = [];
  #readers: Reader[] = [];
  readonly #expected: LikelyNeeds[] = [];
  #sharedRead: Promise<ReadResult<Snapshot>> | undefined;
  #running = false;
  #stopped: { refusal: Refusal; until: number } | undefined;
  #mustUnload = false;

  constructor(
    environment: Environment,
    log: LogId,
    machine: Machine<Rec>,
    resized: (stateBytes: number) => void = () => {},
  ) {
    this.log = log;
    this.#environment = environment;
    this.#resized = resized;
    this.loader = new Loader(storageOf(environment, log));
    this.#follower = new Follower(environment, this.loader, machine, {
      advanced: (advance) => {
        for (const listener of this.#listeners) listener(advance);
      },
      loading: (stateBytes) => {
        resized(stateBytes);
        if (this.#mustUnload) throw new LogStopped("unloaded", unloaded);
      },
      checkpointChanged: () => void this.#rebased(),
      replayWaits: (state) => {
        for (const likely of this.#expected.splice(0)) void prefetch(this.loader, () => likely(state));
      },
    });
    this.reads = new Reads(environment, this.loader, machine, this.#follower, {
      read: () => this.read(),
      readShared: () => this.readShared(),
      rebased: () => this.#rebased(),
    });
    this.#tail = new TailWatch(environment, log, this.#follower);
    this.#compactor = new Compactor(
      environment,
      this.loader,
      machine,
      this.#follower,
      () => this.#rebased(),
      () => this.readShared(),
    );
    this.jobStorage = new JobStorage(environment, this.loader, machine, this.#follower, this.#compactor);
    this.#roundContext = {
      environment,
      storage: this.loader.storage,
      machine,
      follower: this.#follower,
      compactor: this.#compactor,
      queue: {
        holdsBack: (write) => this.#writes.holdsBack(write),
        threw: (write, error) => void this.#setAside(write, error),
      },
      writer: environment.runtime.uniqueId(),
      caughtUp: () => {
        this.#stopped = undefined;
      },
    };
  }

  /** The latest durable state known here. It may be stale: only what `read` answers may be disclosed. */
  get cached(): Snapshot {
    return this.#follower.snapshot;
  }

  get inUse(): boolean {
    return this.#running || this.#writes.length > 0 || this.#compactor.busy || this.#listeners.size > 0;
  }

  /** Why the last round could not serve the log, if an operator is needed. */
  get stopped(): Refusal | undefined {
    return this.#stopped?.refusal;
  }

  /** The state at a head that the log had after this call. */
  read(): Promise<ReadResult<Snapshot>> {
    return new Promise((resolve) => {
      const finish = this.#reporting<ReadResult<Snapshot>>(resolve);
      if (this.#admit(finish)) this.#readers.push(finish);
    });
  }

  /**
   * The same, however many requests wait. All its callers together take one place among those. It is for streams,
   * which have a bound of their own and move to a node by the thousand, and for upkeep, which requests may wait for.
   */
  readShared(): Promise<ReadResult<Snapshot>> {
    if (!this.#running) void this.#run();
    this.#sharedRead ??= new Promise((resolve) =>
      this.#readers.push(this.#reporting<ReadResult<Snapshot>>(resolve)),
    );
    return this.#sharedRead;
  }

  /**
   * For a request that goes on to wait for the log to be opened. Replay seldom reads, but it does once a board's keys
   * expire. What the request needs is then fetched alongside, and not afterwards.
   */
  expect(likely: LikelyNeeds): void {
    if (!this.#follower.loaded && this.#expected.length < expectedMax) this.#expected.push(likely);
  }

  /** For a standby: whether to catch up now would leave it readier for a takeover. */
  async isWorthWarming(): Promise<boolean> {
    // The read that follows tells of a journal that is down.
    return !(await this.#tail.outpacesWarmUps().catch(() => false));
  }

  /** For a standby: catches up, and goes on to load what the first writes after a takeover would wait for. */
  async warm(): Promise<ReadResult<Snapshot>> {
    const head = await this.read();
    if (head.kind === "settled") this.#prefetchIndexes();
    return head;
  }

  submit<Reply>(work: Work<Rec, Reply>): Promise<WriteResult<Reply>> {
    return this.submitTask((overlay) => taskOf(() => work(overlay)));
  }

  /** The same, for work that may be long. */
  submitTask<Reply>(
    work: Work<Rec, Task<Reply>>,
    { likely, lane }: WriteOptions = {},
  ): Promise<WriteResult<Reply>> {
    return new Promise((resolve) => {
      const report = this.#reporting<WriteResult<Reply>>(resolve);
      const finish = (result: WriteResult<unknown>): void => {
        write.hold?.release();
        report(result as WriteResult<Reply>);
      };
      const write: QueuedWrite<Rec> = {
        number: this.#writeCount++,
        work,
        finish,
        likely,
        lane,
        hold: undefined,
      };
      if (!this.#admit(finish)) return;
      if (likely) this.expect(likely);
      this.#writes.push(write);
    });
  }

  /**
   * Tells `listener`, which must not throw, of each advance: at once for this node's appends, and for other
   * nodes' when a round finds them. The replica stays cached until the returned function is called.
   */
  listen(listener: (advance: Advance<Rec>) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Lets go of the state although it is in use, and refuses requests for a while. An append under way goes on. */
  unload(): void {
    this.#mustUnload = true;
    if (!this.#running) this.#unloadIfAsked();
  }

  /** Removes the records and objects that hold deleted data, and answers whether they are gone. */
  erase(): Promise<boolean> {
    return this.#compactor.erase();
  }

  /** In words, why `erase` has just answered false. */
  get erasureObstacle(): string {
    return (this.stopped ?? this.#compactor.failure)?.message ?? "its checkpoint kept changing meanwhile";
  }

  /** Whether a node that opened the log now would spend long on replay, and no flush is under way here. */
  get hasLongTail(): boolean {
    return this.#tail.isLong && !this.#compactor.isFlushing;
  }

  async flushIfQuiet(): Promise<void> {
    if ((await this.#tail.hasGoneQuiet()) && (await this.reads.latest()).kind === "settled")
      await this.#compactor.flush();
  }

  /** Whether this node has appended since the log's checkpoint. */
  get hasOwnTail(): boolean {
    return this.#follower.ownBytesSinceCheckpoint > 0;
  }

  /** Flushes the log unless its checkpoint covers `position`. Throws if that fails. */
  async flushThrough(position: number): Promise<void> {
    if ((await this.reads.latest()).kind === "settled") await this.#compactor.flushThrough(position);
  }

  /** Flushes the log, leaves only its head in the journal, and collects what is due. Answers whether no entry is left. */
  async rest(): Promise<boolean> {
    return (await this.reads.latest()).kind === "settled" && this.#compactor.rest();
  }

  /** Resolves once no merge is under way. */
  merged(): Promise<void> {
    return this.#compactor.merger.settled();
  }

  #prefetchIndexes(): void {
    this.#prefetch ??= new IndexPrefetch(this.loader);
    void this.#prefetch.start(this.#follower.checkpoints.latest.root.manifest);
  }

  #rebased(): Promise<void> {
    if (!this.#running) void this.#run();
    return new Promise((resolve) => this.#rebasing.push(resolve));
  }

  /** A write that lacks a block, or room in the tail, waits for that while others go on. */
  async #setAside(write: QueuedWrite<Rec>, error: unknown): Promise<void> {
    if (!(error instanceof Missing || error instanceof TailTooLong)) return write.finish(refusalFor(error));
    const resume = this.#writes.postpone(write);
    const snapshot = this.cached;
    try {
      if (error instanceof TailTooLong) await this.#compactor.shortenTail();
      else {
        if (!write.hold && ++this.#writesThatLoaded % loadsPerPrefetch === 0) this.#prefetchIndexes();
        write.hold ??= new Hold(this.loader);
        await write.hold.load(error.need, error.further, write.likely?.(snapshot.state) ?? []);
      }
      resume();
    } catch (failure) {
      resume(await this.reads.outliveCollection(failure, snapshot));
    }
    if (!this.#running) void this.#run();
  }

  #reporting<Result extends WriteResult<unknown>>(
    finish: (result: Result) => void,
  ): (result: Result) => void {
    return (result) => {
      if (result.kind === "refused") this.#environment.observe(this.log, result);
      finish(result);
    };
  }

  #admit(refuse: (refusal: Refusal) => void): boolean {
    const { logWaitingMax } = this.#environment.settings;
    if (this.#writes.length + this.#readers.length >= logWaitingMax) {
      const message = `the limit of ${logWaitingMax} waiting requests was reached`;
      refuse({ ...refusal("overloaded", message), limit: "logWaitingMax" });
      return false;
    }
    if (!this.#running) void this.#run();
    return true;
  }

  async #run(): Promise<void> {
    this.#running = true;
    do {
      await this.#environment.runtime.nextTurn();
      const round = new Round(this.#roundContext, this.#writes.take(), this.#readers);
      const rebasing = this.#rebasing.splice(0);
      this.#readers = [];
      this.#sharedRead = undefined;
      const failure = this.#pausedRefusal() ?? (await this.#serve(round).catch(refusalFor));
      if (failure) this.#refuse(round, failure);
      else this.#stopped = undefined;
      this.#writes.putBack(round.writes);
      this.#expected.length = 0;
      if (!this.#mustUnload) this.#resized(this.cached.state.memoryBytes);
      this.#unloadIfAsked();
      for (const resolve of rebasing) resolve();
    } while (this.#writes.hasWork || this.#readers.length + this.#rebasing.length > 0);
    this.#running = false;
  }

  async #serve(round: Round<Rec>): Promise<Refusal | undefined> {
    if (this.#follower.isOnOldManifest && this.#follower.loaded) await this.#follower.rebase();
    return round.isEmpty ? this.stopped : round.serve();
  }

  #pausedRefusal(): Refusal | undefined {
    return this.#stopped && this.#environment.runtime.now() < this.#stopped.until ? this.stopped : undefined;
  }

  #refuse(round: Round<Rec>, failure: Refusal): void {
    round.refuse(failure);
    if (failure.reason in stoppedPauseMs && failure !== this.stopped) this.#stop(failure);
  }

  #stop(failure: Refusal): void {
    const { runtime, observe } = this.#environment;
    const reason = failure.reason as StopReason;
    if (reason !== this.stopped?.reason)
      observe(this.log, { kind: "stopped", reason, message: failure.message });
    this.#stopped = { refusal: failure, until: runtime.now() + stoppedPauseMs[reason] };
  }

  #unloadIfAsked(): void {
    if (!this.#mustUnload) return;
    this.#mustUnload = false;
    this.#follower.forget();
    this.#stop(refusal("unloaded", unloaded));
  }
}
