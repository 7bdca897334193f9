import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { runLakefront } from "#harness/program";
import { startS3, startS3Proxy } from "#harness/s3";
import { until } from "#harness/until";
import { root } from "../../scripts/project.mjs";
import { type Figure, figure } from "../figures.ts";
import { quantile, repeat } from "../load/loops.ts";
import { sum } from "../load/usage.ts";
import { Product } from "../product.ts";
import { expectEqual, Filling, itemOf } from "../store.ts";
import { queryGroups } from "./groups.ts";

const MiB = 2 ** 20;
const coldSamples = 5;
const warmWrites = 500;
const quickToRest = ["--idle-ms", "1000", "--collect-after-ms", "1000"];

export async function slowBucket() {
  const server = await startS3();
  const proxy = await startS3Proxy(server);
  proxy.delayMs = 20;
  const requests = (): number => sum(Object.values(proxy.counts));
  return { objects: proxy, requests, stop: () => Promise.all([proxy.close(), server.kill()]) };
}

async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** Gives each row a write and a key of its own. */
async function fill(product: Product, name: string, rows: number): Promise<Filling> {
  const filling = new Filling(product.throughClient(), name);
  await repeat(rows, 1024, filling.call);
  await filling.check();
  return filling;
}

type Cold = Record<"read" | "write", number[]>;

/**
 * Each sample is a node's first request for a board, after some for the first board. It is the node that serves the
 * last, so after a load the first restart also cuts off that board's flush.
 */
async function coldRequests({ cluster }: Product, [other, ...boards]: Filling[]): Promise<Cold[]> {
  const { servedBy } = await cluster.router.rpc((boards.at(-1) as Filling).boardOf(0), "schema.read", {});
  const node = cluster.node(servedBy as string);
  const requests = {
    async read(filling: Filling, n: number) {
      const { rows } = await node.value(filling.boardOf(0), "rows.get", { ids: [itemOf(n * 997).id] });
      expectEqual("rows read", rows.length, 1);
    },
    write(filling: Filling) {
      const rows = filling.take(1);
      return node.value(filling.boardOf(0), "mutate.insert", { rows, idempotencyKey: rows[0]?.id });
    },
  };
  const samples = boards.map(() => ({ read: [] as number[], write: [] as number[] }));
  for (let sample = 0; sample < coldSamples; sample++) {
    for (const kind of ["read", "write"] as const) {
      await node.restart();
      for (let n = 0; n < 10; n++) await requests[kind](other as Filling, n);
      // Whichever comes second has the warmer code.
      for (const [at, filling] of sample % 2 ? [...boards.entries()].reverse() : boards.entries())
        samples[at]?.[kind].push(await millisecondsOf(() => requests[kind](filling, sample)));
    }
  }
  return samples;
}

function coldFigures(state: string, [small, large]: Cold[]): Figure[] {
  return (["read", "write"] as const).flatMap((kind) => {
    const work = `First ${kind === "read" ? "`rows.get`" : "keyed write"}, ${state}`;
    const measured = { work, unit: "ms", value: quantile(large?.[kind] ?? [], 0.5) };
    const beside = { name: "100,000", value: quantile(small?.[kind] ?? [], 0.5) };
    const target = { atMost: 200 };
    return [
      figure({ ...measured, target }),
      figure({ ...measured, beside, target: { atMost: 1.5 } }),
      figure({ work: `${work}: the slowest`, unit: "ms", value: quantile(large?.[kind] ?? [], 1), target }),
    ];
  });
}

async function coldGroupsSeconds(product: Product, filling: Filling): Promise<number> {
  await product.cluster.restart();
  const ms = await millisecondsOf(async () => {
    const groups = await queryGroups(product, filling.boardOf(0));
    expectEqual("rows after a restart", sum(groups.map(({ n }) => Number(n))), filling.made);
  });
  return ms / 1000;
}

/** Restarts the nodes so that they are quick to rest logs, until no entry and no replaced object is left. */
async function rest({ cluster, redis }: Product): Promise<void> {
  const usual = cluster.nodes.map(({ args }) => args);
  for (const node of cluster.nodes) node.args = [...node.args, ...quickToRest];
  await cluster.restart();
  const isAtRest = async (key: string): Promise<boolean> =>
    (await redis.command("EXISTS", key.replace(":log:", ":index:"))) === 0 &&
    !String(await redis.command("HGET", key, "checkpoint")).includes("mark");
  const logs = (await redis.command("KEYS", "lf:*:log:*")) as string[];
  for (const key of logs) await until("the log is at rest", () => isAtRest(key), 600_000);
  for (const [at, node] of cluster.nodes.entries()) node.args = usual[at] as string[];
  await cluster.restart();
}

/** Its keys, and all of the catalog that has its name. */
async function journalBytes({ redis }: Product, board: string): Promise<number> {
  const keys = (await redis.command("KEYS", `lf:*:board:${board}*`)) as string[];
  keys.push((keys[0] as string).replace(/}.*/, "}:names:board"));
  return sum(
    (await Promise.all(keys.map((key) => redis.command("MEMORY", "USAGE", key, "SAMPLES", 0)))) as number[],
  );
}

async function millionRows(): Promise<Figure[]> {
  const bucket = await slowBucket();
  const product = await Product.start({ objects: bucket.objects });
  const boards = [await fill(product, "other", 30_000), await fill(product, "small", 100_000)];
  const requestsBefore = bucket.requests();
  const large = await fill(product, "large", 1_000_000);
  const requestsForMillion = bucket.requests() - requestsBefore;
  boards.push(large);
  const withTail = await coldRequests(product, boards);

  await rest(product);
  const idleBytes = await journalBytes(product, large.boardOf(0));
  const groupsSeconds = await coldGroupsSeconds(product, large);
  const idle = await coldRequests(product, boards);

  // The archive's flush goes by the clock, and no write waits for it, so it is put off.
  for (const node of product.cluster.nodes) node.args = [...node.args, "--archive-lag-ms", "3600000"];
  await product.cluster.restart();
  // Too few to fill a tail. The first ones load the filters, and the oldest keys, which these push out.
  const write = (): Promise<unknown> => product.insert(large.boardOf(0), large.take(1)[0] as never);
  await repeat(warmWrites, 1, write);
  const warmBefore = bucket.requests();
  await repeat(warmWrites, 1, write);
  const requestsWhenWarm = bucket.requests() - warmBefore;
  await large.check();
  await Promise.all([product.stop(), bucket.stop()]);

  const release = await Product.startRelease();
  const releaseSeconds = await coldGroupsSeconds(release, await fill(release, "large", 1_000_000));
  await release.stop();
  return [
    ...coldFigures("idle board", idle),
    ...coldFigures("just written", withTail),
    figure({
      work: "First GROUP BY",
      unit: "s",
      value: groupsSeconds,
      beside: { name: "first release", value: releaseSeconds },
      target: { atMost: 1 / 5 },
    }),
    figure({ work: "Redis, for the idle board", unit: "bytes", value: idleBytes, target: { atMost: 1000 } }),
    figure({
      work: `Object requests, ${warmWrites} warm writes`,
      unit: "",
      value: requestsWhenWarm,
      target: { atMost: 0 },
    }),
    figure({ work: "Object requests, a million writes", unit: "", value: requestsForMillion }),
  ];
}

/** In Redis and in objects together. */
async function flightsMebibytes(product: Product): Promise<number> {
  const { cluster } = product;
  const file = join(root, "node_modules/vega-datasets/data/flights-200k.json");
  const access = ["--url", cluster.url, "--token", cluster.router.token as string];
  expectEqual(
    "the import's exit code",
    (await runLakefront(["import", file, "--board", "flights", ...access])).code,
    0,
  );
  let objectBytes = 0;
  if (cluster.objects) {
    await rest(product);
    const files = readdirSync(cluster.objects.replace("file:", ""), { recursive: true, withFileTypes: true });
    objectBytes = sum(
      files.map((each) => (each.isFile() ? statSync(join(each.parentPath, each.name)).size : 0)),
    );
  } else {
    const unfinished = async (): Promise<number> => {
      const [staging] = (await product.redis.command("KEYS", "lf:*:staging:*")) as string[];
      return Number(await product.redis.command("HLEN", staging ?? "none")) - 1;
    };
    await until("only one checkpoint is stored", async () => (await unfinished()) === 0);
  }
  const bytes = objectBytes + (await journalBytes(product, "flights"));
  await product.stop();
  return bytes / MiB;
}

export async function storage(): Promise<Figure[]> {
  const stored = figure({
    work: "Stored for flights-200k.json",
    unit: "MiB",
    value: await flightsMebibytes(await Product.start({ objects: "folder" })),
    beside: { name: "first release", value: await flightsMebibytes(await Product.startRelease()) },
    target: { atMost: 1 / 3 },
  });
  return [...(await millionRows()), stored];
}
