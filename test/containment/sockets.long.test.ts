import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { liveMebibytes, weighable } from "#harness/memory";
import { RawSocket } from "#harness/socket";
import { until } from "#harness/until";
import { frameLimits } from "#protocol/frames/format";
import { socketLimits } from "#server/frames/client-socket";

const MiB = 2 ** 20;
const connectionsMax = 1400;
const streamsMax = 200;
let cluster: Cluster;
let node: Member;

beforeAll(async () => {
  const flags = ["--connections-max", `${connectionsMax}`, "--streams-max", `${streamsMax}`];
  cluster = await startCluster({
    nodes: 1,
    auth: true,
    env: weighable(),
    nodeFlags: [...flags, "--board-request-bytes-max", `${64 * MiB}`],
    routerFlags: [...flags, "--buffered-bytes-max", `${64 * MiB}`],
  });
  [node] = cluster.nodes;
  await node.value("flood", "mutate.insert", { rows: [{ id: "large", text: "x".repeat(500_000) }] });
});

describe.each(["router", "node"])("on a %s", (kind) => {
  const server = () => (kind === "router" ? cluster.router : node);
  const heldBytes = () =>
    kind === "router"
      ? server().metric("lakefront_router_admitted", { resource: "bytes" })
      : server().metric("lakefront_node_in_flight_bytes");

  const opened: RawSocket[] = [];
  afterEach(async () => {
    for (const socket of opened.splice(0)) socket.close();
    await until("all is given back", async () => (await heldBytes()) === 0);
  });

  async function openMany(count: number, token?: string) {
    for (let n = 0; n < count; n++) opened.push(await RawSocket.open({ url: server().url, token }));
    return opened.slice(-count);
  }

  /** With no retry: a refusal or a lost socket fails the test. */
  async function neighbourWrites() {
    const [socket] = await openMany(1, await cluster.token({ boards: ["neighbour"] }));
    const id = crypto.randomUUID();
    const reply = await socket.rpc("neighbour", "mutate.insert", { rows: [{ id }], idempotencyKey: id });
    expect(reply).toMatchObject({ outcome: "settled", body: { status: "ok" } });
  }

  test.each([
    ["a tenant", true, ["200", "503"]],
    ["a stranger", false, ["401", "503"]],
  ])(
    "a neighbour is served in the middle of %s's flood of calls, each of which is answered",
    async (_who, known, lines) => {
      const sockets = await openMany(4, known ? server().token : undefined);
      const calls = 4000;
      for (const socket of sockets)
        for (let n = 0; n < calls; n++) socket.request("flood", "/rpc/rows.get", { ids: [] });
      await neighbourWrites();
      await until("all are answered", () => sockets.every(({ frames }) => frames.size === calls));
      const seen = new Set(
        sockets.flatMap(({ frames }) => [...frames.values()].map(([{ head }]) => head[0])),
      );
      expect(lines).toEqual(expect.arrayContaining([...seen]));
      expect(seen).toContain(lines[0]);
    },
  );

  test("calls and streams that are cancelled at once leave nothing behind", async () => {
    const [socket] = await openMany(1, server().token);
    for (let n = 0; n < 3000; n++) {
      socket.say(socket.request("flood", "/rpc/rows.get", { ids: [] }), ["cancel"]);
      socket.say(socket.request("flood", "/watch"), ["cancel"]);
    }
    await neighbourWrites();
    await socket.roundTrip();
    await until("the bytes are given back", async () => (await heldBytes()) === 0);
    await until(
      "the streams are",
      async () => (await node.value("flood", "node.stats", {})).board.streams === 0,
    );
  });

  test("a board gets half of the streams, over however many sockets", async () => {
    const sockets = await openMany(4, server().token);
    const asked = sockets.flatMap((socket) =>
      Array.from({ length: streamsMax / 2 }, () => ({ socket, id: socket.request("flood", "/watch") })),
    );
    const replies = await Promise.all(
      asked.map(({ socket, id }) => until("it is answered", () => socket.of(id)[0])),
    );
    expect(replies.filter(({ head }) => head[0] === "begin 200")).toHaveLength(streamsMax / 2);
    expect(asked.filter(({ socket, id }) => socket.text(id).includes("Overloaded"))).toHaveLength(
      1.5 * streamsMax,
    );
    const [{ socket }] = asked;
    const other = socket.request("neighbour", "/watch");
    expect((await socket.reply(other)).line).toBe("begin 200");
  });

  test("replies that get no credit are held to their board's share", async () => {
    const before = await liveMebibytes(server());
    const [socket] = await openMany(1, server().token);
    const read = () => socket.request("flood", "/rpc/rows.get", { ids: ["large"] });
    const lines = [];
    for (let n = 0; n < 150; n++) lines.push((await socket.reply(read())).line);
    expect(new Set(lines)).toEqual(new Set(["begin 200", "503"]));
    expect(await heldBytes()).toBeLessThan(33 * MiB);
    expect((await liveMebibytes(server())) - before).toBeLessThan(48);
    await neighbourWrites();
  });

  test("a socket that reads nothing is no longer read, so its refusals do not pile up", async () => {
    const before = await liveMebibytes(server());
    const [socket] = await openMany(1);
    socket.webSocket.pause();

    await until("the server has stopped reading", async () => {
      for (let n = 0; n < 2000; n++)
        socket.request("flood", "/rpc/rows.get", "", ["x-padding", "x".repeat(200)]);
      await server().health();

      return socket.webSocket.bufferedAmount > 8 * MiB;
    });
    expect((await liveMebibytes(server())) - before).toBeLessThan(32);
    await neighbourWrites();
  });

  test("messages that never end are held to one bound, and idle sockets give way to new ones", async () => {
    const sockets = await openMany(connectionsMax / 2 + 20);
    await until("the oldest have given way", () => sockets.slice(0, 20).every(({ closed }) => closed));
    const part = Buffer.alloc(frameLimits.messageBytesMax - 1);
    for (const { webSocket } of sockets.slice(20)) webSocket.send(part, { fin: false });
    const fitting = Math.floor(socketLimits.unreadBytesMax / part.length);
    await until("the rest are closed", () => sockets.filter(({ closed }) => !closed).length <= fitting);
    expect(sockets.filter(({ closed }) => !closed).length).toBeGreaterThan(fitting / 2);
    await neighbourWrites();
  });

  test("a flood of WebSocket pings ends its socket", async () => {
    const [socket] = await openMany(1);
    for (let n = 0; n < 4 * socketLimits.controlsMax; n++) socket.webSocket.ping();
    await until("it is closed", () => socket.closed);
  });
});
