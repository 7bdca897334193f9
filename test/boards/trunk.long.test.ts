import { once } from "node:events";
import { connect } from "node:net";
import { beforeAll, expect } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { testWith } from "#harness/tools";
import { type Link, startToxiproxy } from "#harness/toxiproxy";
import { until } from "#harness/until";
import { FrameWriter, useHttp } from "#protocol/frames/format";
import { buffers, FrameReader, trunkTarget } from "#server/frames/trunk";

const test = await testWith("toxiproxy-server");

let cluster: Cluster;
let node: Member;
let link: Link;
beforeAll(async () => {
  const toxiproxy = await startToxiproxy();
  cluster = await startCluster({
    nodes: 1,
    auth: true,
    nodeFlags: ["--mutation-bytes-max", "40000"],
    async nodeUrlFor({ url }) {
      link = await toxiproxy.proxy(url);
      return link.url;
    },
  });
  [node] = cluster.nodes;
});

const carried = () => node.metric("lakefront_node_trunk_requests_total");

async function withCount<Reply>(call: () => Promise<Reply>) {
  const before = await carried();
  return { reply: await call(), byTrunk: (await carried()) - before };
}

const trunkIsOpen = () =>
  until("a read goes by trunk", async () => {
    return (await withCount(() => cluster.router.rpc("any", "rows.get", { ids: [] }))).byTrunk === 1;
  });

async function openTrunk() {
  const socket = connect(node.port, "127.0.0.1");
  socket.write(`CONNECT ${trunkTarget} HTTP/1.1\r\nhost: node\r\n\r\n`);
  expect(String(await once(socket, "data"))).toMatch(/^HTTP\/1.1 200/);
  return socket;
}

test("a request gets the same reply by trunk as by HTTP", async () => {
  await trunkIsOpen();
  const write = { rows: [{ id: "a", text: "żółć 🙂" }], idempotencyKey: "a" };
  const marked = { "x-lakefront-idempotent": "1" };
  const calls: Parameters<Member["rpc"]>[] = [
    ["same", "mutate.insert", write],
    ["same", "mutate.insert", { ...write, idempotencyKey: "duplicate" }],
    ["same", "rows.get", { ids: ["a"] }],
    ["same", "rows.get", "{"],
    ["same", "mutate.insert", { rows: [] }, { headers: marked }],
    ["same", "mutate.insert", { rows: [{ id: "x".repeat(40_000) }], idempotencyKey: "large" }],
    ["same", "mutate.insert", write, { headers: { "x-lakefront-sent-at": "soon" } }],
    ["same", "mutate.insert", write, { token: null }],
    ["same", "mutate.insert", write, { token: await cluster.token({ verbs: ["read"] }) }],
    ["café", "mutate.insert", write],
  ];
  const statuses = [];
  for (const call of calls) {
    const { reply, byTrunk } = await withCount(() => cluster.router.rpc(...call));
    const { status, outcome, body } = await node.rpc(...call);
    expect({ ...reply, byTrunk }).toMatchObject({ status, outcome, body, servedBy: "n1", byTrunk: 1 });
    expect(reply.headers.get("content-type")).toBe("application/json");
    statuses.push(status);
  }
  expect(statuses).toEqual([200, 200, 200, 400, 400, 413, 400, 401, 403, 400]);
});

test("a write with no key, SQL and a page's request never go by trunk", async () => {
  await trunkIsOpen();
  const { byTrunk } = await withCount(async () => {
    await cluster.router.value("off", "mutate.insert", { rows: [{ id: "a" }] });
    await cluster.router.query("off", "SELECT 1");
    await cluster.router.value("off", "rows.get", { ids: [] }, { headers: { origin: "http://page.test" } });
  });
  expect(byTrunk).toBe(0);
});

test("a read that is too large for the trunk still arrives whole", async () => {
  await trunkIsOpen();
  const ids = Array.from({ length: 10 }, (_, n) => `${n}`);
  for (const id of ids)
    await node.value("large", "mutate.insert", { rows: [{ id, text: "x".repeat(30_000) }] });
  const { reply, byTrunk } = await withCount(() => cluster.router.value("large", "rows.get", { ids }));
  expect(byTrunk).toBe(1);
  expect(reply).toEqual(await node.value("large", "rows.get", { ids }));
});

test("one board's burst of large replies does not cost another board the trunk", async () => {
  const ids = Array.from({ length: 8 }, (_, n) => `${n}`);
  for (const id of ids)
    await node.value("burst", "mutate.insert", { rows: [{ id, text: "x".repeat(30_000) }] });
  const socket = (await openTrunk()).pause();
  const writer = new FrameWriter(buffers, (bytes) => socket.write(bytes));
  const send = (id: number, board: string, procedure: string, input: object) => {
    const head = [`/rpc/${procedure}`, "x-lakefront-board", board, "authorization", `Bearer ${node.token}`];
    writer.add({ id, head, body: Buffer.from(JSON.stringify(input)) });
  };
  const before = await carried();
  for (let id = 1; id <= 200; id++) send(id, "burst", "rows.get", { ids });
  await until("the node has the burst", async () => (await carried()) === before + 200);
  await node.value("burst", "rows.get", { ids });
  send(201, "neighbour", "mutate.insert", { rows: [{ id: "a" }], idempotencyKey: "a" });
  await until("the write is applied", async () => (await node.changes("neighbour")).length === 1);

  const statuses: string[] = [];
  const reader = new FrameReader(2 ** 20, ({ id, head }) => (statuses[id] = head[0]));
  socket.on("data", (chunk) => reader.push(chunk)).resume();
  await until("every reply has come", () => Object.keys(statuses).length === 201 || socket.destroyed);
  socket.destroy();
  expect(statuses[201]).toBe("200");
  expect(new Set(statuses.slice(1, 201))).toEqual(new Set(["200", useHttp]));
});

test("nor does its burst of large requests to a node that has paused", async () => {
  await trunkIsOpen();
  const copies = () => cluster.router.metric("lakefront_router_copies_total", { reason: "first" });
  const before = await copies();
  const write = { rows: [{ id: "large", text: "x".repeat(64_000) }], idempotencyKey: "large" };
  node.freeze();
  const neighbour = cluster.router.rpc("neighbour", "mutate.delete", { ids: [], idempotencyKey: "b" });
  await until("the router has sent the write", async () => (await copies()) === before + 1);
  const burst = Array.from({ length: 400 }, () => cluster.router.rpc("burst", "mutate.insert", write));
  await until("the router has the burst", async () => (await copies()) === before + 401);
  node.thaw();
  expect((await neighbour).body).toMatchObject({ status: "ok" });
  expect(new Set((await Promise.all(burst)).map(({ status }) => status))).toEqual(new Set([413]));
});

test("a write on a trunk that is lost is uncertain, and the trunk comes back", async () => {
  await trunkIsOpen();
  const write = { rows: [{ id: "a" }], idempotencyKey: "a" };
  const before = await carried();
  const heal = await link.dropReplies();
  const lost = cluster.router.rpc("lost", "mutate.insert", write);
  await until("the write is applied", async () => (await node.changes("lost")).length === 1);
  await heal();
  expect(await lost).toMatchObject({ outcome: "uncertain", body: { error: { _tag: "OutcomeUncertain" } } });
  expect(await carried()).toBe(before + 1);

  await trunkIsOpen();
  expect(await cluster.router.value("lost", "mutate.insert", write)).toEqual({ seq: 1, affected: 1 });
});

test("bytes that are no frame end their own trunk and nothing else", async () => {
  const socket = await openTrunk();
  socket.write("this is not a frame");
  await once(socket, "close");
  await trunkIsOpen();
});
