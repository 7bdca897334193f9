import { readdirSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { commandStorage } from "#archive/log-storage";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { type RedisServer, startRedis } from "#harness/redis";
import { until } from "#harness/until";
import { pointerOf, readRoot } from "#storage/checkpoint";
import { readPart } from "#storage/restore-points";
import { withStore } from "../storage/sample.ts";

let redis: RedisServer;
let cluster: Cluster;
let node: Member;
beforeAll(async () => {
  redis = await startRedis();
  const nodeFlags = ["--idle-ms", "400", "--collect-after-ms", "400"];
  cluster = await startCluster({ journal: redis.url, objects: "folder", nodes: 1, nodeFlags });
  [node] = cluster.nodes;
});

const keysOf = async (board: string) => (await redis.command("KEYS", `lf:*:board:${board}`)) as string[];
const objectsOf = (board: string) =>
  readdirSync(cluster.objects.replace("file:", ""), { recursive: true, encoding: "utf8" }).filter(
    (path) => path.includes(board) && /\.(root|segments|history)$/.test(path),
  );
const atRest = (board: string) =>
  until(`${board} has only its head in the journal, and nothing to collect`, async () => {
    const [head, ...others] = await keysOf(board);
    return others.length === 0 && !String(await redis.command("HGET", head, "checkpoint")).includes("mark");
  });
const reads = () => node.metric("lakefront_node_object_reads_total");

test("an idle board leaves the journal, even if its writer has died, and keeps its rows, keys and feed", async () => {
  const write = (n: number) => ({
    rows: Array.from({ length: 2000 }, (_, row) => ({ id: `${row}.${n}`, text: `${n}`.repeat(200) })),
    idempotencyKey: `key ${n}`,
  });
  for (let n = 0; n < 15; n++) await node.value("idle", "mutate.insert", write(n));
  await node.restart();
  await atRest("idle");
  expect(await redis.command("MEMORY", "USAGE", (await keysOf("idle"))[0], "SAMPLES", 0)).toBeLessThan(1000);
  const points = await withStore(cluster.journal, async (store) => {
    const storage = commandStorage(store, { kind: "board", name: "idle" });
    const { checkpoint } = await store.journal.read(storage.log, 0, 0);
    const { archive } = await readRoot(storage, pointerOf(checkpoint).root, checkpoint.head.position);
    const parts = await Promise.all((archive.parts ?? []).map((part) => readPart(storage, part)));
    return [...parts, archive].flatMap((stretch) => stretch.points);
  });
  const pointRoots = points.filter(({ root }) => root);
  expect(objectsOf("idle").filter((path) => path.endsWith(".root"))).toHaveLength(1 + pointRoots.length);

  await node.restart();
  const before = await reads();
  expect((await node.value("idle", "rows.get", { ids: ["1000.7"] })).rows).toMatchObject([{ _seq: 8 }]);
  // The root, an index for each run, and one block.
  expect((await reads()) - before).toBeLessThanOrEqual(10);
  expect(await node.value("idle", "mutate.insert", write(3))).toEqual({ seq: 4, affected: 2000 });
  expect((await node.changes("idle", 12)).map(({ seq }) => seq)).toEqual([13, 14, 15]);
});

test("dropping columns reads and rewrites no row, in replay neither, and their values never come back", async () => {
  const columns = Array.from({ length: 40 }, (_, n) => `c${n}`);
  const rowOf = (id: number, names: string[]) => ({
    id: `${id}`,
    ...Object.fromEntries(names.map((name) => [name, id])),
  });
  for (let from = 0; from < 20_000; from += 5000) {
    await node.value("wide", "mutate.insert", {
      rows: Array.from({ length: 5000 }, (_, n) => rowOf(from + n, columns)),
    });
  }
  await atRest("wide");
  const quickToRest = node.args;
  node.args = quickToRest.slice(0, -4);
  await node.restart();
  const steps = columns.slice(20).map((column) => ({ kind: "dropColumn", column }));
  await node.value("wide", "schema.change", { steps });
  const stats = async () => [await reads(), await node.metric("lakefront_node_cache_bytes")];
  const decided = await stats();
  await node.restart();
  await node.value("wide", "node.stats", {});
  for (const [objectReads, memoryBytes] of [decided, await stats()]) {
    expect(objectReads).toBeLessThanOrEqual(4);
    expect(memoryBytes).toBeLessThan(100_000);
  }

  await node.value("wide", "mutate.update", { rows: [{ id: "1", c39: "again" }] });
  const kept = columns.slice(0, 20);
  const expected = [
    { ...rowOf(1, kept), c39: "again", _seq: 6 },
    { ...rowOf(2, kept), _seq: 1 },
  ];
  expect((await node.value("wide", "rows.get", { ids: ["1", "2"] })).rows).toEqual(expected);
  node.args = quickToRest;
  await node.restart();
  await atRest("wide");
  expect(await node.metric("lakefront_node_checkpoints_total", { result: "merged" })).toBeGreaterThan(0);
  expect((await node.value("wide", "rows.get", { ids: ["1", "2"] })).rows).toEqual(expected);
});

test("a board at its limit of keys loads many at a time of those that its writes push out", async () => {
  const own = await startRedis();
  const nodeFlags = ["--idle-ms", "600000", "--keys-max", "6000", "--checkpoint-bytes-min", "64000000"];
  nodeFlags.push("--block-cache-bytes-max", "64000000");
  const [full] = (await startCluster({ journal: own.url, objects: "folder", nodes: 1, nodeFlags })).nodes;
  let made = 0;
  async function write(count: number) {
    const mutations = Array.from({ length: count }, () => ({
      procedure: "mutate.insert",
      input: { rows: [{ id: "a" }], onConflict: "merge", idempotencyKey: `${made++}`.padStart(100, "k") },
    }));
    await full.value("full", "mutate.many", { mutations });
  }
  async function restart(idleMs: number) {
    full.args = full.args.with(full.args.indexOf("--idle-ms") + 1, `${idleMs}`);
    await full.restart();
  }
  // Nothing is flushed until all are written, so the keys lie in one run.
  while (made < 6000) await write(1000);
  await restart(400);
  await full.value("full", "rows.get", { ids: ["a"] });
  await until("it is at rest", async () => (await own.command("KEYS", "lf:*:index:board:full")).length === 0);
  await restart(600_000);
  await write(1);
  await write(300);
  const before = await full.metric("lakefront_node_object_reads_total");
  // They push out the keys of five blocks.
  await write(1000);
  expect(await full.metric("lakefront_node_object_reads_total")).toBe(before);
});
