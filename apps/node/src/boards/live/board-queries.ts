import pLimit from "p-limit";
import { boardDeleted, schemaBehind } from "#authority/board/judge";
import { type Change, forEachChange, isUnseen } from "#authority/board/live/changes";
import { InterestIndex } from "#authority/board/live/interest-index";
import { keyOf } from "#authority/board/live/key";
import type { FindInput } from "#authority/board/live/query";
import { entityGone } from "#authority/board/older-programs";
import type { BoardRecord } from "#authority/board/record";
import { factsOf } from "#authority/board/tables";
import type { Asker } from "#authority/board/workspace";
import type { Snapshot } from "#authority/machine";
import type { Advance } from "#authority/replica/follower";
import type { Positioned } from "#authority/replica/replay";
import type { Replica } from "#authority/replica/replica";
import { refusalFor } from "#authority/replica/result";
import type { Failure } from "#protocol/board/errors";
import { Rejection } from "#protocol/board/rejection";
import type { Task } from "#protocol/task";
import type { Charge } from "../../admission.ts";
import { pollerOf } from "../event-stream.ts";
import { type Boards, failureOf, isFailure } from "../request.ts";
import { type Host, SharedQuery, type Viewer } from "./shared-query.ts";

/** The board's own requests wait behind no more refreshes than these. Whole runs cannot take the others' places. */
const atOnceMax = { costly: 2, other: 16 };
/**
 * The board's writes wait while its queries are told of changes. Past both of these, all the queries are run again
 * instead, which writes can come between.
 */
const tellingMax = { ms: 1000, steps: 1000 };
/** What a record takes in memory, for each of its bytes in the journal. */
const recordFactor = 4;

/** Records that the queries have not been told of. Without `records`, what happened is not known. */
interface Backlog {
  records: Positioned<BoardRecord>[][] | undefined;
  charge: Charge;
}

/**
 * One board's live queries on this node. Telling them of changes, and each try at a refresh, is one task in the board's
 * queue. Those never overlap, so no change can fall between a query's result and its entry in the index.
 */
export class BoardQueries implements Host {
  readonly index = new InterestIndex<SharedQuery>();
  position = 0;
  /** The streams that are open or opening. */
  streams = 0;
  /** Once set, every present stream ends. */
  failure: Failure | undefined;
  readonly #node: Boards;
  readonly #replica: Replica<BoardRecord>;
  readonly #queries = new Map<string, SharedQuery>();
  readonly #costly = pLimit(atOnceMax.costly);
  readonly #other = pLimit(atOnceMax.other);
  readonly #stopListening: () => void;
  readonly #timer: NodeJS.Timeout;
  #backlog: Backlog | undefined;
  /** The highest position that the replica has been at. Below it, the replica is being loaded again. */
  #reached: number;
  #reloading: Promise<void> | undefined;

  constructor(
    node: Boards,
    replica: Replica<BoardRecord>,
    readonly refreshes: Host["refreshes"],
  ) {
    this.#node = node;
    this.#replica = replica;
    this.#reached = replica.cached.position;
    this.#stopListening = replica.listen((advance) => this.#take(advance));
    const poll = pollerOf(replica, (failure) => this.#fail(failure));
    this.#timer = setInterval(poll, node.settings.watchPollMs);
  }

  get limits(): Asker["limits"] {
    return this.#node.limits.current;
  }

  get size(): number {
    return this.#queries.size;
  }

  close(): void {
    this.#stopListening();
    clearInterval(this.#timer);
  }

  /** The query that answers `input` now, which the caller must `leave`. It calls `wake` when it has news. */
  async join(input: FindInput, viewer: Viewer, wake: () => void): Promise<SharedQuery | Failure> {
    let joined: SharedQuery | Failure | undefined;
    const self = this;
    function* find(snapshot: Snapshot, reached: number): Task {
      const { state, position } = snapshot;
      if (position < reached && !self.failure) return;
      joined =
        self.failure ??
        (factsOf(state).dropped ? boardDeleted : schemaBehind(state, input.schemaVersion)) ??
        entityGone(state, input.schemaVersion, [input], viewer.user);
      if (joined) return;
      // What it takes of the catalog is the board's own, and is let go of within this task.
      const key = yield* keyOf(snapshot, input, { ...viewer, limits: self.limits, hold() {} });
      joined = self.failure ?? self.#queries.get(key) ?? new SharedQuery(self, key, input, viewer);
      if (isFailure(joined)) return;
      self.#queries.set(key, joined);
      joined.readers.add(wake);
    }
    for (;;) {
      const reached = this.#reached;
      const failure = await this.atLatest(false, (snapshot) => find(snapshot, reached));
      const found = joined ?? failure;
      if (found) return found;
      this.#reloading ??= this.#reload();
      await this.#reloading;
    }
  }

  async #reload(): Promise<void> {
    const head = await this.#replica.readShared();
    this.#reloading = undefined;
    if (head.kind === "refused") this.#fail(failureOf(head));
    else this.#reached = head.reply.position;
  }

  atLatest(isCostly: boolean, work: (snapshot: Snapshot) => Task): Promise<Failure | undefined> {
    return (isCostly ? this.#costly : this.#other)(async () => {
      const result = await this.#replica.reads.ask(() => this.#attempt(work), this.#replica.cached);
      return result.kind === "refused" ? failureOf(result) : result.reply;
    });
  }

  *#attempt(work: (snapshot: Snapshot) => Task): Task<Failure | undefined> {
    try {
      yield* work(yield* this.#catchUp());
      return undefined;
    } catch (error) {
      if (error instanceof Rejection) return { status: "error", error: error.error };
      throw error;
    }
  }

  inTurns<Value>(task: Task<Value>): Promise<Value> {
    return this.#replica.loader.storage.run(task);
  }

  openCharge(share: "live" | "behind", released?: () => void): Charge {
    return this.#node.inFlight.open(`${this.#replica.log.name} ${share}`, released);
  }

  forget({ key }: SharedQuery): void {
    this.#queries.delete(key);
  }

  #take({ snapshot, records, bytes }: Advance<BoardRecord>): void {
    this.#reached = Math.max(this.#reached, snapshot.position);
    if (!this.#backlog) {
      this.#backlog = { records: [], charge: this.openCharge("behind") };
      // The writes' own replies go first.
      void this.#node.runtime
        .nextTurn()
        .then(() => this.inTurns(this.#catchUp()))
        .catch(() => {});
    }
    const { charge, records: kept } = this.#backlog;
    if (kept && records && charge.tryRaiseTo(charge.bytes + recordFactor * bytes)) kept.push(records);
    else this.#backlog.records = undefined;
  }

  /** Tells the queries of all changes up to the state that it returns. */
  *#catchUp(): Task<Snapshot> {
    const [backlog, snapshot] = [this.#backlog, this.#replica.cached];
    this.#backlog = undefined;
    try {
      const areTold = !backlog || (backlog.records && (yield* this.#tellInTime(backlog.records.flat())));
      if (!areTold) yield* this.#replaceAll();
    } catch (error) {
      // Some query may not have been told.
      this.#fail(failureOf(refusalFor(error)));
      throw error;
    } finally {
      backlog?.charge.release();
    }
    this.position = snapshot.position;
    return snapshot;
  }

  /** Answers false if it gave up. */
  *#tellInTime(records: Positioned<BoardRecord>[]): Task<boolean> {
    const { runtime } = this.#node;
    const deadline = runtime.now() + tellingMax.ms;
    let steps = 0;
    for (const { record } of records) {
      for (const _ of this.#tell(record)) {
        if (++steps > tellingMax.steps && runtime.now() > deadline) return false;
        yield;
      }
    }
    return true;
  }

  *#tell({ verdict }: BoardRecord): Task {
    yield;
    if (isUnseen(verdict)) return;
    if (verdict.kind !== "rows" || verdict.columns) return yield* this.#replaceAll();
    for (const step of verdict.steps) {
      const tell = (change: Change): Task =>
        this.index.find(step.entity, change, (interest, query) => query.note(interest, change));
      yield;
      if (this.index.has(step.entity)) yield* forEachChange(step, tell);
    }
  }

  /** After a change of schema, a query may mean something else, or no longer be the same for all its readers. */
  *#replaceAll(): Task {
    for (const query of this.#queries.values()) yield query.end("replaced");
  }

  #fail(failure: Failure): void {
    this.failure ??= failure;
    for (const query of this.#queries.values()) query.end(failure);
  }
}

/** The live queries of all the boards that have any. */
export class LiveQueries {
  readonly refreshes = { run: 0, patch: 0 };
  readonly #node: Boards;
  readonly #boards = new Map<string, BoardQueries>();

  constructor(node: Boards) {
    this.#node = node;
  }

  get size(): number {
    return [...this.#boards.values()].reduce((sum, { size }) => sum + size, 0);
  }

  /** Follows a board for one stream, until that calls `leave`. */
  open(replica: Replica<BoardRecord>): { queries: BoardQueries; leave(): void } {
    const board = replica.log.name;
    const found = this.#boards.get(board);
    const queries = found && !found.failure ? found : new BoardQueries(this.#node, replica, this.refreshes);
    this.#boards.set(board, queries);
    queries.streams++;
    const leave = (): void => {
      if (--queries.streams > 0) return;
      queries.close();
      if (this.#boards.get(board) === queries) this.#boards.delete(board);
    };
    return { queries, leave };
  }
}
