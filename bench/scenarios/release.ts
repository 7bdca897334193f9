import { type Figure, throughput } from "../figures.ts";
import { contest, type Effort, type Entrant } from "../load/contest.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf } from "../store.ts";
import { slowBucket } from "./storage.ts";

/** Warm writes and reads, beside a build of the first release. */
export async function release(effort: Effort): Promise<Figure[]> {
  const bucket = await slowBucket();
  const products = [await Product.start({ objects: bucket.objects }), await Product.startRelease()];
  const figures: Figure[] = [];
  const compare = async (work: string, clients: number, entrants: Entrant[]): Promise<void> => {
    const [ours, released] = entrants as [Entrant, Entrant];
    const scores = await contest(effort, clients, { ours, released });
    figures.push(throughput(work, scores.ours, "first release", scores.released, 1));
  };
  const readerOf = (product: Product, filling: Filling): Entrant => ({
    parts: product.parts,
    async call(n) {
      const row = (n * 7919) % Math.min(filling.made, 20_000);
      const { id, title } = itemOf(row);
      const { text } = await product.rpc(filling.boardOf(row), "rows.get", { ids: [id] });
      expectEqual("the row was read", text.includes(title), true);
    },
  });

  const spread = products.map((product) => new Filling(product, "spread", 64));
  const single = products.map((product) => new Filling(product, "single"));
  const joined = products.map((product) => new Filling(product.throughClient(), "joined"));
  const readers = (fillings: Filling[]): Entrant[] =>
    products.map((product, at) => readerOf(product, fillings[at] as Filling));
  await compare("Keyed inserts, 64 boards", 64, spread);
  await compare("Keyed inserts, one board", 64, single);
  await compare("One board, 1,024 calls through the client", 1024, joined);
  await compare("`rows.get`, 64 boards", 64, readers(spread));
  await compare("`rows.get`, one board, from segments", 64, readers(joined));

  for (const filling of [...spread, ...single, ...joined]) await filling.check();
  await Promise.all([...products.map((product) => product.stop()), bucket.stop()]);
  return figures;
}
