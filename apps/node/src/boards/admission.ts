import { type Failure, failure } from "#protocol/board/errors";
import { FairShare } from "#protocol/fair-share";
import { Ticket } from "../ticket.ts";
import type { BoardSettings } from "./settings.ts";

/** Overload is a quick refusal, never a growing queue. */
export class Admission {
  readonly requests: FairShare;
  readonly streams: FairShare;
  /** By the setting that had no room. */
  readonly refusals = { boardRequestsMax: 0, boardRequestBytesMax: 0, streamsMax: 0 };
  readonly #bytes: FairShare;

  constructor({ boardRequestsMax, boardRequestBytesMax, streamsMax }: BoardSettings) {
    this.requests = new FairShare(boardRequestsMax);
    this.#bytes = new FairShare(boardRequestBytesMax);
    this.streams = new FairShare(streamsMax);
  }

  admitRequest(board: string, bytes: number): Ticket | Failure {
    if (!this.requests.tryTake(board, 1)) return this.#overloaded("requests in progress", "boardRequestsMax");
    if (!this.#bytes.tryTake(board, bytes)) {
      this.requests.giveBack(board, 1);
      return this.#overloaded("request bytes", "boardRequestBytesMax");
    }
    return new Ticket(() => {
      this.requests.giveBack(board, 1);
      this.#bytes.giveBack(board, bytes);
    });
  }

  admitStream(board: string): Ticket | Failure {
    if (!this.streams.tryTake(board, 1)) return this.#overloaded("open streams", "streamsMax");
    return new Ticket(() => this.streams.giveBack(board, 1));
  }

  #overloaded(what: string, limit: keyof Admission["refusals"]): Failure {
    this.refusals[limit]++;
    return failure("Overloaded", `this board has its share of the node's ${what}`, { limit });
  }
}
