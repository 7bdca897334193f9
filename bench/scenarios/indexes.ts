import { type Figure, figure, throughput } from "../figures.ts";
import { contest, type Effort, type Score } from "../load/contest.ts";
import type { Reply } from "../load/http.ts";
import { sum } from "../load/usage.ts";
import { Postgres } from "../peers/postgres.ts";
import { Product } from "../product.ts";
import {
  byStatus,
  itemColumns as columns,
  expectEqual,
  Filling,
  type Item,
  itemsToPage,
  pages,
  statusOf,
} from "../store.ts";

const { pageRows } = pages;
const byTitle = { kind: "createIndex", name: "byTitle", columns: ["title"], unique: true };

/** A filtered and ordered page beside PostgreSQL with the same index, and what two indexes cost a write. */
export async function indexes(effort: Effort): Promise<Figure[]> {
  return [await page(effort), ...(await indexedWrites(effort))];
}

async function page(effort: Effort): Promise<Figure> {
  const [product, postgres] = await Promise.all([Product.start(), Postgres.start()]);
  await product.rpc("pages", "schema.change", { steps: [{ kind: "declare", columns }, byStatus] });
  await postgres.sql("CREATE INDEX ON items (board, status, amount, id)");
  const items = itemsToPage();
  while (items.length > 0) {
    const rows = items.splice(0, 5000);
    await product.rpc("pages", "mutate.insert", { rows });
    await postgres.insertMany("pages", rows);
  }
  await postgres.sql("VACUUM ANALYZE");

  const orderBy = [{ amount: "asc" }];
  // No two are equal, so that each is run.
  let searches = 0;
  const ours = (status: string): Promise<Reply> =>
    product.rpc("pages", "rows.find", {
      where: { status, amount: { gte: -++searches } },
      orderBy,
      limit: pageRows,
    });
  const theirs = (status: string): Promise<Reply> => postgres.page("pages", status, -++searches);
  const idsOf = (rows: Item[]): string => rows.map(({ id }) => id).join();
  const expected: Item[] = JSON.parse((await theirs("s7")).text);
  expectEqual("a page's rows", expected.length, pageRows);
  expectEqual("the same page", idsOf(JSON.parse((await ours("s7")).text).value.rows), idsOf(expected));

  const scores = await contest(effort, 64, {
    ours: { parts: product.parts, call: (n) => ours(statusOf(n)) },
    postgres: { parts: postgres.parts, call: (n) => theirs(statusOf(n)) },
  });
  await Promise.all([product.stop(), postgres.stop()]);
  return throughput("`rows.find`, a page of 50 from 50,000", scores.ours, "PostgreSQL", scores.postgres, 1);
}

async function indexedWrites(effort: Effort): Promise<Figure[]> {
  const product = await Product.start();
  const figures: Figure[] = [];
  for (const boards of [64, 1]) {
    const [plain, indexed] = ["plain", "indexed"].map(
      (name) => new Filling(product, `${name}${boards}`, boards),
    ) as [Filling, Filling];
    for (let n = 0; n < boards; n++) {
      const steps = [{ kind: "declare", columns }];
      await product.rpc(plain.boardOf(n), "schema.change", { steps });
      await product.rpc(indexed.boardOf(n), "schema.change", { steps: [...steps, byStatus, byTitle] });
    }
    const scores = await contest(effort, 64, { plain, indexed });
    await Promise.all([plain.check(), indexed.check()]);
    const cost = ({ cpuMicros: { load: _, ...parts } }: Score): number => sum(Object.values(parts));
    figures.push(
      figure({
        work: `CPU for a keyed insert with two indexes, ${boards === 1 ? "one board" : `${boards} boards`}`,
        unit: "µs",
        value: cost(scores.indexed),
        beside: { name: "no index", value: cost(scores.plain) },
        target: { atMost: 1.5 },
      }),
    );
  }
  await product.stop();
  return figures;
}
