import { once } from "node:events";
import { expect, test } from "vitest";
import { rawConnection, repliesIn } from "#harness/raw-connection";
import { until } from "#harness/until";
import { fakeCluster } from "./fake-cluster.ts";

const portOf = (router) => Number(new URL(router.url).port);

test.each([
  ["a header past the limit", `authorization: Bearer ${"x".repeat(17_000)}`, "past the limit"],
  ["a content-length that is no number", "content-length: many", "Content-Length"],
  ["two lengths", "content-length: 1\r\ntransfer-encoding: chunked", "not valid HTTP"],
  ["a broken chunk", "transfer-encoding: chunked\r\n\r\nzz", "not valid HTTP"],
  ["an unknown expectation", "expect: luck\r\nconnection: close", "expect"],
])("%s is refused in its surface's envelope, with a label", async (_name, lines, cause) => {
  const { nodes, router } = await fakeCluster({}, 1);
  const replyTo = async (path) => {
    const sent = `POST ${path} HTTP/1.1\r\nhost: router\r\n${lines}\r\n\r\n`;
    return repliesIn(await (await rawConnection(portOf(router), sent)).received);
  };
  const refused = { status: 400, outcome: "refused" };
  const problem = expect.stringContaining(cause);
  expect(await replyTo("/rpc/rows.get")).toMatchObject([
    { ...refused, body: { status: "error", error: { _tag: "InvalidInput", message: problem } } },
  ]);
  expect(await replyTo("/v1/query")).toEqual([{ ...refused, problem, body: { err: "MalformedRequest" } }]);
  expect(nodes[0].received).toHaveLength(0);
});

test("closing does not wait for a connection that has sent nothing, or half a header", async () => {
  const { router } = await fakeCluster({ drainMsMax: 1e6, receiveMsMax: 1e6 }, 1);
  const idle = await Promise.all(
    ["", "POST /rpc/rows.get HT"].map((sent) => rawConnection(portOf(router), sent)),
  );
  await router.status();
  await router.close();
  // Had they been left to the header timeout, they would have been answered.
  expect(await Promise.all(idle.map(({ received }) => received))).toEqual(["", ""]);
});

test("with no node to ask, a watcher on any page is told to come back", async () => {
  const { nodes, router } = await fakeCluster({}, 1);
  nodes[0].kill();
  expect(await router.call("GET", "/watch", { origin: "https://app.example" })).toMatchObject({
    status: 200,
    outcome: "refused",
    headers: { "content-type": "text/event-stream", "access-control-allow-origin": "*" },
    body: expect.stringMatching(/^event: error\ndata: .*"NodeUnavailable".*\nretry: 2000\n\n$/),
  });
});

const upload = "POST /rpc/mutate.insert HTTP/1.1\r\nx-lakefront-board: log\r\ncontent-length: 2\r\n\r\n";

test.each([
  ["nothing", ""],
  ["half a header", "POST /rpc/rows.get HT"],
  ["half a body, with a credential that a node accepts", `${upload}{`],
  ["one request", "GET /health HTTP/1.1\r\n\r\n"],
])(
  "connections that have sent %s give way to newer ones, and a request in progress never does",
  async (_, sent) => {
    const connectionsMax = 8;
    const { nodes, router } = await fakeCluster({ connectionsMax, receiveMsMax: 1e6 }, 1);
    await router.post("/rpc/mutate.insert");
    nodes[0].frozen = true;
    const running = router.post("/rpc/mutate.insert");
    const held = await until("the node has the write", () => nodes[0].received[1]);
    nodes[0].frozen = false;

    const idle = [];
    for (let n = 0; n < 3 * connectionsMax; n++) {
      idle.push(await rawConnection(portOf(router), sent));
      if (sent.includes("/health")) await once(idle[n].socket, "data");
    }
    expect((await router.post("/rpc/rows.get")).status).toBe(200);
    const left = connectionsMax - 2;
    const told = await Promise.all(idle.slice(0, -left).map(({ received }) => received));
    expect(idle.slice(-left).filter(({ socket }) => socket.destroyed)).toEqual([]);
    if (sent.startsWith(upload))
      expect(repliesIn(told[0])).toMatchObject([{ status: 503, outcome: "refused" }]);
    held.answer();
    expect((await running).outcome).toBe("settled");
  },
);

test("a further connection is closed if every other has a request in progress", async () => {
  const { nodes, router } = await fakeCluster({ connectionsMax: 2 }, 1);
  nodes[0].serve = () => {};
  const running = [router.post("/rpc/rows.get"), router.post("/rpc/rows.get")];
  await until("the node has both", () => nodes[0].received.length === 2);
  expect(await (await rawConnection(portOf(router))).received).toBe("");
  for (const { answer } of nodes[0].received) answer();
  expect(await Promise.all(running)).toMatchObject([{ status: 200 }, { status: 200 }]);
});

test("a node is told of a known signer only on a connection that has signed for the realm that it names", async () => {
  const { nodes, router } = await fakeCluster({}, 1);
  const [owner, stranger, neighbour] = [router.connection(), router.connection(), router.connection()];
  const isKnownAfter = async (post, serve) => {
    nodes[0].serve = serve;
    for (const _ of [1, 2]) await post("/v1/query", { "x-router-known-signer": "1" });
    return nodes[0].received.splice(0).map(({ headers }) => "x-router-known-signer" in headers);
  };
  const signedFor = (realm) => (exchange) => {
    exchange.response.setHeader("x-lakefront-realm", realm);
    exchange.answer();
  };
  expect(await isKnownAfter(owner, signedFor("log"))).toEqual([false, true]);
  expect(await isKnownAfter(stranger, ({ refuse }) => refuse(403, "AccessDenied"))).toEqual([false, false]);
  expect(await isKnownAfter(neighbour, signedFor("other"))).toEqual([false, false]);
});

test("a crowd's requests for the router's own routes take turns, and those pipelined past a turn are refused", async () => {
  const { router } = await fakeCluster({}, 1);
  const asking = (path, last = "") => `GET ${path} HTTP/1.1\r\n${last}\r\n`;
  const sent = asking("/status").repeat(50) + asking("/health", "connection: close\r\n");
  const statuses = repliesIn(await (await rawConnection(portOf(router), sent)).received).map(
    ({ status }) => status,
  );
  expect(statuses).toEqual([200, 200, ...Array(48).fill(503), 200]);

  const crowd = await Promise.all(Array.from({ length: 50 }, () => rawConnection(portOf(router))));
  await router.status();
  for (const { socket } of crowd) socket.write(asking("/status", "connection: close\r\n"));
  for (const { received } of crowd) expect(repliesIn(await received)).toMatchObject([{ status: 200 }]);
});
