import type { BoardList } from "#protocol/board/changes";
import { boardList } from "#protocol/board/procedures";
import type { Row } from "#protocol/board/rows";
import { isLogName } from "#protocol/headers";
import type { JsonObject } from "#protocol/json";
import { type ApiRequest, Endpoint } from "../http/endpoint.ts";
import { checkAddedOptions, checkOptions, withDefaults } from "../options.ts";
import { type RetryPolicy, retryPolicyOf } from "../retry.ts";
import { portableRuntime, type Runtime } from "../runtime.ts";
import { browserSockets } from "../socket/browser.ts";
import { socketTransport } from "../socket/transport.ts";
import type {
  AcrossOptions,
  BoardResult,
  MigrateEachOptions,
  MigrationTally,
  QueryEachOptions,
} from "./across-boards.ts";
import { type AbortOptions, BoardApi } from "./api.ts";
import { Board } from "./board.ts";
import type { TokenSource } from "./credentials.ts";
import { BoardLink } from "./link.ts";
import type { QueryResult } from "./query.ts";
import { Reader } from "./reader.ts";
import { isSchema, type Schema } from "./schema/define.ts";
import type { MigrateOptions, MigrationOutcome } from "./schema/migrate.ts";
import type { TypedBoard } from "./schema/typed-board.ts";
import { Writer } from "./writer.ts";

export interface ClientOptions {
  /** Of a router, or of a single node. */
  url: string;
  token?: TokenSource | undefined;
  retry?: Partial<RetryPolicy>;
  /** Whether concurrent writes to a board, and concurrent reads by id, may share a request. True by default. */
  join?: boolean;
  /** With a `transport`, the client opens no WebSocket. */
  runtime?: Partial<Runtime>;
}

/** The boards of one cluster. It holds nothing that needs closing. */
export class Client {
  readonly #api: BoardApi;
  readonly #writer: Writer;
  readonly #reader: Reader | undefined;
  readonly #joins: boolean;

  constructor(options: ClientOptions, platform: Runtime = portableRuntime, sockets = browserSockets()) {
    checkOptions("connect", options, ["url", "token", "retry", "join", "runtime"]);
    const { url, token, retry, join = true, runtime } = options;
    const overSocket = sockets && { transport: socketTransport(url, platform.transport, sockets) };
    const endpoint = new Endpoint(url, withDefaults({ ...platform, ...overSocket }, runtime));
    this.#api = new BoardApi(endpoint, token, retryPolicyOf(retry));
    this.#joins = join;
    this.#writer = new Writer(this.#api, join);
    // Only a retry tells whose row it was that could not be read.
    this.#reader = join && this.#api.policy.retryForMs > 0 ? new Reader(this.#api) : undefined;
  }

  /** With a schema, the board's calls are typed by it, and fail with `SchemaBehind` until the board has had it. */
  board<S extends Schema>(id: string, options: { schema: S }): TypedBoard<S>;
  board<Item extends { id: string } = Row>(id: string): Board<Item>;
  board(id: string, options?: { schema: Schema }): unknown {
    // `ids.map(client.board, client)` passes an index.
    if (typeof options !== "object") return new Board(this.#link(id));
    checkOptions("board", options, ["schema"]);
    const schema = checked(options.schema);
    const link = this.#link(id, schema);
    const migrate = async (given: MigrateOptions = {}): Promise<MigrationOutcome> =>
      (await migrations()).migrateBoard(this.#link(id), schema, given);
    return Object.assign(new Board(link), { migrate });
  }

  /** Migrates many boards. It keeps nothing but their versions, so to resume it, call it again. */
  async migrateEach(schema: Schema, options: MigrateEachOptions = {}): Promise<MigrationTally> {
    const { migrateBoard, migrateOptions, targetOf } = await migrations();
    const { migrateEach } = await import("./across-boards.ts");
    checkOptions("migrateEach", options, [...migrateOptions, "prefix", "concurrency", "onBoard"]);
    const own = { to: targetOf(checked(schema), options), dryRun: options.dryRun, signal: options.signal };
    return migrateEach(this.#openBoards(options), (id) => migrateBoard(this.#link(id), schema, own), options);
  }

  /** Runs one query on many boards, each at a watermark of its own. */
  queryEach<Result = JsonObject>(
    sql: string,
    options: QueryEachOptions = {},
  ): AsyncGenerator<BoardResult<Result>> {
    checkOptions("queryEach", options, ["params", "tables", "at", "signal", "prefix", "concurrency"]);
    const { params, tables, at, signal } = options;
    const query = (id: string): Promise<QueryResult<Result>> =>
      this.board(id).query(sql, { params, tables, at, signal });
    const boards = this.#openBoards(options);
    return (async function* () {
      yield* (await import("./across-boards.ts")).queryEach(boards, query, options);
    })();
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
    checkAddedOptions("time", options, ["signal"]);
    return this.#api.retryRead(() => this.#api.time(), options.signal);
  }

  /** For a bridge, which has other boards to serve while one does not answer. */
  boardsRetriedFor(msMax: number): (id: string) => Board {
    const api = this.#api.retriedFor(msMax);
    const writer = new Writer(api, this.#joins);
    return (id) => new Board(new BoardLink(api, writer, id, undefined));
  }

  #link(id: string, schema?: Schema): BoardLink {
    if (typeof id === "string" && isLogName(id))
      return new BoardLink(this.#api, this.#writer, id, schema, this.#reader);
    throw new TypeError(
      `a board id is 1 to 64 ASCII letters, digits and underscores, not ${JSON.stringify(id)}`,
    );
  }

  async *#openBoards({ prefix, signal }: AcrossOptions & AbortOptions): AsyncGenerator<string> {
    for await (const { board, dropped } of this.boards(prefix, { signal })) if (!dropped) yield board;
  }
}

/** Loaded at first use, since a page seldom migrates. */
function migrations(): Promise<typeof import("./schema/migrate.ts")> {
  return import("./schema/migrate.ts");
}

function checked(schema: Schema): Schema {
  if (isSchema(schema)) return schema;
  throw new TypeError("a schema must be the result of defineSchema");
}
