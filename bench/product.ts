import { connect } from "#client/node";
import { type Cluster, type ClusterOptions, type Member, startCluster } from "#harness/cluster";
import { type PostgresServer, postgresUrl } from "#harness/postgres";
import { type RedisServer, startRedis } from "#harness/redis";
import { buildFirstRelease } from "#harness/release";
import { header } from "#protocol/headers";
import { Http, type Reply } from "./load/http.ts";
import { repeat } from "./load/loops.ts";
import type { Parts } from "./load/usage.ts";
import {
  byStatus,
  expectEqual,
  type Filling,
  type Item,
  itemColumns,
  type Library,
  pages,
  type Store,
} from "./store.ts";

const rowsPerLoad = 5000;
const repliesKept = 100;
/** By this long after its last write, a node has begun to flush a long tail. The first release does not. */
const quietFlushMs = 1750;

/** Lakefront as users run it: a router, three nodes and a durable Redis, with auth and hedging on. */
export class Product implements Store {
  readonly #http: Http;
  readonly #lastServedBy: string[] = [];
  #replies = 0;

  private constructor(
    /** The journal's servers, by the part that they play. */
    private readonly servers: Record<string, RedisServer | PostgresServer>,
    readonly cluster: Cluster,
    readonly lingersMs: number | undefined,
  ) {
    this.#http = new Http(cluster.url);
  }

  static async start(options: ClusterOptions = {}): Promise<Product> {
    const redis = await startRedis();
    const cluster = await startCluster({ journal: redis.url, auth: true, ...options });
    return new Product({ redis }, cluster, options.dist ? undefined : quietFlushMs);
  }

  /** On a primary and its synchronous standby. */
  static async startOnPostgres(servers: Record<string, PostgresServer>): Promise<Product> {
    const journal = postgresUrl(Object.values(servers));
    const cluster = await startCluster({ journal, journalFlags: ["--replicas", "1"], auth: true });
    return new Product(servers, cluster, quietFlushMs);
  }

  get redis(): RedisServer {
    return this.servers.redis as RedisServer;
  }

  static async startRelease(): Promise<Product> {
    return Product.start({ dist: await buildFirstRelease() });
  }

  /** Through the client, which joins concurrent calls. */
  throughClient(): Library {
    const client = connect({ url: this.cluster.url, token: this.cluster.router.token });
    const accepted = async (writing: Promise<{ outcome: string }>): Promise<void> =>
      expectEqual("a write", (await writing).outcome, "accepted");
    const page = { orderBy: [{ amount: "asc" as const }], limit: pages.pageRows };
    return {
      parts: this.parts,
      lingersMs: this.lingersMs,
      count: (board) => this.count(board),
      insert: (board, item) => accepted(client.board(board).insert([item])),
      async loadIndexed(name, items) {
        const board = client.board(name);
        await accepted(board.changeSchema([{ kind: "declare", columns: itemColumns }, byStatus]));
        for (let at = 0; at < items.length; at += rowsPerLoad)
          await accepted(board.insert(items.slice(at, at + rowsPerLoad)));
      },
      get: async (board, id) => (await client.board<Item>(board).get([id])).rows,
      page: async (board, status, gte) =>
        (await client.board<Item>(board).find({ ...page, where: { status, amount: { gte } } })).rows,
    };
  }

  get parts(): Parts {
    const { router, nodes } = this.cluster;
    return {
      router: [router.program.pid],
      nodes: nodes.filter(({ program }) => program.alive).map(({ program }) => program.pid),
      ...Object.fromEntries(Object.entries(this.servers).map(([part, { program }]) => [part, [program.pid]])),
    };
  }

  /** The node that gave most of the latest replies. The last one alone may have been a hedge's. */
  get serving(): Member {
    const count = (id: string): number => this.#lastServedBy.filter((each) => each === id).length;
    return this.cluster.node(this.#lastServedBy.reduce((most, id) => (count(id) > count(most) ? id : most)));
  }

  async rpc(board: string, procedure: string, input: object): Promise<Reply> {
    const headers = [header.board, board, "authorization", `Bearer ${this.cluster.router.token}`];
    if ("idempotencyKey" in input) headers.push(header.idempotent, "1");
    const reply = await this.#http.post(`/rpc/${procedure}`, JSON.stringify(input), headers);
    if (!reply.text.startsWith('{"status":"ok"')) throw new Error(`${procedure} answered ${reply.text}`);
    this.#lastServedBy[this.#replies++ % repliesKept] = reply.headers[header.servedBy] as string;
    return reply;
  }

  insert(board: string, item: Item): Promise<unknown> {
    return this.rpc(board, "mutate.insert", { rows: [item], idempotencyKey: item.id });
  }

  async count(board: string): Promise<number> {
    const { value } = JSON.parse((await this.rpc(board, "schema.read", {})).text);
    return value.entities[0]?.rowCount ?? 0;
  }

  /** Fills one board quickly, with many rows to a write. */
  async load(filling: Filling, count: number): Promise<void> {
    await repeat(count / rowsPerLoad, 2, (n) => {
      const rows = filling.take(Math.min(rowsPerLoad, count - n * rowsPerLoad));
      return this.rpc(filling.boardOf(0), "mutate.insert", { rows, idempotencyKey: rows[0]?.id });
    });
  }

  async stop(): Promise<void> {
    await this.#http.close();
    await this.cluster.kill();
    for (const server of Object.values(this.servers)) await server.kill();
  }
}
