import { type Figure, latency, throughput } from "../figures.ts";
import { contest, type Effort } from "../load/contest.ts";
import { Etcd } from "../peers/etcd.ts";
import { Postgres } from "../peers/postgres.ts";
import { Product } from "../product.ts";
import { Filling } from "../store.ts";

/** Keyed inserts, one a request. */
export async function writes(effort: Effort): Promise<Figure[]> {
  const [product, postgres, etcd] = await Promise.all([Product.start(), Postgres.start(), Etcd.start(1)]);
  const spread = {
    ours: new Filling(product, "spread", 64),
    postgres: new Filling(postgres, "spread", 64),
    etcd: new Filling(etcd, "spread", 64),
  };
  const single = { ours: new Filling(product, "single"), postgres: new Filling(postgres, "single") };

  const many = await contest(effort, 64, spread);
  const one = await contest(effort, 64, single);
  const alone = await contest(effort, 1, single);

  for (const filling of [spread, single].flatMap(Object.values)) await filling.check();
  await Promise.all([product.stop(), postgres.stop(), etcd.stop()]);
  return [
    throughput("Keyed inserts, 64 boards", many.ours, "PostgreSQL", many.postgres, 1.3),
    throughput("Keyed inserts, 64 boards", many.ours, "etcd", many.etcd, 1),
    throughput("Keyed inserts, one board", one.ours, "PostgreSQL", one.postgres, 4),
    latency("Insert p50, one client", alone.ours, "PostgreSQL", alone.postgres, 1.5),
  ];
}
