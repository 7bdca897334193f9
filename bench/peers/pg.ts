import pg from "pg";
import type { Program } from "#harness/program";
import type { Parts } from "../load/usage.ts";
import type { Item, Library } from "../store.ts";
import { startDatabase } from "./postgres.ts";
import { poolOptions, statements, tables } from "./servers/postgres-statements.mjs";

/** PostgreSQL with nothing in front: the load generator calls `pg` itself. */
export class Pg implements Library {
  readonly parts: Parts;
  #keysMade = 0;

  private constructor(
    private readonly database: Program,
    private readonly pool: pg.Pool,
  ) {
    this.parts = { postgres: [database.pid] };
  }

  static async start(): Promise<Pg> {
    const { database, port } = await startDatabase();
    const pool = new pg.Pool({ ...poolOptions, port });
    await pool.query(tables);
    return new Pg(database, pool);
  }

  /** Keys ascend, as those of Lakefront's client do. */
  #newKey(): string {
    return (this.#keysMade++).toString(36).padStart(8, "0");
  }

  insert(board: string, item: Item): Promise<unknown> {
    return this.pool.query(statements.insert(board, this.#newKey(), item));
  }

  async loadIndexed(board: string, items: Item[]): Promise<void> {
    await this.pool.query("CREATE INDEX ON items (board, status, amount, id)");
    const writes = items.map((item) => ({ key: this.#newKey(), item }));
    await this.pool.query(statements.insertMany(board, writes));
    await this.pool.query("VACUUM ANALYZE");
  }

  async get(board: string, id: string): Promise<Item[]> {
    return (await this.pool.query(statements.get(board, id))).rows;
  }

  async page(board: string, status: string, amountMin: number): Promise<Item[]> {
    return (await this.pool.query(statements.page(board, status, amountMin))).rows;
  }

  async count(board: string): Promise<number> {
    const { rows } = await this.pool.query("SELECT count(*) FROM items WHERE board = $1", [board]);
    return Number(rows[0].count);
  }

  async stop(): Promise<void> {
    await this.pool.end();
    await this.database.stop();
  }
}
