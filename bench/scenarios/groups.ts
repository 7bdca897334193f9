import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort, type Entrant } from "../load/contest.ts";
import { sum } from "../load/usage.ts";
import { Postgres } from "../peers/postgres.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling } from "../store.ts";

const rowCount = 1_000_000;
const rowsPerLoad = 10_000;

interface Group {
  n: number | string;
}

const groupBy = (table: string): string =>
  `SELECT status, count(*) AS n, sum(amount) AS total FROM ${table} GROUP BY status`;

export async function queryGroups(product: Product, board: string): Promise<Group[]> {
  const input = { sql: groupBy("{{items}}"), tables: [{ token: "items", entity: "items" }] };
  return JSON.parse((await product.rpc(board, "query.execute", input)).text).value.rows;
}

/** A write, and then a query that must count it. */
function writeThenGroup(filling: Filling, query: () => Promise<Group[]>): Entrant {
  let written = filling.made;
  return {
    parts: filling.parts,
    async call() {
      await filling.call();
      const least = ++written;
      const counted = sum((await query()).map(({ n }) => Number(n)));
      expectEqual(
        "the query counts every write before it",
        counted >= least && counted <= filling.made,
        true,
      );
    },
  };
}

/** GROUP BY over a million rows. PostgreSQL's table holds this one board, so its query needs no filter. */
export async function groups(effort: Effort): Promise<Figure[]> {
  const [product, postgres] = await Promise.all([Product.start(), Postgres.start()]);
  const ours = new Filling(product, "large");
  const theirs = new Filling(postgres, "large");
  const board = ours.boardOf(0);
  await product.load(ours, rowCount);
  while (theirs.made < rowCount) {
    await postgres.sql(
      "INSERT INTO items SELECT $1, * FROM json_to_recordset($2) AS item (id text, status text, amount int, title text)",
      [board, JSON.stringify(theirs.take(rowsPerLoad))],
    );
  }
  await postgres.sql("VACUUM ANALYZE");
  await queryGroups(product, board);

  const entrants = {
    ours: writeThenGroup(ours, () => queryGroups(product, board)),
    postgres: writeThenGroup(theirs, () => postgres.sql(groupBy("items"))),
  };
  const alone = await contest(effort, 1, entrants);
  const together = await contest(
    { warmUp: 1, seconds: effort.seconds * effort.rounds, rounds: 1 },
    64,
    entrants,
  );

  await Promise.all([product.stop(), postgres.stop()]);
  const work = "A write, then GROUP BY of a million rows";
  return [
    throughput(work, together.ours, "PostgreSQL", together.postgres, 4),
    throughput(`${work}, one client`, alone.ours, "PostgreSQL", alone.postgres, 4),
  ];
}
