import { boardLimits } from "#protocol/board/limits";
import type { MutationProcedure } from "#protocol/board/mutations";
import type { Link } from "./link.ts";
import { type BoardAttempt, unsettled } from "./replies.ts";
import { type Receipt, type StampedWrite, sendAlone, sendTogether } from "./write-requests.ts";

export const joinLimits = {
  /** Requests in flight for one board: enough to keep client, router and node busy at the same time. */
  requestsMax: 4,
  /** So that a full load of writes is spread over all those requests. */
  writesMax: boardLimits.manyMax / 4,
  /** UTF-16 units in a request. At three bytes each it is still far inside a node's limit. */
  lengthMax: boardLimits.mutationBytesMax / 16,
  /** Writes of one board that wait for a request. More are refused as `Overloaded`. */
  waitingMax: 65_536,
} as const;

const joinable = new Set<MutationProcedure>([
  "mutate.insert",
  "mutate.update",
  "mutate.delete",
  "mutate.batch",
]);

interface Waiting {
  write: StampedWrite;
  since: number;
  settle(attempt: BoardAttempt<Receipt>): void;
}

interface Lane {
  waiting: Waiting[];
  requests: number;
}

/**
 * Lets concurrent writes to a board share requests. Nothing waits on a timer: a write leaves in the turn
 * of the event loop in which it was made, unless its board already has `requestsMax` in flight.
 */
export class Joiner {
  readonly #link: Link;
  /** Only boards with work in hand. */
  readonly #lanes = new Map<string, Lane>();

  constructor(link: Link) {
    this.#link = link;
  }

  attempt(write: StampedWrite): Promise<BoardAttempt<Receipt>> {
    if (!joinable.has(write.procedure)) {
      return sendAlone(this.#link, write);
    }
    const lane = this.#lanes.get(write.board) ?? { waiting: [], requests: 0 };
    this.#lanes.set(write.board, lane);
    if (lane.waiting.length >= joinLimits.waitingMax) {
      return Promise.resolve(
        overloaded(`${joinLimits.waitingMax} writes to this board are waiting to be sent.`),
      );
    }
    if (lane.waiting.length === 0) Promise.resolve().then(() => this.#dispatch(write.board, lane));
    return new Promise((settle) =>
      lane.waiting.push({ write, since: this.#link.runtime.clock.now(), settle }),
    );
  }

  #dispatch(board: string, lane: Lane): void {
    this.#expire(lane);
    while (lane.waiting.length > 0 && lane.requests < joinLimits.requestsMax) {
      lane.requests++;
      this.#send(takeGroup(lane.waiting)).then(() => {
        lane.requests--;
        this.#dispatch(board, lane);
      });
    }
    if (lane.requests === 0 && this.#lanes.get(board) === lane) this.#lanes.delete(board);
  }

  /** Behind requests that all run into their time limit, a long queue would outlast every deadline. */
  #expire({ waiting }: Lane): void {
    const { attemptMsMax } = this.#link.policy;
    const oldest = this.#link.runtime.clock.now() - attemptMsMax;
    const fresh = waiting.findIndex(({ since }) => since >= oldest);
    for (const { settle } of waiting.splice(0, fresh < 0 ? waiting.length : fresh)) {
      settle(overloaded(`The write waited ${attemptMsMax} ms behind others to this board.`));
    }
  }

  async #send(group: Waiting[]): Promise<void> {
    const writes = group.map(({ write }) => write);
    const attempts = await sendTogether(this.#link, writes);
    for (const [index, attempt] of attempts.entries()) group[index]?.settle(attempt);
  }
}

function takeGroup(waiting: Waiting[]): Waiting[] {
  let count = 0;
  let length = 0;
  for (const { write } of waiting) {
    length += write.body.length;
    if (count === joinLimits.writesMax || (count > 0 && length > joinLimits.lengthMax)) break;
    count++;
  }
  return waiting.splice(0, count);
}

function overloaded(message: string): BoardAttempt<never> {
  return unsettled("refused", { _tag: "Overloaded", message });
}
