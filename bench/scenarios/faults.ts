import { writeFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";
import { startS3 } from "#harness/s3";
import { type Figure, figure } from "../figures.ts";
import type { Effort } from "../load/contest.ts";
import { closedLoop, openLoop, quantile } from "../load/loops.ts";
import { sum } from "../load/usage.ts";
import { Etcd } from "../peers/etcd.ts";
import { ResendingClient } from "../peers/etcd-resending.ts";
import { plotWaits } from "../plot.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling } from "../store.ts";

const boardRows = 1_000_000;
const runSeconds = 14;
const freezeAtSeconds = 3;
const killAtSeconds = 8;
/** Half of etcd's default. */
const quickElectionMs = 500;

type Waits = Awaited<ReturnType<typeof openLoop>>;

/** Other boards warm every node up first, as they would in a cluster with more than one tenant. */
async function capacityOf(filling: Filling, { warmUp, seconds }: Effort): Promise<number> {
  await closedLoop(64, warmUp, new Filling(filling.store, "other", 64).call);
  await closedLoop(64, seconds, filling.call);
  return (await closedLoop(64, seconds, filling.call)).perSecond;
}

function waitAt(runs: Waits[], share: number): number {
  return quantile(
    runs.flatMap((run) => run.latenciesMs),
    share,
  );
}

function worstOf(runs: Waits[]): Waits {
  return runs.reduce((worst, run) => (waitAt([run], 1) > waitAt([worst], 1) ? run : worst));
}

function errorsOf(runs: Waits[]): number {
  return sum(runs.map((run) => run.errors));
}

async function writeThrough(filling: Filling, rate: number, fault: () => Promise<unknown>): Promise<Waits> {
  const [waits] = await Promise.all([openLoop(rate, runSeconds, filling.call), fault()]);
  await filling.check(waits.errors);
  return waits;
}

/** The node that is killed is the one that took over, or the first where none did. */
async function freezeThenKill(product: Product): Promise<void> {
  await pause(freezeAtSeconds * 1000);
  const frozen = product.serving;
  frozen.freeze();
  await pause((killAtSeconds - freezeAtSeconds) * 1000);
  const { serving } = product;
  frozen.thaw();
  await serving.kill();
}

/** Each run has a new cluster, and a board with as much behind it as the others'. */
async function runProduct(
  effort: Effort,
  { rate, faulty, routerFlags }: { rate?: number; faulty: boolean; routerFlags?: string[] },
): Promise<Waits> {
  const bucket = await startS3();
  const product = await Product.start({ routerFlags, objects: bucket });
  const filling = new Filling(product, "tail");
  await product.load(filling, boardRows);
  const capacity = await capacityOf(filling, effort);
  const waits = await writeThrough(
    filling,
    rate ?? capacity / 3,
    async () => faulty && freezeThenKill(product),
  );
  await product.stop();
  await bucket.kill();
  return waits;
}

async function runEtcd(effort: Effort, electionMs?: number): Promise<Waits> {
  const etcd = await Etcd.start(3, electionMs);
  const filling = new Filling(new ResendingClient(etcd), "tail");
  const waits = await writeThrough(filling, (await capacityOf(filling, effort)) / 3, async () => {
    await pause(freezeAtSeconds * 1000);
    await etcd.killLeader();
  });
  await etcd.stop();
  return waits;
}

/** Writes to a large board at a third of capacity, while its node is frozen and then the next is killed. */
export async function faults(effort: Effort & { plot?: string }): Promise<Figure[]> {
  const [calm, hedged, etcd, quickEtcd]: [Waits[], Waits[], Waits[], Waits[]] = [[], [], [], []];
  for (let round = 0; round < effort.rounds; round += 2) {
    const run = await runProduct(effort, { faulty: false });
    calm.push(run);
    hedged.push(await runProduct(effort, { rate: run.perSecond, faulty: true }));
    etcd.push(await runEtcd(effort));
    quickEtcd.push(await runEtcd(effort, quickElectionMs));
  }
  const rateOf = (runs: Waits[]): number => sum(runs.map((run) => run.perSecond)) / runs.length;
  const rate = rateOf(hedged);
  const unhedged = await runProduct(effort, { rate, faulty: true, routerFlags: ["--disable-hedging"] });
  expectEqual("errors in the runs to compare with", errorsOf([...calm, ...etcd, ...quickEtcd, unhedged]), 0);

  if (effort.plot) {
    const series = {
      "Lakefront, hedging off": unhedged,
      "etcd, leader killed": worstOf(etcd),
      Lakefront: worstOf(hedged),
      "no fault": worstOf(calm),
    };
    const marks = { "node frozen": freezeAtSeconds, "next node killed": killAtSeconds };
    writeFileSync(effort.plot, plotWaits(series, marks, runSeconds));
  }
  const compare = (what: string, share: number, name: string, other: Waits[], atMost?: number): Figure =>
    figure({
      work: `Through faults: ${what}`,
      unit: "ms",
      value: waitAt(hedged, share),
      beside: { name, value: waitAt(other, share) },
      target: atMost === undefined ? undefined : { atMost },
    });
  return [
    figure({
      work: "Through faults: the rate",
      unit: "/s",
      value: rate,
      beside: { name: "etcd", value: rateOf([...etcd, ...quickEtcd]) },
    }),
    figure({ work: "Through faults: errors", unit: "", value: errorsOf(hedged), target: { atMost: 0 } }),
    compare("p50", 0.5, "no fault", calm),
    compare("p99", 0.99, "no fault", calm),
    compare("p99.9", 0.999, "no fault", calm, 2),
    compare("p99.9", 0.999, "hedging off", [unhedged]),
    compare("worst wait", 1, "etcd, default timers", etcd, 0.05),
    compare("worst wait", 1, "etcd, timers halved", quickEtcd, 0.1),
  ];
}
