import type { FindInput } from "#authority/board/live/query";
import { refusalFor } from "#authority/replica/result";
import type { Failure } from "#protocol/board/errors";
import { Alarm } from "../event-stream.ts";
import { failureOf, isFailure } from "../request.ts";
import type { BoardQueries } from "./board-queries.ts";
import type { Event, Seen, SharedQuery, Viewer } from "./shared-query.ts";

/**
 * One stream's place in a query. However far behind it is, it holds one event and the outline of one result, and its
 * next event leads straight to the present.
 */
export class Reader {
  readonly #board: BoardQueries;
  readonly #input: FindInput;
  readonly #viewer: Viewer;
  readonly #have: string | undefined;
  readonly #alarm = new Alarm();
  #query: SharedQuery | undefined;
  /** The query may have a result from before this reader came, which is too old for it. */
  #joinedAt = 0;
  #seen: Seen | undefined;
  #event: Event | undefined;
  #isClosed = false;

  /** `have` is the digest of a result that the client has from an earlier stream. */
  constructor(board: BoardQueries, input: FindInput, viewer: Viewer, have: string | undefined) {
    this.#board = board;
    this.#input = input;
    this.#viewer = viewer;
    this.#have = have;
  }

  /** Makes `next` answer nothing. */
  readonly close = (): void => {
    this.#isClosed = true;
    this.#query?.leave(this.#alarm.ring);
    this.#alarm.ring();
  };

  /** Waits for the first event, or for the result to change. The caller has let go of the event before. */
  async next(): Promise<Event | Failure | undefined> {
    this.#event?.release();
    this.#event = undefined;
    while (!this.#isClosed) {
      const query = this.#query;
      if (query && !query.ending && !query.isCurrent) await query.refresh();
      if (this.#isClosed) break;
      if (!query || query.ending === "replaced") {
        const failure = await this.#join();
        if (failure) return failure;
      } else if (query.ending) return query.ending;
      else if (query.digest !== this.#seen?.digest && query.watermark >= this.#joinedAt)
        return this.#eventFrom(query);
      else if (query.isCurrent) await this.#alarm.rung();
    }
    return undefined;
  }

  /** Once no `next` is pending. */
  release(): void {
    this.close();
    this.#event?.release();
    this.#seen?.charge.release();
  }

  async #join(): Promise<Failure | undefined> {
    const joined = await this.#board.join(this.#input, this.#viewer, this.#alarm.ring);
    if (isFailure(joined)) return joined;
    this.#query = joined;
    this.#joinedAt = this.#board.position;
    return undefined;
  }

  async #eventFrom(query: SharedQuery): Promise<Event | Failure> {
    const before = this.#seen;
    try {
      this.#event = await query.eventFrom(
        before ?? (this.#have === undefined ? undefined : { digest: this.#have }),
      );
    } catch (error) {
      return failureOf(refusalFor(error));
    }
    before?.charge.release();
    this.#seen = this.#event.seen;
    return this.#event;
  }
}
