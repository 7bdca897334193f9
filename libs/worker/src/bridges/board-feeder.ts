import { ReadError } from "#client/board/replies";
import type { Change } from "#protocol/board/changes";
import type { BoardCursor, BridgeStop, Subscription } from "#protocol/transit/bridges";
import { bridgeLimits } from "./limits.ts";
import { type Part, partsOf } from "./parts.ts";
import { type Relay, stopAt, tookEffect } from "./relay.ts";

type Place = Pick<BoardCursor, "seq" | "partial">;

/** After `lost` the cursor is not where this relay thought, and must be read again. */
export type Progress = "fed" | "idle" | "lost";

type Feed = Omit<Part, "value"> & { previous: number; value: string | null };

/** A new incarnation begins at least this far above the old, which is how a `resync` tells of one. */
const incarnationLeap = 2 ** 32;

/** Moves one subscription's cursor along one board. Each feed names the cursor that it expects, so none repeats. */
export class BoardFeeder {
  readonly #relay: Relay;
  readonly #subscription: Subscription;
  readonly #board: string;
  #place: Place;

  constructor(relay: Relay, subscription: Subscription, board: string, place: Place) {
    this.#relay = relay;
    this.#subscription = subscription;
    this.#board = board;
    this.#place = place;
  }

  get seq(): number {
    return this.#place.seq;
  }

  /** Feeds the next page of changes. */
  async advance(): Promise<Progress> {
    const page = await this.#read();
    if ("cause" in page) {
      const { name, epoch } = this.#subscription;
      const bridge = { subscription: { name, board: this.#board } };
      await stopAt(this.#relay.context, bridge, page, { cursor: { epoch, seq: this.seq } });
      return "lost";
    }
    if (page.watermark === this.seq) return "idle";
    for (const window of windowsOf(this.#feeds(page.changes, page.watermark))) {
      if (this.#relay.context.isStopping || !(await this.#send(window))) return "lost";
    }
    this.#place = { seq: page.watermark, partial: null };
    return "fed";
  }

  async #read(): Promise<{ changes: Change[]; watermark: number } | BridgeStop> {
    const { seq, partial } = this.#place;
    try {
      const page = await this.#relay.board(this.#board).changes(seq);
      if (!page.resync) {
        // A cursor at 0 outlasts the loss of the whole board, but the change that it had begun does not.
        const isPassed = partial !== null && partial.seq <= page.watermark;
        if (!isPassed || page.changes.some((change) => change.seq === partial.seq)) return page;
        return {
          cause: "history_lost",
          detail: `The board lost change ${partial.seq}, which was partly fed.`,
        };
      }
      return seq > 0 && page.resync.from - seq >= incarnationLeap
        ? {
            cause: "history_lost",
            detail: `The board was restored, or lost writes, after change ${seq} was fed.`,
          }
        : { cause: "behind", detail: `The board no longer keeps the changes that follow ${seq}.` };
    } catch (error) {
      const tag = error instanceof ReadError ? error._tag : undefined;
      if (tag === "BoardDeleted") return { cause: "dropped", detail: `The board was dropped after ${seq}.` };
      if (tag !== "InvalidWatermark") throw error;
      return { cause: "history_lost", detail: `The cursor, at ${seq}, is ahead of the board.` };
    }
  }

  *#feeds(changes: Change[], watermark: number): Iterable<Feed> {
    const { partial } = this.#place;
    let previous = this.seq;
    for (const change of changes) {
      const from = partial?.seq === change.seq ? partial : { row: 0, part: 0 };
      let fed = previous;
      for (const part of partsOf(change, this.#subscription.rows, from)) {
        yield { ...part, previous };
        fed = change.seq;
      }
      previous = fed;
    }
    // Records that bring nothing are passed too, or their trimming would look like lost changes.
    if (previous < watermark) yield { previous, seq: watermark, row: null, part: 0, parts: 1, value: null };
  }

  async #send(window: Feed[]): Promise<boolean> {
    const { name: subscription, epoch } = this.#subscription;
    const outcomes = await Promise.all(
      window.map((feed) =>
        this.#relay.context.realm.operate({ feed: { subscription, epoch, board: this.#board, ...feed } }),
      ),
    );
    return outcomes.every(tookEffect);
  }
}

function* windowsOf(feeds: Iterable<Feed>): Iterable<Feed[]> {
  let window: Feed[] = [];
  let bytes = 0;
  for (const feed of feeds) {
    window.push(feed);
    bytes += (feed.value?.length ?? 0) / 2;
    if (window.length < bridgeLimits.windowInputsMax && bytes < bridgeLimits.windowBytesMax) continue;
    yield window;
    window = [];
    bytes = 0;
  }
  if (window.length > 0) yield window;
}
