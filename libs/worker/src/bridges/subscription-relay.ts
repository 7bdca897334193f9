import type { BoardCursor, Subscription } from "#protocol/transit/bridges";
import { transitLimits } from "#protocol/transit/limits";
import { BoardFeeder, type Place } from "./board-feeder.ts";
import type { Lanes } from "./lanes.ts";
import { bridgeLimits } from "./limits.ts";
import { type Relay, reportDelay, reportStop } from "./relay.ts";

/** What holds of a board for the whole epoch: its cursor has reached `seq`, or it is stopped. */
type Known = { seq: number } | { stopped: true } | { restingUntil: number };

/**
 * Feeds one epoch of one subscription. An idle board costs a line in the listing of boards and nothing else: no
 * stream, no request of its own, and no memory on a node.
 */
export class SubscriptionRelay {
  readonly #relay: Relay;
  readonly #subscription: Subscription;
  readonly #lanes: Lanes;
  readonly #known = new Map<string, Known>();
  /** Whether a board with changes left had to make way for another since the last sweep began. */
  #hasBacklog = false;
  #hasEnded = false;
  readonly #sweepsMs = [0, 0, 0];

  constructor(relay: Relay, subscription: Subscription, lanes: Lanes) {
    this.#relay = relay;
    this.#subscription = subscription;
    this.#lanes = lanes;
  }

  end(): void {
    this.#hasEnded = true;
  }

  get #isOver(): boolean {
    return this.#hasEnded || this.#relay.shift.isStopping;
  }

  #now(): number {
    return this.#relay.shift.runtime.clock.now();
  }

  /** Sweeps until it is ended, or the bridge stops. */
  async run(): Promise<void> {
    const { shift, pollMs } = this.#relay;
    while (!this.#isOver) {
      const began = this.#now();
      this.#hasBacklog = false;
      try {
        const waitedMs = await this.#sweep();
        const lookedMs = this.#now() - began - waitedMs;
        if (!this.#hasBacklog)
          await shift.rest(Math.max(pollMs, bridgeLimits.pausePerLook * this.#usual(lookedMs)));
      } catch (error) {
        const bridge = { subscription: { name: this.#subscription.name, board: null } };
        reportDelay(shift, bridge, error);
        await shift.rest(bridgeLimits.restMs);
      }
    }
  }

  /** The least of the last few, because a sweep that met an outage says nothing of what one costs. */
  #usual(lookedMs: number): number {
    this.#sweepsMs.shift();
    this.#sweepsMs.push(lookedMs);
    return Math.min(...this.#sweepsMs);
  }

  /** Starts on each board whose head is not its cursor. Answers how long it waited for lanes. */
  async #sweep(): Promise<number> {
    const { shift, boards } = this.#relay;
    const { name, prefix, epoch } = this.#subscription;
    const cursorOf = this.#cursorReader();
    let waitedMs = 0;
    for await (const { board, watermark } of boards.boards(prefix)) {
      if (this.#isOver) break;
      const lane = `${epoch} ${board}`;
      if (this.#lanes.has(lane) || !this.#mayHaveWork(board, watermark)) continue;
      const cursor = await cursorOf(board);
      if (cursor.stop) {
        this.#remember(board, { stopped: true });
        reportStop(shift, { subscription: { name, board } }, cursor.stop);
      } else if (cursor.seq === watermark) this.#remember(board, { seq: watermark });
      else {
        const asked = this.#now();
        await this.#lanes.start(lane, () => this.#follow(board, cursor));
        waitedMs += this.#now() - asked;
      }
    }
    return waitedMs;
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
    let page = new Map<string, BoardCursor>();
    let covers = (_board: string): boolean => false;
    return async (board) => {
      if (!covers(board)) {
        const selector = {
          subscription: this.#subscription.name,
          from: board,
          limit: transitLimits.pageItemsMax,
        };
        const { items, next } = (await this.#relay.shift.realm.query("cursors", selector)).body;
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

  /** Stays with a board while it keeps changing and no other needs the lane, since it is likely to change again. */
  async #follow(board: string, place: Place): Promise<void> {
    const { shift, pollMs } = this.#relay;
    const feeder = new BoardFeeder(this.#relay, this.#subscription, board, place);
    const rest = (): void => this.#remember(board, { restingUntil: this.#now() + bridgeLimits.restMs });
    try {
      for (
        let lingerMs: number = bridgeLimits.lingerMsMin;
        lingerMs <= Math.max(pollMs, bridgeLimits.lingerMsMin) && !this.#isOver;
      ) {
        const progress = await feeder.advance();
        if (progress === "lost") return rest();
        this.#remember(board, { seq: feeder.seq });
        this.#hasBacklog ||= progress === "fed" && this.#lanes.isWanted;
        if (this.#lanes.isWanted) return;
        if (progress === "idle") await shift.rest(lingerMs);
        lingerMs = progress === "idle" ? 2 * lingerMs : bridgeLimits.lingerMsMin;
      }
    } catch (error) {
      rest();
      const bridge = { subscription: { name: this.#subscription.name, board } };
      reportDelay(shift, bridge, error);
    }
  }
}
