import { writeFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { type Figure, figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { closedLoop, openLoop, quantile } from "../load/loops.ts";
import { Etcd } from "../peers/etcd.ts";
import { plotWaits } from "../plot.ts";
import { Product } from "../product.ts";
import { Filling, type Store } from "../store.ts";

const runSeconds = 14;
const freezeAtSeconds = 3;
const killAtSeconds = 8;
/** etcd would hold a write for 7 s that it had passed to a dead leader, so its client sends another sooner. */
const etcdResendMs = 200;

type Waits = Awaited<ReturnType<typeof openLoop>>;

async function capacityOf(filling: Filling, { warmUp, seconds }: Effort): Promise<number> {
  await closedLoop(64, warmUp, filling.call);
  return (await closedLoop(64, seconds, filling.call)).perSecond;
}

async function writeThrough(filling: Filling, rate: number, fault: () => Promise<unknown>): Promise<Waits> {
  const [waits] = await Promise.all([openLoop(rate, runSeconds, filling.call), fault()]);
  if (waits.errors === 0) await filling.check();
  return waits;
}

/** The node that is killed is the one that took over, or the first where none did. */
async function freezeThenKill(product: Product): Promise<void> {
  await pause(freezeAtSeconds * 1000);
  const frozen = product.cluster.node(product.servedBy);
  frozen.freeze();
  await pause((killAtSeconds - freezeAtSeconds) * 1000);
  const serving = product.cluster.node(product.servedBy);
  frozen.thaw();
  await serving.kill();
}

/** Each run has a new cluster, and a board with as much behind it as the others'. */
async function runProduct(
  effort: Effort,
  { rate, faulty, routerFlags }: { rate?: number; faulty: boolean; routerFlags?: string[] },
): Promise<Waits> {
  const product = await Product.start({ routerFlags });
  const filling = new Filling(product, "tail");
  const capacity = await capacityOf(filling, effort);
  const waits = await writeThrough(
    filling,
    rate ?? capacity / 3,
    async () => faulty && freezeThenKill(product),
  );
  await product.stop();
  return waits;
}

async function runEtcd(effort: Effort): Promise<Waits> {
  const etcd = await Etcd.start(3);
  const resending: Store = {
    parts: etcd.parts,
    count: (board) => etcd.count(board),
    async insert(board, item) {
      const copies: Promise<unknown>[] = [];
      for (let left = 50; left > 0; left--) {
        copies.push(etcd.insert(board, item));
        const stop = new AbortController();
        const late = pause(etcdResendMs, "late", stop);
        const first = await Promise.any([...copies, late]);
        stop.abort();
        if (first !== "late") return;
      }
      throw new Error("etcd did not recover");
    },
  };
  const filling = new Filling(resending, "tail");
  const waits = await writeThrough(filling, (await capacityOf(filling, effort)) / 3, async () => {
    await pause(freezeAtSeconds * 1000);
    await etcd.leader.program.kill();
  });
  await etcd.stop();
  return waits;
}

/** Writes to one board at a third of capacity, while its node is frozen and then the next is killed. */
export async function faults(effort: Effort & { plot?: string }): Promise<Figure[]> {
  const calm = await runProduct(effort, { faulty: false });
  const rate = calm.perSecond;
  const hedged = await runProduct(effort, { rate, faulty: true });
  const unhedged = await runProduct(effort, { rate, faulty: true, routerFlags: ["--disable-hedging"] });
  const etcd = await runEtcd(effort);

  if (effort.plot) {
    const series = {
      "Lakefront, hedging off": unhedged,
      "etcd, leader killed": etcd,
      Lakefront: hedged,
      "no fault": calm,
    };
    const marks = { "node frozen": freezeAtSeconds, "next node killed": killAtSeconds };
    writeFileSync(effort.plot, plotWaits(series, marks, runSeconds));
  }
  const compare = (work: string, share: number, name: string, other: Waits, atMost?: number): Figure =>
    figure({
      work,
      unit: "ms",
      value: quantile(hedged.latenciesMs, share),
      beside: { name, value: quantile(other.latenciesMs, share) },
      target: atMost === undefined ? undefined : { atMost },
    });
  return [
    figure({ work: "Through faults: the rate", unit: "/s", value: rate }),
    figure({ work: "Through faults: errors", unit: "", value: hedged.errors, target: { atMost: 0 } }),
    compare("Through faults: p99.9", 0.999, "no fault", calm, 5),
    compare("Through faults: p99.9", 0.999, "hedging off", unhedged),
    compare("Through faults: worst wait", 1, "etcd losing its leader", etcd, 0.1),
  ];
}
