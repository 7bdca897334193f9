import { setTimeout as pause } from "node:timers/promises";
import { type PostgresServer, startPostgresChain } from "#harness/postgres";
import { until } from "#harness/until";
import { provide } from "../../infra/tools/provide.mjs";
import { type Figure, figure, throughput } from "../figures.ts";
import { contest, type Effort } from "../load/contest.ts";
import { noteVersion } from "../peers/programs.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf } from "../store.ts";

const boards = 64;
/** Long enough for every node to have found the journal down, and for the router to know. */
const outageMs = 2000;
const retryPauseMs = 50;
const failoverMsMax = 30_000;

type Chain = [PostgresServer, PostgresServer, PostgresServer];

async function rates(effort: Effort): Promise<Figure[]> {
  const [primary, standby] = (await startPostgresChain(2)) as [PostgresServer, PostgresServer];
  const products = await Promise.all([Product.startOnPostgres({ primary, standby }), Product.start()]);
  const [postgres, redis] = products.map((product) => new Filling(product, "spread", boards)) as [
    Filling,
    Filling,
  ];
  const many = await contest(effort, boards, { postgres, redis });
  const alone = await contest({ ...effort, warmUp: 1, seconds: 1 }, 1, { postgres, redis });
  for (const filling of [postgres, redis]) await filling.check();
  await Promise.all(products.map((product) => product.stop()));
  return [
    throughput("On PostgreSQL: keyed inserts, 64 boards", many.postgres, "on Redis", many.redis, 0.7),
    figure({
      work: "On PostgreSQL: insert p50, one client",
      unit: "ms",
      value: alone.postgres.p50Ms,
      beside: { name: "on Redis", value: alone.redis.p50Ms },
    }),
  ];
}

/** From the command to promote until every board has accepted a write. Each has a client that repeats what fails. */
async function resumptionMs(
  product: Product,
  prefix: string,
  [old, next]: Chain,
  fault: "kill" | "freeze",
): Promise<number> {
  const deadline = performance.now() + failoverMsMax;
  let promotedAt = Infinity;
  let accepted = 0;
  const client = async (_: unknown, number: number): Promise<number> => {
    const board = `${prefix}_${number}`;
    for (let count = 0; performance.now() < deadline; await pause(retryPauseMs)) {
      if (!(await product.insert(board, itemOf(count)).catch(() => false))) continue;
      const waitedMs = performance.now() - promotedAt;
      accepted++;
      count++;
      if (waitedMs < 0) continue;
      expectEqual(`the rows of ${board}`, await product.count(board), count);
      return waitedMs;
    }
    throw new Error(`${board} accepted no write after the promotion`);
  };
  const clients = Promise.all(Array.from({ length: boards }, client));
  await until("the clients are writing", () => accepted > 10 * boards);
  await old[fault]();
  await pause(outageMs);
  promotedAt = performance.now();
  await next.promote();
  return Math.max(...(await clients));
}

async function failovers({ rounds }: Effort): Promise<Figure[]> {
  let chain = (await startPostgresChain(3)) as Chain;
  const product = await Product.startOnPostgres({ a: chain[0], b: chain[1], c: chain[2] });
  const figures: Figure[] = [];
  for (const [fault, how] of [
    ["kill", "killed"],
    ["freeze", "frozen"],
  ] as const) {
    const waitsMs: number[] = [];
    for (let round = 0; round < rounds; round++) {
      waitsMs.push(await resumptionMs(product, `${fault}${round}`, chain, fault));
      const [old, next, last] = chain;
      chain = [next, last, await old.follow(last)];
    }
    const work = `On PostgreSQL: worst wait after a promotion, primary ${how}`;
    figures.push(figure({ work, unit: "ms", value: Math.max(...waitsMs), target: { atMost: 1000 } }));
  }
  await product.stop();
  return figures;
}

/** The same cluster on a PostgreSQL with a synchronous standby and on one Redis, and then PostgreSQL's failovers. */
export async function journals(effort: Effort): Promise<Figure[]> {
  noteVersion("PostgreSQL", await provide("postgres"));
  return [...(await rates(effort)), ...(await failovers(effort))];
}
