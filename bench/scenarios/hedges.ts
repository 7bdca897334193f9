import { type Link, startToxiproxy } from "#harness/toxiproxy";
import { type Figure, figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { closedLoop } from "../load/loops.ts";
import { Product } from "../product.ts";
import { Filling } from "../store.ts";

const slowness = { latency: 40, jitter: 35 };

/** The copies that hedging adds, in percent. The slow run starts healthy, so that the router is caught out. */
export async function hedges({ warmUp, seconds, rounds }: Effort): Promise<Figure[]> {
  const toxiproxy = await startToxiproxy();
  const links: Link[] = [];
  const product = await Product.start({
    async journalUrlFor(_id, journal) {
      const link = await toxiproxy.proxy(journal);
      links.push(link);
      return link.url;
    },
  });
  const filling = new Filling(product, "hedged", 64);
  const copies = (reason: string): Promise<number> =>
    product.cluster.router.metric("lakefront_router_copies_total", { reason });
  const extraCopies = async (): Promise<number> => (await copies("hedge")) + (await copies("rescue"));
  const measure = async (work: string): Promise<Figure> => {
    const before = await extraCopies();
    const { latenciesMs } = await closedLoop(64, seconds * rounds, filling.call);
    const value = (100 * ((await extraCopies()) - before)) / latenciesMs.length;
    return figure({ work, unit: "%", value, target: { atMost: 5 } });
  };

  await closedLoop(64, warmUp, filling.call);
  const healthy = await measure("Hedges, every node healthy");
  await Promise.all(links.map((link) => link.add("latency", "downstream", slowness)));
  const slow = await measure("Hedges, every node slow");

  await Promise.all(links.map((link) => link.heal()));
  await filling.check();
  await Promise.all([product.stop(), toxiproxy.program.kill()]);
  return [healthy, slow];
}
