import { once } from "node:events";
import { beforeAll, expect, test } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { rawConnection, repliesIn } from "#harness/raw-connection";
import { until } from "#harness/until";
import { trunkTarget } from "#server/frames/trunk";

/** Longer than a test may run, so that a node which waits for it fails the test. */
const never = "600000";
const flags = {
  patient: ["--drain-ms-max", never, "--headers-ms-max", never, "--request-ms-max", never],
  hasty: ["--request-ms-max", "500", "--connections-max", "16"],
};

let cluster: Cluster;
let patient: Member;
beforeAll(async () => {
  cluster = await startCluster({ nodes: Object.keys(flags), nodeFlags: (id) => flags[id] });
  patient = cluster.node("patient");
});

const head = (path: string, ...lines: string[]) =>
  [`POST ${path} HTTP/1.1`, "host: node", "x-lakefront-board: raw", ...lines, ""].join("\r\n");
const insert = "/rpc/mutate.insert";
const exchange = async (node: Member, sent: string) =>
  repliesIn(await (await rawConnection(node.port, sent)).received);
const refused = (status: number, _tag: string, cause: string) => ({
  status,
  outcome: "refused",
  body: { status: "error", error: { _tag, message: expect.stringContaining(cause) } },
});

test.each([
  ["a token of 17 KB", `authorization: Bearer ${"x".repeat(17_000)}\r\n\r\n`, "16384 bytes"],
  ["a length that is no number", "content-length: many\r\n\r\n", "Content-Length"],
  ["two lengths", "content-length: 1\r\ncontent-length: 2\r\n\r\n", "Content-Length"],
  ["a broken chunk", "transfer-encoding: chunked\r\n\r\nzz\r\n", "chunk size"],
  ["a space in a header's name", "a b: c\r\n\r\n", "header token"],
  ["an unknown expectation", "expect: much\r\nconnection: close\r\n\r\n", "100-continue"],
])("a request with %s is refused in its surface's envelope", async (_, rest, cause) => {
  expect(await exchange(patient, head(insert) + rest)).toMatchObject([refused(400, "InvalidInput", cause)]);
  expect(await exchange(patient, head("/v1/command") + rest)).toEqual([
    {
      status: 400,
      outcome: "refused",
      problem: expect.stringContaining(cause),
      body: { err: "MalformedRequest" },
    },
  ]);
});

test("the refusal of a long token reaches a client that is still sending its body", async () => {
  const rows = [{ id: "a", text: "x".repeat(2_000_000) }];
  expect(await patient.rpc("raw", "mutate.insert", { rows }, { token: "x".repeat(17_000) })).toMatchObject(
    refused(400, "InvalidInput", "token"),
  );
});

test("idle connections give way to newer ones, but a trunk does not", async () => {
  const node = cluster.node("hasty");
  const answered = async (sent: string) => {
    const connection = await rawConnection(node.port, `${sent} HTTP/1.1\r\nhost: node\r\n\r\n`);
    expect((await once(connection.socket, "data"))[0]).toMatch(/^HTTP\/1.1 200/);
    return connection;
  };
  const trunk = await answered(`CONNECT ${trunkTarget}`);
  const idle = [];
  while (idle.length < 32) idle.push(await answered("GET /health"));
  await Promise.all(idle.slice(0, 16).map(({ received }) => received));
  await node.value("raw", "schema.read", {});
  expect(trunk.socket.destroyed).toBe(false);
  for (const { socket } of [trunk, ...idle]) socket.destroy();
});

test("a request with no host header is served", async () => {
  const replies = await exchange(patient, "GET /health HTTP/1.1\r\nconnection: close\r\n\r\n");
  expect(replies).toMatchObject([{ status: 200, body: { ok: true } }]);
});

test("a write that is followed by rubbish gets its own reply, and not the refusal of the rubbish", async () => {
  const body = '{"rows":[{"id":"whole"}]}';
  const replies = await exchange(patient, `${head(insert, `content-length: ${body.length}`)}\r\n${body}}}}`);
  expect(replies).toMatchObject([
    { status: 200, outcome: "settled", body: { status: "ok" } },
    refused(400, "InvalidInput", "not valid HTTP"),
  ]);
});

test("a request that comes too slowly is refused as one to send again", async () => {
  const hasty = cluster.node("hasty");
  const halfBody = "content-length: 9\r\n\r\n{";
  const late = [head(insert), head(insert) + halfBody, head("/v1/command") + halfBody];
  expect(await Promise.all(late.map((sent) => exchange(hasty, sent)))).toMatchObject([
    [refused(503, "NodeUnavailable", "in time")],
    [refused(503, "NodeUnavailable", "in time")],
    [{ status: 503, outcome: "refused", body: { err: "Overloaded" } }],
  ]);
});

test("a stopping node waits for an upload that goes on, and for no connection that is silent or stalled", async () => {
  const open = (sent?: string) => rawConnection(patient.port, sent);
  const body = '{"rows":[{"id":"last"}]}';
  const padding = 1_000_000;
  const idle = await Promise.all([open(), open("POST /rpc"), open(head(insert))]);
  const stalled = await open(`${head(insert, "content-length: 9")}\r\n{`);
  const moving = await open(`${head(insert, `content-length: ${padding + body.length}`)}\r\n`);
  await until(
    "both uploads are admitted",
    async () => (await patient.metric("lakefront_node_board_requests")) === 2,
  );
  let sent = 0;
  const trickle = setInterval(() => {
    moving.socket.write(" ");
    sent++;
  }, 20);

  const exited = patient.stop();
  expect(await Promise.all(idle.map(({ received }) => received))).toEqual(["", "", ""]);
  expect(repliesIn(await stalled.received)).toMatchObject([refused(503, "NodeUnavailable", "stopping")]);
  clearInterval(trickle);
  moving.socket.write(body.padStart(padding + body.length - sent));
  expect(repliesIn(await moving.received)).toMatchObject([{ status: 200, body: { status: "ok" } }]);
  expect(await exited).toBe(0);
});
