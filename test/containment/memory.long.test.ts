import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { openWatch } from "#harness/event-stream";
import { runLakefront, scratchFolder } from "#harness/program";
import { startRedis } from "#harness/redis";
import { until } from "#harness/until";
import { post } from "./costly.ts";

const MiB = 2 ** 20;
let cluster: Cluster;
let node: Member;

beforeAll(async () => {
  const env = { NODE_OPTIONS: "--max-old-space-size=128" };
  cluster = await startCluster({ journal: (await startRedis()).url, nodes: 1, env });
  [node] = cluster.nodes;
});

const budget = (use: string, of = node) => of.metric("lakefront_node_budget_bytes", { use });
const inFlight = () => node.metric("lakefront_node_in_flight_bytes");
const rowsOf = (batch: number, text: string) =>
  Array.from({ length: 100 }, (_, n) => ({ id: `${batch}.${n}`, text: text.padEnd(10_000) }));
const insert = (board: string, batch: number, text = "") =>
  node.rpc(board, "mutate.insert", { rows: rowsOf(batch, text), idempotencyKey: `${batch}` });

test("budgets come from the heap, from a container's limit, or from the flag", async () => {
  expect(await budget("logs")).toBe(Math.floor(128 * MiB * 0.45));
  const container = join(scratchFolder(), "container.cjs");
  writeFileSync(container, `process.constrainedMemory = () => ${512 * MiB};`);
  const contained = await startCluster({
    nodes: 2,
    env: { NODE_OPTIONS: `--max-old-space-size=1024 --require ${JSON.stringify(container)}` },
    nodeFlags: (id) => (id === "n2" ? ["--memory-bytes-max", `${1024 * MiB}`] : []),
  });
  expect(await Promise.all(contained.nodes.map((each) => budget("in_flight", each)))).toEqual([
    64 * MiB,
    128 * MiB,
  ]);
  await contained.kill();
});

test("replies that are not read are held to their board's share, and the refusal of more is final", async () => {
  const ids = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((batch) => rowsOf(batch, "").map(({ id }) => id));
  for (let batch = 0; batch < 10; batch++) await insert("read", batch);
  const body = JSON.stringify({ ids });
  const head = `POST /rpc/rows.get HTTP/1.1\r\nhost: a\r\nx-lakefront-board: read\r\ncontent-length: ${body.length}`;
  const sockets = Array.from({ length: 40 }, () => connect(node.port, "127.0.0.1"));
  const ask = (socket: Socket) => {
    socket.write(`${head}\r\n\r\n${body}`);
    return once(socket, "readable");
  };
  // Replies that wait for blocks grow side by side, and can all be refused.
  for (const socket of sockets.slice(0, 2)) await ask(socket);
  await Promise.all(sockets.slice(2).map(ask));

  const replies = sockets.map((socket) => String(socket.read(200)));
  // A third reply of 10 MB would take more than it left of the 32 MiB.
  expect(replies.filter((reply) => reply.startsWith("HTTP/1.1 200"))).toHaveLength(2);
  const refused = await node.rpc("read", "rows.get", { ids });
  expect([refused.body.error._tag, refused.headers.get("x-lakefront-final")]).toEqual(["Overloaded", "1"]);
  await node.value("beside", "mutate.insert", { rows: [{ id: "small" }] });
  expect(await node.metric("lakefront_node_in_flight_peak_bytes")).toBeLessThanOrEqual(
    await budget("in_flight"),
  );

  for (const socket of sockets) socket.destroy();
  await until("the replies are let go", async () => (await inFlight()) === 0);
  expect(await post(node, "/rpc/rows.get", body, { "x-lakefront-board": "read" })).toBe("ok");
});

test("watchers that are far behind and do not read share what they hold", async () => {
  const sockets = Array.from({ length: 40 }, () => connect(node.port, "127.0.0.1").pause());
  for (const [n, socket] of sockets.entries())
    socket.write(`GET /watch?board=read&after=${n % 4} HTTP/1.1\r\nhost: a\r\n\r\n`);
  await until("they are open", async () => (await node.metric("lakefront_node_streams")) === 40);
  const reader = await openWatch(`${node.url}/watch?board=read&after=0`);
  expect(await reader.reach(10)).toHaveLength(10);
  // One copy of the board's ten changes, for all of them.
  expect(await inFlight()).toBeLessThanOrEqual(11 * MiB);

  reader.close();
  for (const socket of sockets) socket.destroy();
  await until("the spans are let go", async () => (await inFlight()) === 0);
});

test("a board grows to many times the node's heap, and the node stays within its budgets", async () => {
  // In memory, each batch would take 2 MB.
  for (let batch = 0; batch < 200; batch++) {
    expect((await insert("filled", batch, "語")).body.status).toBe("ok");
    expect(await node.metric("lakefront_node_cache_bytes")).toBeLessThanOrEqual(await budget("logs"));
  }
  expect(await node.metric("lakefront_node_block_cache_bytes")).toBeLessThanOrEqual(await budget("blocks"));
  await node.restart();
  expect((await insert("filled", 0, "語")).body.value.seq).toBe(1);
  const { rows } = await node.value("filled", "rows.get", { ids: ["0.0", "100.50", "199.99", "200.0"] });
  expect(rows.map(({ _seq }) => _seq)).toEqual([1, 101, 200]);
});

test("a write that must load more than its share is refused with the cause, and holds nothing afterwards", async () => {
  const exists = Array.from({ length: 100 }, (_, batch) => rowsOf(batch, "").map(({ id }) => id)).flat();
  const check = (ids: string[]) =>
    node.rpc("filled", "mutate.batch", { steps: [{ kind: "check", exists: ids }] });
  expect(await check(exists)).toMatchObject({
    outcome: "refused",
    body: { error: { _tag: "Overloaded", message: expect.stringContaining("must load") } },
  });
  expect(await node.metric("lakefront_node_held_bytes")).toBe(0);
  expect((await check(exists.slice(0, 500))).body.status).toBe("ok");
});

test("tails that cannot be flushed and do not fit together cost the largest its place, and the node lives", async () => {
  const env = { NODE_OPTIONS: "--max-old-space-size=128" };
  const nodeFlags = ["--checkpoint-bytes-min", `${1024 * MiB}`];
  const unflushed = await startCluster({ journal: (await startRedis()).url, nodes: 1, env, nodeFlags });
  [node] = unflushed.nodes;
  const streams = await Promise.all(
    ["filled", "beside", "rival"].map((board) => openWatch(`${node.url}/watch?board=${board}`)),
  );
  const [largest, small] = streams;
  for (let batch = 0; batch < 20; batch++) await insert("filled", batch, "語");
  for (let batch = 0; batch < 14; batch++)
    expect((await insert("rival", batch, "語")).body.status).toBe("ok");
  await until("the largest board's stream ends", () => largest.ended);
  expect(largest.events.at(-1).data).toMatchObject({
    _tag: "NodeUnavailable",
    message: expect.stringContaining("memory"),
  });
  expect(await node.metric("lakefront_node_cache_bytes")).toBeLessThanOrEqual(await budget("logs"));
  expect(await node.metric("lakefront_node_condition", { cause: "memory_full" })).toBe(1);
  expect(node.program.stdout.match(/"condition":"memory_full".*board filled/g)).toHaveLength(1);
  const doctor = await runLakefront(["doctor", "--journal", unflushed.journal, "--url", unflushed.url]);
  expect(doctor.stdout).toContain("do not fit in the node's memory");
  await insert("beside", 2);
  await small.reach(1);

  for (const stream of streams) stream.close();
  const back = await until(
    "the board is served again",
    async () => (await node.rpc("filled", "rows.get", { ids: ["1.0"] })).body.value,
  );
  expect(back.rows).toHaveLength(1);
});
