import { afterEach, beforeAll, expect } from "vitest";
import { connect } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { Endpoint } from "#harness/endpoint";
import { startLoad } from "#harness/load";
import { startRedis } from "#harness/redis";
import { allNodesHealthy, servingNode } from "#harness/standing";
import { testWith } from "#harness/tools";
import { type Link, startToxiproxy } from "#harness/toxiproxy";
import { until } from "#harness/until";

const test = await testWith("redis-server", "toxiproxy-server");

let cluster: Cluster;
/** A node that no router knows and no fault touches. */
let witness: Endpoint;
const toRedis: Record<string, Link> = {};
const toNode: Record<string, Link> = {};

beforeAll(async () => {
  const [redis, toxiproxy] = await Promise.all([startRedis(), startToxiproxy()]);
  const through = async (links: Record<string, Link>, id: string, url: string) => {
    links[id] = await toxiproxy.proxy(url);
    return links[id].url;
  };
  cluster = await startCluster({
    journal: redis.url,
    nodes: 2,
    journalUrlFor: (id, url) => (id === "witness" ? url : through(toRedis, id, url)),
    nodeUrlFor: (node) => through(toNode, node.id, node.url),
  });
  witness = new Endpoint((await cluster.addNode("witness")).url);
});

afterEach(async () => {
  for (const link of [...Object.values(toRedis), ...Object.values(toNode)]) await link.heal();
  for (const node of cluster.nodes) {
    await until(`${node.id} serves again`, () => node.value("probe", "rows.get", { ids: [] }));
  }
  await allNodesHealthy(cluster);
});

const increment = { increment: { counter: { n: 1 } } };
const count = async (board: string) =>
  (await witness.value(board, "rows.get", { ids: ["counter"] })).rows[0].n;
const committed = (board: string, n = 1) =>
  until("the write is committed", async () => (await count(board)) >= n);

async function newCounter(board: string) {
  await cluster.router.value(board, "mutate.insert", { rows: [{ id: "counter", n: 0 }] });
  await allNodesHealthy(cluster);
  return servingNode(cluster, board);
}

for (const [name, links] of [
  ["node and Redis", toRedis],
  ["router and node", toNode],
] as const) {
  test(`a keyed write whose reply is dropped between ${name} is accepted, and applied once`, async () => {
    const board = `keyed_${name.length}`;
    const server = await newCounter(board);
    await links[server.id].dropReplies();
    const reply = await cluster.router.rpc(board, "mutate.update", { ...increment, idempotencyKey: "k" });
    expect(reply).toMatchObject({ outcome: "settled", body: { value: { seq: 2, affected: 1 } } });
    expect(reply.servedBy).not.toBe(server.id);

    await links[server.id].heal();
    await until("the first node serves again", () => server.value(board, "rows.get", { ids: [] }));
    expect(await count(board)).toBe(1);
  });
}

test("a node that gets through to Redis again proves the outcome of an unkeyed write", async () => {
  const server = await newCounter("proved");
  const restore = await toRedis[server.id].dropReplies();
  const reply = server.rpc("proved", "mutate.update", increment);
  await committed("proved");
  await restore();
  expect(await reply).toMatchObject({ outcome: "settled", body: { value: { seq: 2, affected: 1 } } });
  expect(await server.metric("lakefront_node_appends_total", { outcome: "uncertain" })).toBeGreaterThan(0);
  expect(await count("proved")).toBe(1);
});

for (const [name, links] of [
  ["node and Redis", toRedis],
  ["router and node", toNode],
] as const) {
  test(`an unkeyed write whose reply is lost for good between ${name} is uncertain, and applied once`, async () => {
    const board = `unkeyed_${name.length}`;
    await newCounter(board);
    // On every link, so that the reply is lost wherever the router sends the write.
    const faulty = Object.values(links);
    await Promise.all(faulty.map((link) => link.dropReplies()));
    const reply = cluster.router.rpc(board, "mutate.update", increment);
    await committed(board);
    await Promise.all(faulty.map((link) => link.cut()));
    expect(await reply).toMatchObject({
      status: 200,
      outcome: "uncertain",
      body: { error: { _tag: "OutcomeUncertain" } },
    });
    expect(await count(board)).toBe(1);
  });
}

test("the client reports such a write as uncertain, and resolves it to its receipt", async () => {
  const server = await newCounter("resolved");
  const impatient = connect({ url: toNode[server.id].url, retry: { retryForMs: 1 } });
  await impatient.time();
  await toNode[server.id].dropReplies();
  const written = impatient.board("resolved").write("mutate.update", increment);
  await committed("resolved");
  await toNode[server.id].cut();
  const doubt = await written;
  if (doubt.outcome !== "uncertain") expect.fail(`the outcome is ${doubt.outcome}`);
  expect(await connect({ url: cluster.url }).board("resolved").resolve(doubt.write)).toEqual({
    outcome: "accepted",
    value: { seq: 2, affected: 1 },
  });
});

test("lost acknowledgements never double a write, keyed or not, while other nodes write the same row", async () => {
  await newCounter("shared");
  const victim = cluster.node("n1");
  const doubts = () => victim.metric("lakefront_node_appends_total", { outcome: "uncertain" });
  const labels = new Map<number, string | null>();
  const load = startLoad(6, async (n) => {
    const input = { ...increment, meta: n, ...(n % 2 === 0 && { idempotencyKey: `k${n}` }) };
    labels.set(n, (await cluster.nodes[n % 3].rpc("shared", "mutate.update", input)).outcome);
  });
  for (const goal = (await doubts()) + 8; (await doubts()) < goal; ) {
    await load.advance(20);
    // Closes the connection one byte into the next reply.
    const restore = await toRedis.n1.add("limit_data", "downstream", { bytes: 1 });
    await load.advance(5);
    await restore();
    await until("the node serves again", () => victim.value("shared", "rows.get", { ids: [] }));
  }
  await load.stop();

  const applied = (await witness.changes("shared", 1)).map(({ payload }) => payload.meta as number);
  const once = new Set(applied);
  expect(applied).toHaveLength(once.size);
  expect(await count("shared")).toBe(applied.length);
  for (const [n, label] of labels) {
    if (label !== "uncertain") expect([n, label, once.has(n)]).toEqual([n, label, label === "settled"]);
  }
});
