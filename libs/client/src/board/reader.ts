import { type Input, procedureValues, type Value } from "#protocol/board/procedures";
import { Batcher } from "../batcher.ts";
import { type BoardApi, rpc } from "./api.ts";
import type { BoardAttempt } from "./replies.ts";

type Attempt = BoardAttempt<Value<"rows.get">>;

interface Get {
  board: string;
  input: Input<"rows.get">;
  alone(): Promise<Attempt>;
}

/** Few enough that the replies to a burst come back in several parts, and client and cluster work at the same time. */
const idsMax = 32;
const unlimited = Number.POSITIVE_INFINITY;

/** Lets the reads by id that are made together share a request. None ever waits for another's reply. */
export class Reader {
  readonly #api: BoardApi;
  readonly #batcher: Batcher<Get, Attempt | undefined>;

  constructor(api: BoardApi) {
    this.#api = api;
    this.#batcher = new Batcher({
      itemsMax: idsMax,
      sizeMax: unlimited,
      inFlightMax: unlimited,
      partialInFlightMax: unlimited,
      waitMsMax: unlimited,
      clock: api.runtime.clock,
      send: (gets) => this.#sendTogether(gets),
      overloaded: () => undefined,
    });
  }

  /** Only the first attempt is shared, so that a row which cannot be read holds up no other. */
  async get(board: string, input: Input<"rows.get">, signal?: AbortSignal): Promise<Value<"rows.get">> {
    const { ids, ...rest } = input;
    const alone = this.#api.reading(board, "rows.get", input, signal);
    let isFirst = Array.isArray(ids);
    return this.#api.retryRead(async () => {
      if (!isFirst) return alone();
      isFirst = false;
      const get = { board, input: { ...rest, ids: [...ids] }, alone };
      return (await this.#batcher.submit(board + JSON.stringify(rest), get, ids.length || 1, 0)) ?? alone();
    }, signal);
  }

  /** Gives nothing for a read that must be sent alone to learn its own answer. */
  async #sendTogether(gets: Get[]): Promise<(Attempt | undefined)[]> {
    const [first] = gets as [Get];
    if (gets.length === 1) return [await first.alone()];
    const body = JSON.stringify({ ...first.input, ids: gets.flatMap(({ input }) => input.ids) });
    const result = await this.#api.attempt(rpc(first.board, "rows.get", body), procedureValues["rows.get"]);
    if (result.outcome !== "accepted") {
      // `NodeUnavailable` may be of one row, and there may be no time left for a retry.
      const isOfAll = "retry" in result && result.retry !== "no" && result.error._tag !== "NodeUnavailable";
      return gets.map(() => (isOfAll ? result : undefined));
    }
    const { rows, watermark } = result.value;
    const byId = new Map(rows.map((row) => [row.id, row]));
    const given = new Set<string>();
    // Each caller may change what it gets.
    const take = (id: string): typeof rows => {
      const row = byId.get(id);
      const own = given.has(id) ? structuredClone(row) : row;
      given.add(id);
      return own ? [own] : [];
    };
    return gets.map(({ input }) => ({
      outcome: "accepted",
      value: { rows: [...new Set(input.ids)].flatMap(take), watermark },
    }));
  }
}
