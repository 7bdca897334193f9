import { sealing } from "#journal/entry";
import {
  type AppendOptions,
  appendedBytes,
  JournalUnavailable,
  type LogId,
  type LogRead,
} from "#journal/journal";
import { type Task, taskOf } from "#protocol/task";
import { Missing } from "#state/stored-table";
import { Hold } from "#storage/hold";
import { IndexPrefetch } from "#storage/index-prefetch";
import { Loader } from "#storage/loader";
import type { Machine, Snapshot, Work } from "../machine.ts";
import { commit } from "./commit.ts";
import { Compactor } from "./compactor.ts";
import { type Environment, storageOf } from "./environment.ts";
import { type Advance, Follower } from "./follower.ts";
import { JobStorage } from "./job-storage.ts";
import { type Decided, PendingAppend, type Queue, TailTooLong } from "./pending-append.ts";
import { Reads } from "./reads.ts";
import {
  LogStopped,
  type ReadResult,
  type Refusal,
  refusal,
  refusalFor,
  type StopReason,
  type Uncertain,
  type WriteResult,
} from "./result.ts";
import { TailWatch } from "./tail-watch.ts";
import { type QueuedWrite, type WriteOptions, WriteQueue } from "./write-queue.ts";

type Reader = (result: ReadResult<Snapshot>) => void;

/** The requests that had arrived when a round began. Whatever the round then learns of the head is fresh for them. */
interface Round<Rec> {
  writes: QueuedWrite<Rec>[];
  readers: Reader[];
  confirmed: boolean;
}

/** One lost race is usually a stale cache. After more, another node is writing, and this one asks for a turn. */
const racesLostBeforeClaim = 2;
/** Once this many writes have waited for a load, the log is busy enough to be worth all its indexes. */
const loadsPerPrefetch = 8;
/** Finding that a log cannot be served can cost a whole load, so the answer stands for this long. */
const stoppedPauseMs: Record<StopReason, number> = {
  quarantined: 0,
  corrupt: 1000,
  unsupported: 1000,
  unloaded: 5000,
};
const unloaded = "it does not fit in this node's memory, beside the other boards and realms that are in use";

/**
 * Runs a state machine over one log: catch up, decide, append, publish. It works in rounds, one at a time, and
 * all the requests of a round share one append or one check of the head.
 */
export class Replica<Rec> {
  readonly log: LogId;
  /** For reads that may miss: see `withLoads` and `scanTable`. */
  readonly loader: Loader;
  readonly reads: Reads<Rec>;
  readonly jobStorage: JobStorage<Rec>;
  readonly #environment: Environment;
  readonly #machine: Machine<Rec>;
  readonly #follower: Follower<Rec>;
  readonly #compactor: Compactor<Rec>;
  readonly #tail: TailWatch;
  #prefetch: IndexPrefetch | undefined;
  readonly #writer: string;
  readonly #listeners = new Set<(advance: Advance<Rec>) => void>();
  readonly #resized: (stateBytes: number) => void;
  readonly #writes = new WriteQueue<Rec>();
  readonly #queue: Queue<Rec> = {
    holdsBack: (write) => this.#writes.holdsBack(write),
    threw: (write, error) => void this.#setAside(write, error),
  };
  #writeCount = 0;
  #writesThatLoaded = 0;
  /** Those who wait for the next round to have moved the state onto the latest manifest. */
  #rebasing: (() => void)[] = [];
  #readers: Reader[] = [];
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
    this.#machine = machine;
    this.#resized = resized;
    this.#writer = environment.runtime.uniqueId();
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
      if (this.#admit(finish)) this.#writes.push(write);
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
      const round = { writes: this.#writes.take(), readers: this.#readers, confirmed: false };
      const rebasing = this.#rebasing.splice(0);
      this.#readers = [];
      this.#sharedRead = undefined;
      const failure = this.#pausedRefusal() ?? (await this.#serve(round).catch(refusalFor));
      if (failure) this.#refuse(round, failure);
      else this.#stopped = undefined;
      this.#writes.putBack(round.writes);
      if (!this.#mustUnload) this.#resized(this.cached.state.memoryBytes);
      this.#unloadIfAsked();
      for (const resolve of rebasing) resolve();
    } while (this.#writes.hasWork || this.#readers.length + this.#rebasing.length > 0);
    this.#running = false;
  }

  /** Answers a refusal for the requests still in the round, none of which is in an append that may land. */
  async #serve(round: Round<Rec>): Promise<Refusal | undefined> {
    const { store, runtime, settings } = this.#environment;
    const { appendBytesMax, realmBytesMax } = settings;
    const stateBytesMax = (this.log.kind === "realm" && realmBytesMax) || Number.POSITIVE_INFINITY;
    if (this.#follower.isOnOldManifest && this.#follower.loaded) await this.#follower.rebase();
    if (round.writes.length + round.readers.length === 0) return this.stopped;
    // A stale cache must not pass for a lost race when there is a single attempt, nor for a log that is too large.
    const mustBeFresh =
      settings.appendAttemptsMax === 1 ||
      this.cached.state.bytes() >= stateBytesMax ||
      this.#compactor.backlog >= 1;
    if (round.writes.length === 0 || !this.#follower.loaded || mustBeFresh) await this.#confirm(round);
    for (let racesLost = 0; round.writes.length > 0; ) {
      const { head, snapshot } = this.#follower;
      const bounds = { appendBytesMax, stateBytesMax, backlog: this.#compactor.backlog };
      const deciding = PendingAppend.decide(this.#machine, snapshot, round.writes, bounds, this.#queue);
      const pending = await this.loader.storage.run(deciding);

      if (pending.records.length === 0) {
        if (racesLost > racesLostBeforeClaim)
          store.journal.releaseClaim(this.log, this.#writer).catch(() => {});
        if (pending.decided.length === 0) continue;
        if (round.confirmed) return settle(pending);
        // A reply that appends nothing is a read, so it must be decided on a confirmed head.
        giveBack(round, pending.decided);
        await this.#confirm(round);
        continue;
      }

      const toSeal = sealing(head, runtime.uniqueId(), pending.takeTexts(), undefined, pending.position);
      const entry = await this.loader.storage.run(toSeal);
      const options = this.#appendOptions(pending, racesLost >= racesLostBeforeClaim);
      const outcome = await commit(
        this.#environment,
        this.log,
        head,
        entry,
        options,
        pending.records.length,
      ).catch((): Uncertain => ({ kind: "uncertain", message: "the node failed while appending the write" }));
      switch (outcome.kind) {
        case "accepted":
          settle(pending);
          this.#follower.adopt(entry, pending.state, pending.records, appendedBytes(entry, options));
          this.#answerReaders(round);
          if (outcome.fromReserve) this.#compactor.noteFull();
          this.#compactor.consider(true);
          return undefined;
        case "lost":
          giveBack(round, pending.decided);
          await this.#confirm(round, outcome.page);
          if (++racesLost >= settings.appendAttemptsMax)
            return refusal("conflict", "another node wrote first");
          break;
        case "uncertain":
          giveBack(round, finishMarked(pending, "emitted", outcome));
          return refusal(
            "unavailable",
            `an earlier write is in doubt: ${outcome.message}`,
            new JournalUnavailable(outcome.message),
          );
        case "refused":
          if (outcome.reason !== "pinned" && outcome.reason !== "full") {
            giveBack(round, pending.decided);
            return outcome;
          }
          giveBack(
            round,
            finishMarked(pending, outcome.reason === "full" ? "limitsReserve" : "reclaims", outcome),
          );
      }
    }
    if (round.readers.length > 0) await this.#confirm(round);
    return undefined;
  }

  #appendOptions(
    { putBlobs, deleteBlobs, clearsBlobs, reclaimBelow, removal }: PendingAppend<Rec>,
    claim: boolean,
  ): AppendOptions {
    const options: AppendOptions = { writer: this.#writer, claim, reclaimBelow, reserve: removal };
    if (putBlobs.size > 0)
      options.putBlobs = [...putBlobs].map(([key, bytes]) => ({ key, bytes: Buffer.from(bytes) }));
    if (deleteBlobs.size > 0) options.deleteBlobs = [...deleteBlobs];
    if (clearsBlobs) options.clearsBlobs = true;
    return options;
  }

  async #confirm(round: Round<Rec>, firstPage?: LogRead): Promise<void> {
    await this.#follower.catchUp(firstPage);
    round.confirmed = true;
    this.#stopped = undefined;
    this.#answerReaders(round);
    this.#compactor.consider(false);
  }

  #answerReaders(round: Round<Rec>): void {
    for (const finish of round.readers.splice(0)) finish({ kind: "settled", reply: this.#follower.snapshot });
  }

  #pausedRefusal(): Refusal | undefined {
    return this.#stopped && this.#environment.runtime.now() < this.#stopped.until ? this.stopped : undefined;
  }

  #refuse(round: Round<Rec>, failure: Refusal): void {
    for (const { finish } of round.writes.splice(0)) finish(failure);
    for (const finish of round.readers.splice(0)) finish(failure);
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

function settle<Rec>({ decided }: PendingAppend<Rec>): undefined {
  for (const { write, reply } of decided) write.finish({ kind: "settled", reply });
}

/** Ends the writes that have the mark, and answers the others. */
function finishMarked<Rec>(
  { decided }: PendingAppend<Rec>,
  mark: "emitted" | "reclaims" | "limitsReserve",
  result: WriteResult<never>,
): Decided<Rec>[] {
  for (const each of decided) if (each[mark]) each.write.finish(result);
  return decided.filter((each) => !each[mark]);
}

function giveBack<Rec>(round: Round<Rec>, decided: Decided<Rec>[]): void {
  round.writes = decided.map(({ write }) => write).concat(round.writes);
}
