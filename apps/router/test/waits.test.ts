import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { connect } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { until } from "#harness/until";
import { bytesPerTurn, connectionBytes, Pacer } from "../src/clients/admission.ts";
import { requestsPerTurn } from "../src/clients/request-pacer.ts";
import { fakeCluster } from "./fake-cluster.ts";

const crowd = 200;
const waitsPerTurn = bytesPerTurn / connectionBytes;
const head = "POST /v1/query HTTP/1.1\r\nhost: r\r\nx-lakefront-realm: log\r\ncontent-length: 2\r\n";
const query = `${head}\r\n{}`;
const waits = `${head}x-transit-wait: 1:1000\r\n\r\n{}`.repeat(crowd);

/** Pipelined requests reach the router in one turn. `sent` gets the turn in which each went on to the node. */
async function pipeline() {
  const { nodes, router } = await fakeCluster({}, 1);
  nodes[0].serve = ({ headers, answer }) => headers["x-transit-wait"] || answer();
  let turn = 0;
  let ticker = setImmediate(function tick() {
    turn++;
    ticker = setImmediate(tick);
  });
  const sent = [];
  const count = ({ request }) => request.headers.includes("x-transit-wait") && sent.push(turn);
  subscribe("undici:request:create", count);
  const socket = connect(Number(new URL(router.url).port), "127.0.0.1").resume();
  onTestFinished(() => {
    clearImmediate(ticker);
    unsubscribe("undici:request:create", count);
    socket.destroy();
  });
  const mostInOneTurn = () => Math.max(...sent.map((at) => sent.filter((other) => other === at).length));
  return { router, socket, sent, mostInOneTurn };
}

test("a crowd of new waits opens only a few connections to a node in each turn", async () => {
  const { socket, sent, mostInOneTurn } = await pipeline();
  socket.write(waits);
  await until("all have been sent", () => sent.length === crowd);
  // The pacer's turn and this test's need not begin together.
  expect(mostInOneTurn()).toBeLessThanOrEqual(2 * waitsPerTurn);
});

test("waits whose caller leaves before their turn never reach a node", async () => {
  const { router, socket, sent } = await pipeline();
  socket.end(waits);
  await until(
    "all have been left",
    async () => (await router.status()).requests.outcomes.abandoned === crowd,
  );
  const sentBefore = sent.length;
  await router.post("/v1/query", { "x-transit-control": "snapshot" });
  expect(sent).toHaveLength(sentBefore);
  expect(sentBefore).toBeLessThan(crowd / 4);
});

test("the waits of a connection that a node has accepted go on as other requests do", async () => {
  const { socket, sent, mostInOneTurn } = await pipeline();
  socket.write(query);
  await until("the query is answered", () => socket.bytesRead > 0);
  socket.write(waits);
  await until("all have been sent", () => sent.length === crowd);
  expect(mostInOneTurn()).toBeGreaterThanOrEqual(requestsPerTurn);
  expect(mostInOneTurn()).toBeLessThanOrEqual(2 * requestsPerTurn);
});

test("connections that wait to be accepted go before paced work, after a rest too", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "setImmediate", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const pacer = new Pacer();
  let opened = 0;
  pacer.tryMove("neighbour", 1, () => {});
  for (let n = 0; n < crowd; n++) if (pacer.tryMove("flood", connectionBytes, () => opened++)) opened++;
  for (let turn = 0; turn < 60; turn++) {
    pacer.hurry();
    vi.runOnlyPendingTimers();
  }
  expect(opened).toBe(waitsPerTurn);
  vi.runAllTimers();
  expect(opened).toBe(crowd);
});
