import { join } from "node:path";
import { reservePort } from "#harness/ports";
import { postgresCommand, serverFolder } from "#harness/postgres-programs";
import { Program } from "#harness/program";
import { succeed } from "#harness/succeed";
import { provide } from "../../infra/tools/provide.mjs";
import { Http, type Reply } from "../load/http.ts";
import type { Parts } from "../load/usage.ts";
import type { Item, Store } from "../store.ts";
import { noteVersion, startServer } from "./programs.ts";

/** `fsync` and `synchronous_commit` stay on. The rest keeps the data in memory and checkpoints out of a run. */
const settings = {
  listen_addresses: "127.0.0.1",
  unix_socket_directories: "",
  shared_buffers: "1GB",
  work_mem: "64MB",
  max_wal_size: "8GB",
  checkpoint_timeout: "1h",
  jit: "off",
};

export async function startDatabase(): Promise<{ database: Program; port: number }> {
  noteVersion("PostgreSQL", await provide("postgres"));
  const folder = serverFolder();
  const data = join(folder, "data");
  await succeed(
    ...(await postgresCommand(
      "initdb",
      ["-D", data, "-U", "postgres", "-A", "trust", "--no-locale"],
      folder,
    )),
  );
  const port = await reservePort();
  const flags = Object.entries({ ...settings, port }).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  const database = new Program(...(await postgresCommand("postgres", ["-D", data, ...flags], folder)));
  await database.ready("PostgreSQL is ready", () => database.output.includes("ready to accept connections"));
  return { database, port };
}

/** PostgreSQL behind a fastify application, which checks no token. */
export class Postgres implements Store {
  readonly #http: Http;
  readonly parts: Parts;
  #keysMade = 0;

  private constructor(
    private readonly database: Program,
    private readonly app: Program,
    url: string,
    private readonly ascendingKeys: boolean,
  ) {
    this.#http = new Http(url);
    this.parts = { fastify: [app.pid], postgres: [database.pid] };
  }

  /** Keys that ascend, as those of Lakefront's client do, are cheaper to index. */
  static async start({ ascendingKeys = false } = {}): Promise<Postgres> {
    const { database, port } = await startDatabase();
    const { program, url } = await startServer("postgres-app.mjs", port);
    return new Postgres(database, program, url, ascendingKeys);
  }

  #keyOf({ id }: Item): string {
    return this.ascendingKeys ? (this.#keysMade++).toString(36).padStart(8, "0") : id;
  }

  insert(board: string, item: Item): Promise<unknown> {
    const body = JSON.stringify({ rows: [item], idempotencyKey: this.#keyOf(item) });
    return this.#http.post("/insert", body, ["board", board]);
  }

  insertMany(board: string, items: Item[]): Promise<unknown> {
    const writes = items.map((item) => ({ key: this.#keyOf(item), item }));
    return this.#http.json("/insert-many", writes, ["board", board]);
  }

  get(board: string, id: string): Promise<Reply> {
    return this.#http.post("/get", JSON.stringify({ ids: [id] }), ["board", board]);
  }

  page(board: string, status: string, amountMin: number): Promise<Reply> {
    return this.#http.post("/page", JSON.stringify({ status, amountMin }), ["board", board]);
  }

  sql<Row>(sql: string, params?: unknown[]): Promise<Row[]> {
    return this.#http.json("/sql", { sql, params });
  }

  async count(board: string): Promise<number> {
    const [row] = await this.sql<{ count: string }>("SELECT count(*) FROM items WHERE board = $1", [board]);
    return Number(row?.count);
  }

  async stop(): Promise<void> {
    await this.#http.close();
    await this.app.kill();
    await this.database.stop();
  }
}
