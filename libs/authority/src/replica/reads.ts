import pLimit from "p-limit";
import type { Task } from "#protocol/task";
import { withLoads } from "#storage/hold";
import type { Loader } from "#storage/loader";
import { ObjectGone } from "#storage/log-objects";
import type { Machine, Snapshot } from "../machine.ts";
import { type Environment, historyMsOf } from "./environment.ts";
import type { Follower } from "./follower.ts";
import { readHistory } from "./history.ts";
import { type Moment, PastReader, type Weigh } from "./past.ts";
import type { Positioned } from "./replay.ts";
import { type ReadResult, type Refusal, refusalFor } from "./result.ts";

/** What only a round of the replica can do. */
export interface Rounds {
  /** The state at a head that the log had after this call. */
  read(): Promise<ReadResult<Snapshot>>;
  /** The same, however many requests wait. */
  readShared(): Promise<ReadResult<Snapshot>>;
  /** Resolves once the follower's snapshot has been moved onto the latest manifest, or could not be. */
  rebased(): Promise<void>;
}

/** Reads that load one log's objects. Those may be replaced and collected meanwhile, and the reads outlive that. */
export class Reads<Rec> {
  readonly #environment: Environment;
  readonly #loader: Loader;
  readonly #machine: Machine<Rec>;
  readonly #follower: Follower<Rec>;
  readonly #rounds: Rounds;
  readonly #pastInTurn = pLimit(1);
  #lastHistory: Promise<unknown> = Promise.resolve();

  constructor(
    environment: Environment,
    loader: Loader,
    machine: Machine<Rec>,
    follower: Follower<Rec>,
    rounds: Rounds,
  ) {
    this.#environment = environment;
    this.#loader = loader;
    this.#machine = machine;
    this.#follower = follower;
    this.#rounds = rounds;
  }

  /**
   * Hands `use` the state at a head that the log had after this call, or at `head`, which came from `read`. If `use`
   * misses a block, it is called again once that is loaded, and if it finds that an object has been collected, with a
   * later head. What else it throws is a refusal.
   */
  async atHead<Reply>(
    use: (snapshot: Snapshot) => Reply | Promise<Reply>,
    head?: Snapshot,
  ): Promise<ReadResult<Reply>> {
    for (let known = head; ; known = undefined) {
      const found: ReadResult<Snapshot> = known
        ? { kind: "settled", reply: known }
        : await this.#rounds.read();
      if (found.kind === "refused") return found;
      try {
        return { kind: "settled", reply: await withLoads(this.#loader, () => use(found.reply)) };
      } catch (error) {
        const refused = await this.outliveCollection(error, found.reply);
        if (!refused) continue;
        if (refused.cause) this.#environment.observe(this.#loader.storage.log, refused);
        return refused;
      }
    }
  }

  /** The same, for a task. */
  ask<Reply>(work: (snapshot: Snapshot) => Task<Reply>, head?: Snapshot): Promise<ReadResult<Reply>> {
    return this.atHead((snapshot) => this.#loader.storage.run(work(snapshot)), head);
  }

  /** For a long read, which needs its objects to last: a head, on the manifest that the journal names now. */
  async latest(): Promise<ReadResult<Snapshot>> {
    const follower = this.#follower;
    const head = await this.#rounds.readShared();
    if (head.kind === "refused" || head.reply.position === 0) return head;
    // With the object store down, what is cached can still be read.
    await follower.checkpoints.refresh().catch(() => {});
    return follower.snapshot === head.reply && !follower.isOnOldManifest ? head : this.#rounds.readShared();
  }

  /**
   * Hands `use` a page of the records after `after`, up to a position from `read`, or undefined if they are no
   * longer retained. A page may be as large as the largest record, so only one of a log is in memory at a time.
   */
  history<Reply>(
    range: { after: number; through: number },
    use: (records: Positioned<Rec>[] | undefined) => Task<Reply>,
  ): Promise<ReadResult<Reply>> {
    const { storage } = this.#loader;
    const read = async (): Promise<ReadResult<Reply>> => {
      const page = (): ReturnType<typeof readHistory<Rec>> =>
        readHistory(this.#environment, storage, this.#follower.checkpoints, this.#machine, range);
      // The page may have been written again with later entries, and collected.
      const records = await page().catch((error) =>
        error instanceof ObjectGone ? page() : Promise.reject(error),
      );
      return { kind: "settled", reply: await storage.run(use(records)) };
    };
    const result = this.#lastHistory.then(read).catch(refusalFor);
    this.#lastHistory = result.then(() => {});
    return result;
  }

  /** For how long the log's past is archived, or 0. */
  historyMs({ state }: Snapshot): number {
    return historyMsOf(this.#environment, this.#machine, state);
  }

  /** Lends a reader of the past up to `head`, which came from `read`. So that no log takes many, `use` waits its turn. */
  past<Reply>(
    head: Snapshot,
    weigh: Weigh,
    use: (reader: PastReader<Rec>) => Promise<Reply>,
  ): Promise<Reply> {
    const { resources, runtime } = this.#environment;
    const { checkpoints } = this.#follower;
    const read = (): Promise<Reply> =>
      use(new PastReader(this.#loader, runtime, this.#machine, checkpoints, head.position, weigh));
    return this.#pastInTurn(() => resources.replays(read));
  }

  /** The state at a moment up to `head`. Throws `NotKept`. */
  async stateAt(head: Snapshot, moment: Moment, weigh: Weigh): Promise<Snapshot> {
    const { pastStates } = this.#environment.resources;
    const {
      checkpoints,
      head: { incarnation },
    } = this.#follower;
    // With the root in it, since a state that lies on an earlier one may have lost its objects.
    const key = JSON.stringify([
      this.#loader.storage.log,
      incarnation,
      checkpoints.latest.pointer?.root,
      moment,
    ]);
    const replay = async (reader: PastReader<Rec>): Promise<Snapshot> => {
      const { state, position } = pastStates.get(key) ?? (await reader.stateAt(moment));
      // A time that no record has passed yet may still get others.
      if (position < head.position) pastStates.set(key, { state, position });
      return { state, position };
    };
    const snapshot = pastStates.get(key) ?? (await this.past(head, weigh, replay));
    weigh(snapshot.state.memoryBytes);
    return snapshot;
  }

  /** Runs work on the archive, and again if it finds an object gone that the latest root no longer names. */
  async outlivingArchive<Reply>(work: () => Promise<Reply>): Promise<Reply> {
    const { checkpoints } = this.#follower;
    for (;;) {
      const { root } = checkpoints.latest;
      try {
        return await work();
      } catch (error) {
        if (!(error instanceof ObjectGone)) throw error;
        await checkpoints.refresh();
        if (checkpoints.latest.root === root) throw error;
      }
    }
  }

  /** Answers the refusal for `error`, unless it says that `snapshot`'s manifest has been replaced and collected. */
  async outliveCollection(error: unknown, { state }: Snapshot): Promise<Refusal | undefined> {
    if (!(error instanceof ObjectGone)) return refusalFor(error);
    const follower = this.#follower;
    const failure = await follower.checkpoints.refresh().catch(refusalFor);
    if (follower.isOnOldManifest) await this.#rounds.rebased();
    return failure ?? (follower.snapshot.state.base === state.base ? refusalFor(error) : undefined);
  }
}
