import type { BoardList } from "#protocol/board/changes";
import { boardList } from "#protocol/board/procedures";
import type { Row } from "#protocol/board/rows";
import { isLogName } from "#protocol/headers";
import { type ApiRequest, Endpoint } from "../http/endpoint.ts";
import { checkOptions, withDefaults } from "../options.ts";
import { type RetryPolicy, retryPolicyOf } from "../retry.ts";
import { portableRuntime, type Runtime } from "../runtime.ts";
import { type AbortOptions, BoardApi } from "./api.ts";
import { Board } from "./board.ts";
import type { TokenSource } from "./credentials.ts";
import { BoardLink } from "./link.ts";
import { Writer } from "./writer.ts";

export interface ClientOptions {
  /** Of a router, or of a single node. */
  url: string;
  token?: TokenSource | undefined;
  retry?: Partial<RetryPolicy>;
  /** Whether concurrent writes to a board may share a request. True by default. */
  join?: boolean;
  runtime?: Partial<Runtime>;
}

/** The boards of one cluster. It holds nothing that needs closing. */
export class Client {
  readonly #api: BoardApi;
  readonly #writer: Writer;

  constructor(options: ClientOptions, platform: Runtime = portableRuntime) {
    checkOptions("connect", options, ["url", "token", "retry", "join", "runtime"]);
    const { url, token, retry, join = true, runtime } = options;
    this.#api = new BoardApi(new Endpoint(url, withDefaults(platform, runtime)), token, retryPolicyOf(retry));
    this.#writer = new Writer(this.#api, join);
  }

  board<Item extends { id: string } = Row>(id: string): Board<Item> {
    if (typeof id !== "string" || !isLogName(id)) {
      throw new TypeError(
        `a board id is 1 to 64 ASCII letters, digits and underscores, not ${JSON.stringify(id)}`,
      );
    }
    return new Board(new BoardLink(this.#api, this.#writer, id));
  }

  /** Every board whose id starts with `prefix`, in the order of the ids. */
  async *boards(prefix = "", options: AbortOptions = {}): AsyncGenerator<BoardList["boards"][number]> {
    checkOptions("boards", options, ["signal"]);
    const search = new URLSearchParams({ prefix });
    for (;;) {
      const call: ApiRequest = { method: "GET", path: `/boards?${search}`, headers: {} };
      const page = await this.#api.retryRead(
        () => this.#api.attempt(call, boardList, options),
        options.signal,
      );
      yield* page.boards;
      if (page.next === undefined) return;
      search.set("after", page.next);
    }
  }

  /** The cluster's time in epoch milliseconds, never ahead of it. Store it beside a key of your own. */
  async time(options: AbortOptions = {}): Promise<number> {
    checkOptions("time", options, ["signal"]);
    return this.#api.retryRead(() => this.#api.time(), options.signal);
  }
}
