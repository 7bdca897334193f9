import { writeFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { type Figure, figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { closedLoop, openLoop, quantile } from "../load/loops.ts";
import { sum } from "../load/usage.ts";
import { Etcd } from "../peers/etcd.ts";
import { ResendingClient } from "../peers/etcd-resending.ts";
import { plotWaits } from "../plot.ts";
import { Product } from "../product.ts";
import { Filling } from "../store.ts";

const runSeconds = 14;
const freezeAtSeconds = 3;
const killAtSeconds = 8;

type Waits = Awaited<ReturnType<typeof openLoop>>;

/** Other boards warm every node up first, as they would in a cluster with more than one tenant. */
async function capacityOf(filling: Filling, { warmUp, seconds }: Effort): Promise<number> {
  await closedLoop(64, warmUp, new Filling(filling.store, "other", 64).call);
  await closedLoop(64, seconds, filling.call);
  return (await closedLoop(64, seconds, filling.call)).perSecond;
}

/** The run whose waits at this quantile are in the middle. */
function medianRun(runs: Waits[], share: number): Waits {
  const ranked = runs.toSorted((a, b) => quantile(a.latenciesMs, share) - quantile(b.latenciesMs, share));
  return ranked[runs.length >> 1] as Waits;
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
  const filling = new Filling(new ResendingClient(etcd), "tail");
  const waits = await writeThrough(filling, (await capacityOf(filling, effort)) / 3, async () => {
    await pause(freezeAtSeconds * 1000);
    await etcd.leader.program.kill();
  });
  await etcd.stop();
  return waits;
}

/** Writes to one board at a third of capacity, while its node is frozen and then the next is killed. */
export async function faults(effort: Effort & { plot?: string }): Promise<Figure[]> {
  const [calm, hedged, etcd]: [Waits[], Waits[], Waits[]] = [[], [], []];
  for (let round = 0; round < effort.rounds; round++) {
    const run = await runProduct(effort, { faulty: false });
    calm.push(run);
    hedged.push(await runProduct(effort, { rate: run.perSecond, faulty: true }));
    etcd.push(await runEtcd(effort));
  }
  const rate = medianRun(hedged, 0.999).perSecond;
  const unhedged = await runProduct(effort, { rate, faulty: true, routerFlags: ["--disable-hedging"] });

  if (effort.plot) {
    const series = {
      "Lakefront, hedging off": unhedged,
      "etcd, leader killed": medianRun(etcd, 1),
      Lakefront: medianRun(hedged, 1),
      "no fault": medianRun(calm, 1),
    };
    const marks = { "node frozen": freezeAtSeconds, "next node killed": killAtSeconds };
    writeFileSync(effort.plot, plotWaits(series, marks, runSeconds));
  }
  const wait = (runs: Waits[], share: number): number => quantile(medianRun(runs, share).latenciesMs, share);
  const compare = (work: string, share: number, name: string, other: Waits[], atMost?: number): Figure =>
    figure({
      work,
      unit: "ms",
      value: wait(hedged, share),
      beside: { name, value: wait(other, share) },
      target: atMost === undefined ? undefined : { atMost },
    });
  const errors = sum(hedged.map((run) => run.errors));
  const worstOfAll = Math.max(...hedged.map((run) => quantile(run.latenciesMs, 1)));
  return [
    figure({ work: "Through faults: the rate", unit: "/s", value: rate }),
    figure({ work: "Through faults: errors in all runs", unit: "", value: errors, target: { atMost: 0 } }),
    compare("Through faults: p99.9", 0.999, "no fault", calm, 5),
    compare("Through faults: p99.9", 0.999, "hedging off", [unhedged]),
    compare("Through faults: worst wait", 1, "etcd losing its leader", etcd, 0.1),
    figure({ work: "Through faults: worst wait of all runs", unit: "ms", value: worstOfAll }),
  ];
}
