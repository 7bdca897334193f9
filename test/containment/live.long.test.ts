import { once } from "node:events";
import { connect as connectSocket } from "node:net";
import { beforeAll, expect, test } from "vitest";
import { connect } from "#client/node";
import { type Member, startCluster } from "#harness/cluster";
import { liveMebibytes, weighable } from "#harness/memory";
import { until } from "#harness/until";

const MiB = 2 ** 20;
let node: Member;

beforeAll(async () => {
  const nodeFlags = ["--board-request-bytes-max", `${64 * MiB}`, "--checkpoint-bytes-min", `${MiB}`];
  [node] = (await startCluster({ nodes: 1, nodeFlags, env: weighable() })).nodes;
});

const inFlight = () => node.metric("lakefront_node_in_flight_bytes");
const nothingHeld = () => until("all is let go", async () => (await inFlight()) === 0);
const boardOf = (name: string) => connect({ url: node.url }).board(name);

async function stall(board: string, input: object) {
  const body = JSON.stringify(input);
  const socket = connectSocket(node.port, "127.0.0.1").on("error", () => {});
  const head = `POST /live HTTP/1.1\r\nhost: a\r\nx-lakefront-board: ${board}\r\ncontent-type: application/json`;
  socket.write(`${head}\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
  await once(socket, "readable");
  return socket;
}

test("a reader that stops holds one event however much is written, and then skips to the present", async () => {
  const board = boardOf("stalled");
  const write = (n: number) =>
    board.insert([{ id: "a", text: `${n}.`.padEnd(500_000) }], { onConflict: "replace" });
  await write(0);
  const sockets = await Promise.all([1, 2, 3, 4].map(() => stall("stalled", {})));
  const healthy = board.live();
  await healthy.next();
  // Each of the four is owed 50 MB.
  for (let n = 1; n <= 100; n++) {
    await write(n);
    expect((await healthy.next()).value.watermark).toBe(n + 1);
  }
  expect(await inFlight()).toBeLessThan(4 * MiB);

  let text = "";
  sockets[0].on("data", (chunk) => (text += chunk.toString().replaceAll(" ", "")));
  await until("the reader has caught up", () => text.includes('"watermark":101'));
  expect(text.split("event:diff").length).toBeLessThan(50);
  for (const socket of sockets) socket.destroy();
  await healthy.return();
  await nothingHeld();
});

const names = (length: number, prefix: string) => Array.from({ length }, (_, n) => `${prefix}${n}`);

test.each([
  ["many rows", (n) => ({ limit: 2000 + n, orderBy: [{ text: "desc" }] })],
  ["many index keys", (n) => ({ where: { text: { in: names(250, `${n}.`) }, id: { ne: "" } } })],
])(
  "live queries of %s are counted, held to their board's share, and leave it room to write",
  async (what, inputOf) => {
    const name = what.replaceAll(" ", "_");
    const board = boardOf(name);
    await board.insert(names(2000, "r").map((id) => ({ id, text: `${id} 語`.padEnd(100, "x") })));
    const before = await liveMebibytes(node);
    const opened = [];
    let refusal: unknown;
    while (!refusal && opened.length < 1000) {
      let interrupted: (error: unknown) => void;
      const live = board.live({ ...inputOf(opened.length), onInterrupted: (error) => interrupted(error) });
      refusal = await new Promise((resolve) => {
        interrupted = resolve;
        live.next().then(() => resolve(undefined), resolve);
      });
      if (refusal) await live.return();
      else opened.push(live);
    }
    expect(refusal).toMatchObject({ _tag: "Overloaded", details: { limit: "boardRequestBytesMax" } });
    const counted = (await inFlight()) / MiB;
    expect(counted).toBeGreaterThan(16);
    expect((await liveMebibytes(node)) - before).toBeLessThan(counted + 4);

    expect((await board.insert([{ id: "more" }])).outcome).toBe("accepted");
    const beside = boardOf("beside").live();
    expect((await beside.next()).value.rows).toEqual([]);
    await Promise.all([beside, ...opened].map((live) => live.return()));
    await nothingHeld();
  },
);
