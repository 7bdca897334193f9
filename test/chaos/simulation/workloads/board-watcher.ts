import type { Board } from "#client/board/board";
import type { FeedEvent } from "#client/board/feed";
import { ReadError } from "#client/board/replies";
import { feedEntryOf, unlessUnreadable } from "../../history/board-calls.ts";
import type { FeedEntry, Violation } from "../../history/format.ts";
import type { Cluster } from "../cluster/cluster.ts";

/** Follows a board from its beginning, by `/watch` or by `changes.read`. */
export class Watcher {
  position = 0;
  readonly violations: Violation[] = [];
  readonly #seen: (FeedEntry | { after: number; through: number })[] = [];

  constructor(
    private readonly cluster: Cluster,
    private readonly board: Board,
    /** The position of the board's drop, or 0. */
    private readonly droppedAt: () => number,
  ) {}

  async watch(): Promise<void> {
    const onInterrupted = () => this.cluster.world.count("watch resumed by the client");
    for (;;) {
      try {
        const options = { after: this.position, silenceMsMax: 1200, onInterrupted };
        for await (const event of this.board.watch(options)) this.#take(event);
      } catch (error) {
        if (!(error instanceof ReadError && error._tag === "BoardDeleted" && this.droppedAt())) throw error;
        await this.cluster.outside.sleep(100);
      }
    }
  }

  /** Answers whether there was anything new. */
  async poll(): Promise<boolean> {
    const limit = this.cluster.world.random.pick([2, 100]);
    const page = await this.board.changes(this.position, { limit }).catch(unlessUnreadable);
    if (!page || page.watermark === this.position) return false;
    for (const event of page.resync ? [{ kind: "resync", ...page.resync }] : page.changes) {
      this.#take(event as FeedEvent);
    }
    this.position = page.watermark;
    return true;
  }

  /** What it was sent, with `feed` standing in wherever it was told to resync. */
  entries(feed: FeedEntry[]): FeedEntry[] {
    return this.#seen.flatMap((seen) =>
      "write" in seen
        ? seen
        : feed.filter(({ position }) => position > seen.after && position <= seen.through),
    );
  }

  #take(event: FeedEvent): void {
    if (event.kind !== "resync") {
      this.#seen.push(feedEntryOf(event));
      this.position = event.seq;
      return;
    }
    const after = this.position;
    this.cluster.world.count("resync");
    this.#seen.push({ after, through: event.from });
    this.position = event.from;
    const trimmedThrough = this.cluster.audit.everTrimmedThrough;
    if (Math.max(trimmedThrough, this.droppedAt()) > after && event.from > after) return;
    const detail = `told to resync from ${after} to ${event.from}, with only ${trimmedThrough} trimmed`;
    this.violations.push({ lie: "broken watch", detail });
  }
}
