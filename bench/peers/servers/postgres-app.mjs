// What a team would write on PostgreSQL to get keyed writes and a gapless change log: one prepared statement a request.
import { fastify } from "fastify";
import pg from "pg";

const [databasePort, port] = process.argv.slice(2).map(Number);
const pool = new pg.Pool({
  host: "127.0.0.1",
  port: databasePort,
  user: "postgres",
  max: 16,
  idleTimeoutMillis: 0,
});

await pool.query(`
  CREATE TABLE heads (board text COLLATE "C" PRIMARY KEY, seq bigint NOT NULL);
  CREATE TABLE keys (board text COLLATE "C", key text COLLATE "C", seq bigint, PRIMARY KEY (board, key));
  CREATE TABLE changes (board text COLLATE "C", seq bigint, payload json, PRIMARY KEY (board, seq));
  CREATE TABLE items (
    board text COLLATE "C", id text COLLATE "C", status text, amount int, title text, PRIMARY KEY (board, id)
  )`);

const insertOne = `
  WITH known AS (SELECT seq FROM keys WHERE board = $1 AND key = $2),
  head AS (
    INSERT INTO heads SELECT $1, 1 WHERE NOT EXISTS (SELECT FROM known)
    ON CONFLICT (board) DO UPDATE SET seq = heads.seq + 1 RETURNING seq
  ),
  keyed AS (INSERT INTO keys SELECT $1, $2, seq FROM head),
  item AS (INSERT INTO items SELECT $1, $3, $4, $5, $6 FROM head),
  logged AS (INSERT INTO changes SELECT $1, seq, $7 FROM head)
  SELECT seq FROM head UNION ALL SELECT seq FROM known`;

const insertMany = `
  WITH given AS (
    SELECT key, item, (SELECT seq FROM keys WHERE board = $1 AND keys.key = each.key) AS known
    FROM json_to_recordset($2) AS each (key text, item json)
  ),
  fresh AS (SELECT key, item, row_number() OVER () - 1 AS back FROM given WHERE known IS NULL),
  head AS (
    INSERT INTO heads SELECT $1, count(*) FROM fresh
    ON CONFLICT (board) DO UPDATE SET seq = heads.seq + excluded.seq RETURNING seq
  ),
  placed AS (SELECT key, item, seq - back AS seq FROM fresh, head),
  keyed AS (INSERT INTO keys SELECT $1, key, seq FROM placed),
  stored AS (
    INSERT INTO items SELECT $1, id, status, amount, title
    FROM placed, json_to_record(item) AS fields (id text, status text, amount int, title text)
  ),
  logged AS (INSERT INTO changes SELECT $1, seq, item FROM placed)
  SELECT key, seq FROM placed UNION ALL SELECT key, known FROM given WHERE known IS NOT NULL`;

const app = fastify();

function serve(name, text, valuesOf) {
  app.post(
    `/${name}`,
    async ({ headers, body }) =>
      (await pool.query({ name, text, values: valuesOf(headers.board, body) })).rows,
  );
}

serve("insert", insertOne, (board, { rows: [row], idempotencyKey }) => [
  ...[board, idempotencyKey],
  ...[row.id, row.status, row.amount, row.title],
  JSON.stringify(row),
]);
serve("insert-many", insertMany, (board, writes) => [board, JSON.stringify(writes)]);
serve("get", "SELECT id, status, amount, title FROM items WHERE board = $1 AND id = $2", (board, { ids }) => [
  board,
  ids[0],
]);
serve(
  "page",
  "SELECT id, status, amount, title FROM items WHERE board = $1 AND status = $2 ORDER BY amount, id LIMIT 50",
  (board, { status }) => [board, status],
);
app.post("/sql", async ({ body }) => (await pool.query(body.sql, body.params)).rows);

await app.listen({ host: "127.0.0.1", port });
console.log("listening");
