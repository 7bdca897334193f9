import type { BoardCursor, Subscription } from "#protocol/transit/bridges";
import { transitLimits } from "#protocol/transit/limits";
import { BoardFeeder } from "./board-feeder.ts";
import { JobPool } from "./job-pool.ts";
import { bridgeLimits } from "./limits.ts";
import { type Relay, reportDelay, reportStop } from "./relay.ts";
import { subscriptionsOf } from "./stops.ts";

/** Boards that keep failing have places of their own, so that they hold up no other. */
type Pools = Record<"usual" | "failing", JobPool>;

/** Keeps one relay running for the current epoch of each subscription that is not stopped. */
export class Subscriptions {
  readonly #relay: Relay;
  readonly #names: readonly string[] | undefined;
  readonly #pools: Pools = {
    usual: new JobPool(bridgeLimits.boardsInFlightMax),
    failing: new JobPool(bridgeLimits.failingBoardsInFlightMax),
  };
  /** By epoch, which no two subscriptions share. */
  readonly #running = new Map<number, { relay: SubscriptionRelay; done: Promise<void> }>();

  constructor(relay: Relay, names: readonly string[] | undefined) {
    this.#relay = relay;
    this.#names = names;
  }

  async refresh(): Promise<void> {
    const { context } = this.#relay;
    const missing = new Set(this.#names);
    const current = new Set<number>();
    for await (const subscription of subscriptionsOf(context.realm)) {
      const { name, epoch, stop } = subscription;
      if (this.#names && !missing.delete(name)) continue;
      if (stop) reportStop(context, { subscription: { name, board: null } }, stop);
      else {
        current.add(epoch);
        if (!this.#running.has(epoch)) this.#start(subscription);
      }
    }
    for (const [epoch, { relay }] of this.#running) if (!current.has(epoch)) relay.end();
    for (const name of missing) context.report(`the realm has no subscription ${name} yet`);
  }

  async finished(): Promise<void> {
    await Promise.all([...this.#running.values()].map(({ done }) => done));
    await Promise.all(Object.values(this.#pools).map((pool) => pool.finished()));
  }

  #start(subscription: Subscription): void {
    const relay = new SubscriptionRelay(this.#relay, subscription, this.#pools);
    const done = relay.run().then(() => {
      this.#running.delete(subscription.epoch);
    });
    this.#running.set(subscription.epoch, { relay, done });
  }
}

/** What holds of a board for the whole epoch: its cursor has reached `seq`, or it is stopped. */
type Known = { seq: number } | { stopped: true } | { restingUntil: number; failures: number };

/**
 * Feeds one epoch of one subscription. An idle board costs a line in the listing of boards and nothing else: no
 * stream, no request of its own, and no memory on a node.
 */
class SubscriptionRelay {
  readonly #relay: Relay;
  readonly #subscription: Subscription;
  readonly #pools: Pools;
  /** Set while the boards that a sweep found failing are being tried again. */
  #retrying: Promise<void> | undefined;
  readonly #known = new Map<string, Known>();
  /** Whether a board with changes left had to make way for another since the last sweep began. */
  #hasBacklog = false;
  #hasEnded = false;
  readonly #sweepsMs = [0, 0, 0];

  constructor(relay: Relay, subscription: Subscription, pools: Pools) {
    this.#relay = relay;
    this.#subscription = subscription;
    this.#pools = pools;
  }

  end(): void {
    this.#hasEnded = true;
  }

  get #isOver(): boolean {
    return this.#hasEnded || this.#relay.context.isStopping;
  }

  #now(): number {
    return this.#relay.context.runtime.clock.now();
  }

  /** Sweeps until it is ended, or the bridge stops. */
  async run(): Promise<void> {
    const { context, pollMs } = this.#relay;
    while (!this.#isOver) {
      const began = this.#now();
      this.#hasBacklog = false;
      try {
        const waitedMs = await this.#sweep();
        const lookedMs = this.#now() - began - waitedMs;
        if (!this.#hasBacklog)
          await context.rest(Math.max(pollMs, bridgeLimits.pausePerLook * this.#usual(lookedMs)));
      } catch (error) {
        const bridge = { subscription: { name: this.#subscription.name, board: null } };
        reportDelay(context, bridge, error);
        await context.rest(bridgeLimits.restMs);
      }
    }
    await this.#retrying;
  }

  /** The least of the last few, because a sweep that met an outage says nothing of what one costs. */
  #usual(lookedMs: number): number {
    this.#sweepsMs.shift();
    this.#sweepsMs.push(lookedMs);
    return Math.min(...this.#sweepsMs);
  }

  /** Starts on each board whose head is not its cursor. Answers how long it waited for room in the pool. */
  async #sweep(): Promise<number> {
    const { context, boards } = this.#relay;
    const { name, prefix } = this.#subscription;
    const cursorOf = this.#cursorReader();
    const failing: BoardCursor[] | undefined = this.#retrying ? undefined : [];
    let waitedMs = 0;
    for await (const { board, watermark } of boards.boards(prefix)) {
      if (this.#isOver) break;
      const hasFailed = this.#failuresOf(board) >= bridgeLimits.failuresMin;
      if (this.#isFollowing(board) || !this.#mayHaveWork(board, watermark) || (hasFailed && !failing))
        continue;
      const cursor = await cursorOf(board);
      if (cursor.stop) {
        this.#remember(board, { stopped: true });
        reportStop(context, { subscription: { name, board } }, cursor.stop);
      } else if (cursor.seq === watermark) this.#remember(board, { seq: watermark });
      else if (hasFailed) failing?.push(cursor);
      else {
        const asked = this.#now();
        await this.#start(this.#pools.usual, cursor);
        waitedMs += this.#now() - asked;
      }
    }
    if (failing?.length) {
      this.#retrying = this.#retry(failing).then(() => {
        this.#retrying = undefined;
      });
    }
    return waitedMs;
  }

  async #retry(cursors: BoardCursor[]): Promise<void> {
    for (const cursor of cursors) if (!this.#isOver) await this.#start(this.#pools.failing, cursor);
  }

  #start(pool: JobPool, cursor: BoardCursor): Promise<void> {
    return pool.start(this.#jobOf(cursor.board), () => this.#follow(pool, cursor));
  }

  /** In a row. */
  #failuresOf(board: string): number {
    const known = this.#known.get(board);
    return known && "failures" in known ? known.failures : 0;
  }

  #jobOf(board: string): string {
    return `${this.#subscription.epoch} ${board}`;
  }

  #isFollowing(board: string): boolean {
    const job = this.#jobOf(board);
    return this.#pools.usual.has(job) || this.#pools.failing.has(job);
  }

  #mayHaveWork(board: string, watermark: number): boolean {
    const known = this.#known.get(board);
    if (known === undefined) return true;
    if ("stopped" in known) return false;
    return "seq" in known ? known.seq !== watermark : known.restingUntil <= this.#now();
  }

  /** A full map takes no more. Evicting would be worse, since each sweep goes through the boards in one order. */
  #remember(board: string, known: Known): void {
    if (this.#known.size < bridgeLimits.boardsRememberedMax || this.#known.has(board))
      this.#known.set(board, known);
  }

  /** For boards in ascending order, so that a page of cursors serves many. */
  #cursorReader(): (board: string) => Promise<BoardCursor> {
    const subscription = this.#subscription.name;
    let page = new Map<string, BoardCursor>();
    let covers = (_board: string): boolean => false;
    return async (board) => {
      if (!covers(board)) {
        const selector = { subscription, from: board, limit: transitLimits.pageItemsMax };
        const { items, next } = (await this.#relay.context.realm.query("cursors", selector)).body;
        const last = items.at(-1)?.board ?? board;
        page = new Map(items.map((cursor) => [cursor.board, cursor]));
        covers = (other) => next === null || other <= last;
      }
      const cursor = page.get(board) ?? { board, seq: 0, partial: null, stop: null };
      // The page may be older than this relay's own last feed.
      const known = this.#known.get(board);
      return known && "seq" in known && known.seq > cursor.seq
        ? { ...cursor, seq: known.seq, partial: null }
        : cursor;
    };
  }

  /** Stays with a board while it keeps changing and no other waits for the pool, since it is likely to change again. */
  async #follow(pool: JobPool, place: BoardCursor): Promise<void> {
    const { board } = place;
    const { context, pollMs } = this.#relay;
    const feeder = new BoardFeeder(this.#relay, this.#subscription, board, place);
    const rest = (failures: number): void =>
      this.#remember(board, { restingUntil: this.#now() + bridgeLimits.restMs, failures });
    try {
      let lingerMs: number = bridgeLimits.lingerMsMin;
      while (lingerMs <= Math.max(pollMs, bridgeLimits.lingerMsMin) && !this.#isOver) {
        const progress = await feeder.advance();
        if (progress === "lost") return rest(0);
        this.#remember(board, { seq: feeder.seq });
        this.#hasBacklog ||= progress === "fed" && pool.isWanted;
        if (pool.isWanted) return;
        if (progress === "idle") await context.rest(lingerMs);
        lingerMs = progress === "idle" ? 2 * lingerMs : bridgeLimits.lingerMsMin;
      }
    } catch (error) {
      rest(this.#failuresOf(board) + 1);
      const bridge = { subscription: { name: this.#subscription.name, board } };
      reportDelay(context, bridge, error);
    }
  }
}
