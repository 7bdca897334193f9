import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort } from "../load/contest.ts";
import type { Reply } from "../load/http.ts";
import { repeat } from "../load/loops.ts";
import { Postgres } from "../peers/postgres.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf } from "../store.ts";

const boards = 64;
const rowCount = 20_000;

/** Reads by id, spread over boards. */
export async function reads(effort: Effort): Promise<Figure[]> {
  const [product, postgres] = await Promise.all([Product.start(), Postgres.start()]);
  const ours = new Filling(product, "read", boards);
  for (const filling of [ours, new Filling(postgres, "read", boards)])
    await repeat(rowCount, 64, filling.call);
  await postgres.sql("VACUUM ANALYZE");

  const readBy = (get: (board: string, id: string) => Promise<Reply>) => async (n: number) => {
    const { id, title } = itemOf(n % rowCount);
    expectEqual("the row was read", (await get(ours.boardOf(n % rowCount), id)).text.includes(title), true);
  };
  const scores = await contest(effort, 64, {
    ours: {
      parts: product.parts,
      call: readBy((board, id) => product.rpc(board, "rows.get", { ids: [id] })),
    },
    postgres: { parts: postgres.parts, call: readBy((board, id) => postgres.get(board, id)) },
  });

  await Promise.all([product.stop(), postgres.stop()]);
  return [throughput("`rows.get`, 64 boards", scores.ours, "PostgreSQL", scores.postgres, 1)];
}
