import { fastify } from "fastify";
import pg from "pg";
import { poolOptions, statements, tables } from "./postgres-statements.mjs";

const [databasePort, port] = process.argv.slice(2).map(Number);
const pool = new pg.Pool({ ...poolOptions, port: databasePort });
await pool.query(tables);

const app = fastify();

function serve(path, queryOf) {
  app.post(path, async ({ headers, body }) => (await pool.query(queryOf(headers.board, body))).rows);
}

serve("/insert", (board, { rows, idempotencyKey }) => statements.insert(board, idempotencyKey, rows[0]));
serve("/insert-many", statements.insertMany);
serve("/get", (board, { ids }) => statements.get(board, ids[0]));
serve("/page", (board, { status, amountMin }) => statements.page(board, status, amountMin));
serve("/sql", (_board, { sql, params }) => ({ text: sql, values: params }));

await app.listen({ host: "127.0.0.1", port });
console.log("listening");
