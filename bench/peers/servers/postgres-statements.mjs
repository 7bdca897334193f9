// What a team would write on PostgreSQL to get keyed writes and a gapless change log: one prepared statement a call.

export const poolOptions = { host: "127.0.0.1", user: "postgres", max: 16, idleTimeoutMillis: 0 };

export const tables = `
  CREATE TABLE heads (board text COLLATE "C" PRIMARY KEY, seq bigint NOT NULL);
  CREATE TABLE keys (board text COLLATE "C", key text COLLATE "C", seq bigint, PRIMARY KEY (board, key));
  CREATE TABLE changes (board text COLLATE "C", seq bigint, payload json, PRIMARY KEY (board, seq));
  CREATE TABLE items (
    board text COLLATE "C", id text COLLATE "C", status text, amount int, title text, PRIMARY KEY (board, id)
  )`;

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

const selected = "SELECT id, status, amount, title FROM items WHERE board = $1";

/** Each gives what `pool.query` takes. */
export const statements = {
  insert: (board, key, row) => ({
    name: "insert",
    text: insertOne,
    values: [board, key, row.id, row.status, row.amount, row.title, JSON.stringify(row)],
  }),
  insertMany: (board, writes) => ({
    name: "insertMany",
    text: insertMany,
    values: [board, JSON.stringify(writes)],
  }),
  get: (board, id) => ({ name: "get", text: `${selected} AND id = $2`, values: [board, id] }),
  page: (board, status, amountMin) => ({
    name: "page",
    text: `${selected} AND status = $2 AND amount >= $3 ORDER BY amount, id LIMIT 50`,
    values: [board, status, amountMin],
  }),
};
