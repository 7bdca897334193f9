import { get } from "node:http";
import { createParser } from "eventsource-parser";
import { until } from "#harness/until";
import { header } from "#protocol/headers";
import { Counting, ProcessCounters } from "../counters.ts";
import { type Figure, figure, growthOf } from "../figures.ts";
import { contest, type Effort, type Entrant, type Score } from "../load/contest.ts";
import { closedLoop, openLoop, repeat } from "../load/loops.ts";
import { cpuMicrosOf, cpuMicrosSince, residentMebibytes, sum } from "../load/usage.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling } from "../store.ts";
import { queryGroups } from "./groups.ts";

const MiB = 2 ** 20;
/** Small enough that 10,000 boards would pass it. */
const cacheBytesMax = 16 * MiB;
const watchedWritesPerSecond = 50;

/** One round, since the writes of more would themselves change the size. */
async function costOf(entrant: Entrant, effort: Effort): Promise<Score> {
  return (await contest({ ...effort, rounds: 1 }, 64, { entrant })).entrant;
}

function largestNode({ cluster }: Product, field: "VmRSS" | "VmHWM"): number {
  return Math.max(...cluster.nodes.map(({ program }) => residentMebibytes(program.pid, field)));
}

/** The last fifth of the rows are written one by one, which is long enough to pay for a checkpoint. */
async function growTo(rows: number, product: Product, filling: Filling): Promise<Pick<Score, "cpuMicros">> {
  const writes = rows / 5;
  await product.load(filling, rows - writes - filling.made);
  const before = cpuMicrosOf(product.parts);
  await repeat(writes, 64, filling.call);
  return { cpuMicros: cpuMicrosSince(before, product.parts, writes) };
}

async function largeBoard(effort: Effort): Promise<Figure[]> {
  const product = await Product.start();
  const idle = residentMebibytes(product.cluster.node("n1").program.pid);
  await closedLoop(64, effort.warmUp, new Filling(product, "warming").call);
  const filling = new Filling(product, "large");
  const small = await growTo(100_000, product, filling);
  const large = await growTo(1_000_000, product, filling);
  const stored = Number(await product.redis.info("used_memory")) / MiB;
  await queryGroups(product, filling.boardOf(0));
  const peak = largestNode(product, "VmHWM");

  await product.cluster.restart();
  const start = performance.now();
  const groups = await queryGroups(product, filling.boardOf(0));
  const coldSeconds = (performance.now() - start) / 1000;
  expectEqual("rows after a restart", sum(groups.map(({ n }) => Number(n))), filling.made);
  const resident = largestNode(product, "VmRSS");

  await product.stop();
  const target = { atMost: 1024 };
  return [
    growthOf("CPU a write, a million rows", large, "100,000", small),
    figure({ work: "A million rows: SQL from cold", unit: "s", value: coldSeconds, target: { atMost: 5 } }),
    figure({ work: "A million rows: node and engine, loaded", unit: "MiB", value: resident, target }),
    figure({ work: "A million rows: node and engine, at their peaks", unit: "MiB", value: peak, target }),
    figure({ work: "A million rows: Redis", unit: "MiB", value: stored }),
    figure({ work: "An idle node", unit: "MiB", value: idle, target: { atMost: 150 } }),
  ];
}

async function writeToBoards(
  boards: number,
  effort: Effort,
): Promise<Score & { cached: number; resident: number; stored: number }> {
  const product = await Product.start({ nodeFlags: ["--cache-bytes-max", String(cacheBytesMax)] });
  const storedBytes = async (): Promise<number> => Number(await product.redis.info("used_memory"));
  const filling = new Filling(product, "tenant", boards);
  const empty = await storedBytes();
  await repeat(boards, 64, filling.call);
  const stored = ((await storedBytes()) - empty) / boards;
  const score = await costOf(filling, effort);
  const cached = await Promise.all(
    product.cluster.nodes.map((node) => node.metric("lakefront_node_cache_bytes")),
  );
  const resident = largestNode(product, "VmRSS");
  await filling.check();
  await product.stop();
  return { ...score, cached: Math.max(...cached) / MiB, resident, stored };
}

async function manyBoards(effort: Effort): Promise<Figure[]> {
  const few = await writeToBoards(1000, effort);
  const many = await writeToBoards(10_000, effort);
  const target = { atMost: cacheBytesMax / MiB };
  return [
    growthOf("CPU a write, 10,000 boards", many, "1,000", few, 1.3),
    figure({ work: "10,000 boards: the fullest cache", unit: "MiB", value: many.cached, target }),
    figure({
      work: "10,000 boards: the largest node",
      unit: "MiB",
      value: many.resident,
      beside: { name: "1,000", value: few.resident },
    }),
    figure({ work: "A board of one row: Redis", unit: "bytes", value: many.stored }),
  ];
}

/** The cost of a write, with its way to every watcher. */
async function writeToWatchers(watchers: number, { seconds }: Effort): Promise<Pick<Score, "cpuMicros">> {
  const product = await Product.start();
  const filling = new Filling(product, "watched");
  const { url, token } = product.cluster.router;
  const headers = { [header.board]: filling.boardOf(0), authorization: `Bearer ${token}` };
  let delivered = 0;
  const watch = (): Promise<void> =>
    new Promise((opened) =>
      get(`${url}/watch?after=0`, { headers }, (stream) => {
        const parser = createParser({ onEvent: ({ event }) => (delivered += Number(event === "change")) });
        stream.setEncoding("utf8").on("data", parser.feed);
        stream.on("error", () => {});
        opened();
      }),
    );
  const writeAndDeliver = async (): Promise<void> => {
    expectEqual("failed writes", (await openLoop(watchedWritesPerSecond, seconds, filling.call)).errors, 0);
    await until("every watcher has every change", () => delivered === watchers * filling.made);
  };
  await repeat(watchers, 16, watch);
  await writeAndDeliver();
  const [before, madeBefore] = [cpuMicrosOf(product.parts), filling.made];
  await writeAndDeliver();
  const cpuMicros = cpuMicrosSince(before, product.parts, filling.made - madeBefore);
  await product.stop();
  return { cpuMicros };
}

async function callProcesses(count: number, effort: Effort): Promise<Score> {
  const counters = await ProcessCounters.start();
  const counting = new Counting(counters, "counter", count);
  await repeat(count, 1024, counting.call);
  const score = await costOf(counting, effort);
  await counting.check();
  await counters.stop();
  return score;
}

async function manyWatchers(effort: Effort): Promise<Figure[]> {
  const few = await writeToWatchers(100, effort);
  const many = await writeToWatchers(1000, effort);
  return [growthOf("CPU a write and its delivery, 1,000 watchers", many, "100", few)];
}

async function manyProcesses(effort: Effort): Promise<Figure[]> {
  const small = await callProcesses(10_000, effort);
  const large = await callProcesses(100_000, effort);
  return [growthOf("CPU a call and its turn, 100,000 processes", large, "10,000", small)];
}

/** Costs at one and at ten times the size. */
export async function growth(effort: Effort & { matching?: string }): Promise<Figure[]> {
  const parts = { rows: largeBoard, boards: manyBoards, watchers: manyWatchers, processes: manyProcesses };
  const figures: Figure[] = [];
  for (const [name, measure] of Object.entries(parts))
    if (new RegExp(effort.matching ?? "", "i").test(name)) figures.push(...(await measure(effort)));
  return figures;
}
