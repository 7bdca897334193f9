import { once } from "node:events";
import { connect } from "node:net";
import { beforeAll, expect } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { testWith } from "#harness/tools";
import { type Link, startToxiproxy } from "#harness/toxiproxy";
import { until } from "#harness/until";
import { trunkTarget } from "#protocol/trunk";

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
  const socket = connect(node.port, "127.0.0.1");
  socket.write(`CONNECT ${trunkTarget} HTTP/1.1\r\nhost: node\r\n\r\n`);
  expect(String(await once(socket, "data"))).toMatch(/^HTTP\/1.1 200/);
  socket.write("this is not a frame");
  await once(socket, "close");
  await trunkIsOpen();
});
