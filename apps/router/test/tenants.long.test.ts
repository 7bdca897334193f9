import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { rawConnection, repliesIn } from "#harness/raw-connection";
import { until } from "#harness/until";
import { FrameWriter, frameLimits, useHttp } from "#protocol/frames/format";
import { buffers, FrameReader, trunkLimits, trunkTarget } from "#server/frames/trunk";
import { bytesPerTurn, Pacer } from "../src/clients/admission.ts";
import { fakeCluster, marked, rankedNodes, routerFor } from "./fake-cluster.ts";

const insert = "/rpc/mutate.insert";
const MiB = 2 ** 20;
const owner = { authorization: "Bearer valid-owner" };
const newcomer = { authorization: "Bearer valid-newcomer" };
const neighbour = { ...owner, "x-lakefront-board": "neighbour" };

const portOf = (router) => Number(new URL(router.url).port);
const held = (router, resource) => router.metric(`admitted{resource="${resource}"}`);
const refusals = (router) => router.metric('admission_refusals_total{resource="bytes"}');
const untilEmpty = (router) => until("no byte is held", async () => (await held(router, "bytes")) === 0);
const repeat = (count, make) => Array.from({ length: count }, (_, index) => make(index));

async function guardedCluster(settings, count = 1) {
  const cluster = await fakeCluster(settings, count);
  for (const node of cluster.nodes) node.accepts = ({ authorization }) => /^Bearer valid/.test(authorization);
  return cluster;
}

/** Sends all but the last byte of a body. */
function stallUpload(router, path, headers, bytes) {
  const request = router.begin("POST", path, { ...headers, "content-length": bytes + 1 });
  request.on("error", () => {}).write(Buffer.alloc(bytes));
  onTestFinished(() => request.destroy());
  return request;
}

test.each([
  ["no token", () => ({})],
  ["made-up tokens", (index) => ({ authorization: `Bearer forged${index}` })],
  [
    "made-up tokens and boards",
    (index) => ({ authorization: `x${index}`, "x-lakefront-board": `b${index}` }),
  ],
])(
  "stalled uploads with %s cost no valid caller an error, known or new, quick or slow",
  async (_name, forge) => {
    const { nodes, router } = await guardedCluster({ bufferedBytesMax: 8 * MiB });
    await router.post(insert, owner);
    const slow = stallUpload(router, insert, { authorization: "Bearer valid-slow" }, MiB / 2);
    await until("a node has been asked about the slow caller", () => nodes[0].warmed.length === 1);
    await router.post(insert, neighbour);

    const uploads = repeat(100, (index) => stallUpload(router, insert, forge(index), MiB / 4));
    await until("most are turned away", async () => (await refusals(router)) >= 70);
    expect(await held(router, "bytes")).toBeLessThanOrEqual(6.5 * MiB);
    for (const caller of [owner, newcomer]) {
      expect((await router.post(insert, caller, Buffer.alloc(MiB))).status).toBe(200);
    }
    expect((await once(slow.end("x"), "response"))[0].resume().statusCode).toBe(200);
    for (const upload of uploads) upload.destroy();
    await untilEmpty(router);
  },
);

test("stalled uploads that name a realm cost its callers no error", async () => {
  const { router } = await fakeCluster({ bufferedBytesMax: 4 * MiB }, 1);
  repeat(100, () => stallUpload(router, "/v1/command", {}, 200_000));
  await until("most are turned away", async () => (await refusals(router)) >= 80);
  expect((await router.post("/v1/command", {}, Buffer.alloc(200_000))).status).toBe(200);
});

test("stalled uploads cannot take all the connections", async () => {
  const { router } = await guardedCluster({ connectionsMax: 40 });
  for (let index = 0; index < 60; index++) {
    stallUpload(router, insert, { authorization: `forged${index}` }, 1);
    if (index >= 10) await until("the oldest is cut off", async () => (await refusals(router)) >= index - 9);
  }
  expect((await router.post(insert, newcomer)).status).toBe(200);
});

test("streams that no node has accepted yet leave the owner its share, and a newcomer only waits", async () => {
  const { nodes, router } = await fakeCluster({ streamsMax: 16 }, 1);
  await router.post(insert, owner);
  const forged = () => nodes[0].received.filter(({ headers }) => /forged/.test(headers.authorization));
  let refusing = false;
  nodes[0].serve = ({ headers, stream, refuse }) => {
    if (/valid/.test(headers.authorization)) stream().write("id: 1\n\n");
    else if (refusing) refuse(401, "Unauthenticated");
  };
  const flood = repeat(40, (index) => router.call("GET", "/watch", { authorization: `forged${index}` }));
  await until("the flood has its three quarters", () => forged().length === 12);
  const waiting = router.open("GET", "/watch", newcomer);
  expect((await router.open("GET", "/watch", owner)).headers["x-lakefront-outcome"]).toBe("settled");
  expect(forged()).toHaveLength(12);

  refusing = true;
  for (const { refuse } of forged()) refuse(401, "Unauthenticated");
  expect((await waiting).headers["x-lakefront-outcome"]).toBe("settled");
  expect(new Set((await Promise.all(flood)).map(({ status }) => status))).toEqual(new Set([401]));
});

test("a board's streams have one share, however many tokens open them", async () => {
  const { nodes, router } = await fakeCluster({ streamsMax: 8 }, 1);
  nodes[0].serve = ({ stream }) => stream().write("id: 1\n\n");
  const outcomes = [];
  for (let index = 0; index < 6; index++) {
    const { headers } = await router.open("GET", "/watch", { authorization: `Bearer ${index}` });
    outcomes.push(headers["x-lakefront-outcome"]);
  }
  expect(outcomes).toEqual([...Array(4).fill("settled"), "refused", "refused"]);
});

test("a false realm hint is charged to the realm that signed, and warms no other", async () => {
  const { nodes, router } = await fakeCluster({ waitsMax: 4 });
  const wait = { "x-transit-wait": "1:1000" };
  const [honest, ...liars] = repeat(4, () => router.connection());
  await honest("/v1/query");
  for (const node of nodes) node.headers = { "x-lakefront-realm": "liar" };
  for (const liar of [...liars, ...liars]) await liar("/v1/query");
  await until("a realm is warmed", () => nodes.some(({ warmed }) => warmed.length > 0));
  expect(nodes.flatMap(({ warmed }) => warmed)).toMatchObject([{ "x-lakefront-realm": "liar" }]);

  nodes[0].serve = () => {};
  for (const liar of liars.slice(1)) liar("/v1/query", wait).catch(() => {});
  await until("the liar has its share", () => nodes[0].received.length === 9);
  expect((await liars[0]("/v1/query", wait)).body).toEqual({ err: "Overloaded" });
  nodes[0].serve = ({ answer }) => answer();
  expect((await honest("/v1/query", wait)).status).toBe(200);
});

test("a preflight or a listing that names a board warms nothing", async () => {
  const { nodes, router } = await fakeCluster();
  for (let count = 0; count < 6; count++) {
    await router.call("OPTIONS", insert);
    await router.call("GET", "/boards");
  }
  for (let count = 0; count < 4; count++) await router.post(insert, owner);
  await until("the owner's requests have warmed it", () => nodes[1].warmed.length > 0);
  expect(nodes[1].warmed).toMatchObject([owner]);
});

test.each([insert, "/watch", "/export"])("a final refusal of %s reaches no other node", async (path) => {
  const { nodes, router } = await fakeCluster();
  nodes[0].headers = { "x-lakefront-final": "1" };
  nodes[0].serve = ({ refuse }) => refuse(503, "Overloaded");
  const reply = await router.call(path === insert ? "POST" : "GET", path, marked);
  expect(reply).toMatchObject({ outcome: "refused", by: "first", status: path === "/watch" ? 200 : 503 });
  expect(JSON.stringify(reply.body)).toContain("Overloaded");
  expect(nodes.map(({ received }) => received.length)).toEqual([1, 0, 0]);
});

test("one board's slow requests leave the others connections to the node", async () => {
  const { nodes, router } = await fakeCluster({ nodeConnectionsMax: 4 }, 1);
  await Promise.all([router.post(insert, owner), router.post(insert, neighbour)]);
  nodes[0].serve = ({ headers, answer }) => headers["x-lakefront-board"] === "neighbour" && answer();
  const flood = repeat(20, () => router.post(insert, owner));
  await until("the router has the flood", async () => (await held(router, "ordinary")) === 20);
  expect((await router.post(insert, neighbour)).status).toBe(200);
  expect(nodes[0].received).toHaveLength(2 + 2 + 1);

  nodes[0].serve = ({ answer }) => answer();
  for (const { response, answer } of nodes[0].received) if (!response.headersSent) answer();
  expect(new Set((await Promise.all(flood)).map(({ status }) => status))).toEqual(new Set([200]));
});

test.each([
  ["declared", (bytes) => ({ "content-length": bytes })],
  ["chunked", () => ({})],
])("replies of %s length that nobody reads stay within their board's share", async (_name, framing) => {
  const { nodes, router } = await fakeCluster({ bufferedBytesMax: 64 * MiB }, 2);
  await router.post(insert, owner);
  const large = Buffer.alloc(14 * MiB);
  for (const node of nodes) {
    node.serve = ({ response }) =>
      response.writeHead(200, { "x-lakefront-outcome": "settled", ...framing(large.length) }).end(large);
  }
  const unread = [];
  for (let count = 0; count < 6; count++)
    unread.push(await router.open("POST", "/rpc/rows.get", owner, "{}"));
  expect(unread.map(({ statusCode }) => statusCode)).toEqual([200, 200, 503, 503, 503, 503]);
  expect(Math.floor((await held(router, "bytes")) / MiB)).toBe(28);
  expect(nodes[1].received).toHaveLength(0);
  expect(await text(await router.open("POST", "/rpc/rows.get", neighbour, "{}"))).toHaveLength(large.length);
  for (const response of unread) response.destroy();
  await untilEmpty(router);
});

test("events that are half received count, and a watcher past the share is told to come back", async () => {
  const { nodes, router } = await fakeCluster({ bufferedBytesMax: 8 * MiB }, 1);
  nodes[0].serve = ({ stream }) => stream().write(`id: 1\n\nevent: change\ndata: ${"x".repeat(3 * MiB)}`);
  const first = await router.open("GET", "/watch");
  await until("the half event is counted", async () => (await held(router, "bytes")) >= 3 * MiB);
  expect((await router.call("GET", "/watch")).body).toMatch(
    /^id: 1\n\nevent: error\n.*"Overloaded".*\nretry/,
  );
  first.destroy();
  await untilEmpty(router);
});

test("a body stays counted while a copy holds it, though its client has left", async () => {
  const [node] = await rankedNodes(1);
  Object.assign(node, { headers: { "x-lakefront-slots": "1,1,1" }, serve() {} });
  const router = await routerFor([node]);
  const ahead = router.post(insert);
  await until("the node's one connection is taken", () => node.received.length === 1);
  const queued = router.begin("POST", insert).on("error", () => {});
  queued.end(Buffer.alloc(MiB));
  await until("the second copy waits", async () => (await held(router, "ordinary")) === 2);
  queued.destroy();
  await until("the router has seen the client leave", async () => (await held(router, "ordinary")) === 1);
  expect(await held(router, "bytes")).toBeGreaterThan(MiB);
  node.received[0].answer();
  await ahead;
  await untilEmpty(router);
});

test("a body in a great many pieces is refused", async () => {
  const { nodes, router } = await fakeCluster({}, 1);
  const head = `POST ${insert} HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n`;
  const { received } = await rawConnection(portOf(router), head + "1\r\nx\r\n".repeat(16_385));
  expect(repliesIn(await received)).toMatchObject([
    { status: 400, body: { error: { _tag: "InvalidInput" } } },
  ]);
  expect(nodes[0].received).toHaveLength(0);
  await untilEmpty(router);
});

test("bulk data moves a mebibyte a turn, and a tenant with one stream keeps up with one that has many", async () => {
  const pacer = new Pacer();
  const piece = 64 * 1024;
  const moved = { flood: 0, other: 0 };
  let running = true;
  const stream = async (tenant) => {
    for (await pacer.turnFor(tenant, piece); running; await pacer.turnFor(tenant, piece))
      moved[tenant] += piece;
  };
  const streams = [...repeat(200, () => stream("flood")), stream("other")];
  for (let turn = 0; turn < 10; turn++) await new Promise(setImmediate);
  running = false;
  await Promise.all(streams);
  expect(moved.flood + moved.other).toBeLessThanOrEqual(11 * bytesPerTurn);
  expect(moved.other).toBeGreaterThanOrEqual(10 * piece);
});

test("one board's large frames leave the trunk, and another's small ones keep it", async () => {
  const [node] = await rankedNodes(1);
  const frames = [];
  let answer = () => ["200", "x-lakefront-outcome", "settled"];
  node.headers = { "x-lakefront-trunk": trunkTarget };
  node.server.on("connect", (_request, socket) => {
    const writer = new FrameWriter(buffers, (bytes) => socket.write(bytes));
    const reader = new FrameReader(MiB, (frame) => {
      const head = frames.push(frame) && answer(frame);
      if (head) writer.add({ id: frame.id, head, body: Buffer.alloc(0) });
    });
    socket.on("data", (chunk) => reader.push(chunk)).write("HTTP/1.1 200 OK\r\n\r\n");
    socket.on("error", () => {});
  });
  const router = await routerFor([node]);
  const post = (path, caller, body) =>
    router.post(path, { ...caller, ...marked, "content-type": "application/json" }, body);
  await until("the trunk is open", async () => (await post(insert, owner)) && frames.length > 0);
  await post(insert, neighbour);

  const settle = answer;
  answer = ({ body }) => body.length < 100 && settle();
  frames.length = 0;
  node.received = [];
  repeat(20, () => post(insert, owner, Buffer.alloc(frameLimits.requestBytesMax)).catch(() => {}));
  await until("all have been sent", () => frames.length + node.received.length === 20);
  expect(frames.length * frameLimits.requestBytesMax).toBe(trunkLimits.tenantBytesMax);
  await post(insert, neighbour);
  expect(node.received).toHaveLength(16);

  answer = () => [useHttp];
  frames.length = 0;
  await until("a read skips the trunk after a large reply", async () => {
    const before = frames.length;
    return (await post("/rpc/rows.get", neighbour)).status === 200 && frames.length === before;
  });
});
