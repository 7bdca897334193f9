import { expect, onTestFinished, test } from "vitest";
import { WebSocketServer } from "ws";
import { until } from "#harness/until";
import { type Frame, FrameWriter } from "#protocol/frames/format";
import { buffers, FrameReader } from "#server/frames/trunk";
import type { ClientOptions } from "../src/node.ts";
import { type Answer, fakeCluster, receipt } from "./fake-cluster.ts";

type Said = [head: string[], body?: string];

const settled = ["x-lakefront-outcome", "settled"];
const rows = JSON.stringify({ status: "ok", value: { rows: [{ id: "語", _seq: 1 }], watermark: 1 } });

/** A server whose socket says `answer`'s frames to each request, and whose HTTP gives `overHttp`. */
async function fakeSocket(
  answer: () => Said[],
  options: Partial<ClientOptions> = {},
  overHttp: Answer[] = [],
) {
  const fake = await fakeCluster(overHttp, options);
  const messages: Frame[][] = [];
  new WebSocketServer({ server: fake.server }).on("connection", (socket) => {
    const writer = new FrameWriter(buffers, (bytes) => socket.send(bytes));
    onTestFinished(() => socket.terminate());
    socket.on("message", (message: Buffer) => {
      const frames: Frame[] = [];
      new FrameReader(message.length, (frame) => frames.push(frame)).push(message);
      messages.push(frames);
      for (const { id } of frames.filter(({ head }) => head[0].startsWith("/")))
        for (const [head, body = ""] of answer()) writer.add({ id, head, body: Buffer.from(body) });
    });
  });
  const lines = () => messages.map((frames) => frames.map(({ head }) => head[0]));
  return { ...fake, lines };
}

test("the calls of one tick share a message, and the token is sent once", async () => {
  const { client, lines } = await fakeSocket(() => [[["200", ...settled], rows]], { token: "t" });
  const readAll = () => Promise.all(["a", "b", "c"].map((board) => client.board(board).get([])));
  await readAll();
  await readAll();
  const reads = Array(3).fill("/rpc/rows.get");
  expect(lines()).toEqual([["token", ...reads], reads]);
});

test("a call that its caller gives up is cancelled, and a socket that has been mute since is pinged", async () => {
  const { board, lines } = await fakeSocket(() => []);
  const abort = new AbortController();
  const read = board.get([], { signal: abort.signal });
  await until("it has been sent", () => lines().length > 0);
  abort.abort(new Error("enough"));
  await expect(read).rejects.toThrow("enough");
  await until("the server is told", () => lines().length > 1);
  expect(lines()[1]).toEqual(["cancel", "ping"]);
});

test.each<[string, Said[]]>([
  ["is cut", [[["cut"]]]],
  ["is cut half way", [[["begin 200", ...settled]], [["data"], '{"status":'], [["cut"]]]],
  ["has no label", [[["200"], JSON.stringify({ status: "ok", value: { seq: 1, affected: 1 } })]]],
])("a write whose reply %s is uncertain", async (_how, frames) => {
  const { board } = await fakeSocket(() => frames, { retry: { retryForMs: 0 } });
  expect(await board.insert([{ id: "a" }])).toMatchObject({ outcome: "uncertain" });
});

test("a write that the socket cannot carry goes by HTTP, in the same attempt", async () => {
  const { board, seen } = await fakeSocket(() => [[["http"]]], { retry: { retryForMs: 0 } }, [receipt]);
  expect(await board.insert([{ id: "a" }])).toMatchObject({ outcome: "accepted" });
  expect(seen).toHaveLength(1);
});

test("a reply comes whole from its pieces, past words of a later release", async () => {
  const { board } = await fakeSocket(() => [
    [["later"]],
    [["begin 200", ...settled]],
    [["data"], rows.slice(0, 9)],
    [["later"], "x"],
    [["end"], rows.slice(9)],
  ]);
  expect((await board.get(["語"])).rows).toEqual([{ id: "語", _seq: 1 }]);
});
