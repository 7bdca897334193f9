import { once } from "node:events";
import { request } from "node:http";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { beforeAll, describe, expect, test } from "vitest";
import { connect, undiciTransport } from "#client/node";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { Program } from "#harness/program";
import { RawSocket } from "#harness/socket";
import { until } from "#harness/until";
import { frameLimits } from "#protocol/frames/format";

const page = "https://app.test";
let cluster: Cluster;
let node: Member;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 1, auth: true, nodeFlags: ["--cors-origin", page] });
  [node] = cluster.nodes;
});

const streamsOn = async (board: string) => (await node.value(board, "node.stats", {})).board.streams;

describe.each(["router", "node"])("a socket to a %s", (kind) => {
  const server = () => (kind === "router" ? cluster.router : node);
  const sockets = () => server().metric(`lakefront_${kind}_sockets`);
  const named = (board: string) => `${kind}_${board}`;

  test("carries a client's calls and watches for many boards, and a given transport carries them by HTTP", async () => {
    const { url, token } = server();
    await connect({ url, token, runtime: { transport: undiciTransport() } })
      .board("any")
      .get([]);
    expect(await sockets()).toBe(0);

    const boards = Array.from({ length: 20 }, (_, n) => connect({ url, token }).board(named(`many${n}`)));
    const feeds = boards.map((board) => board.watch({ after: 0 }));
    const next = feeds.map((feed) => feed.next());
    const written = await Promise.all(boards.map((board, n) => board.insert([{ id: `żółć ${n}` }])));
    expect(new Set(written.map(({ outcome }) => outcome))).toEqual(new Set(["accepted"]));
    expect((await Promise.all(next)).map(({ value }) => value.payload.rows[0].id)).toEqual(
      boards.map((_, n) => `żółć ${n}`),
    );
    expect(await sockets()).toBe(1);
    await Promise.all(feeds.map((feed) => feed.return(undefined)));
    await until("the node has let the watch go", async () => (await streamsOn(named("many0"))) === 0);
  });

  test("gives each request the reply and the label that it gets over HTTP", async () => {
    const socket = await RawSocket.open(server());
    const write = { rows: [{ id: "a" }], idempotencyKey: "a" };
    const statuses = [];
    for (const [board, procedure, input] of [
      [named("same"), "mutate.insert", write],
      [named("same"), "mutate.insert", { ...write, idempotencyKey: "duplicate" }],
      [named("same"), "rows.get", { ids: ["a"] }],
      [named("same"), "rows.get", "{"],
      [named("same"), "query.execute", { sql: "SELECT 1 AS n" }],
      ["no-board", "rows.get", { ids: [] }],
    ] as const) {
      const { line, outcome, body } = await socket.rpc(board, procedure, input);
      expect(await server().rpc(board, procedure, input)).toMatchObject({
        status: Number(line),
        outcome,
        body,
      });
      statuses.push(line);
    }
    expect(statuses).toEqual(["200", "200", "200", "400", "200", "400"]);
    for (const path of ["/v1/command", "/metrics", "/warm"])
      expect((await socket.reply(socket.request("any", path))).line).toBe("http");
    socket.close();
  });

  test("judges each request by the token that was sent last", async () => {
    const socket = await RawSocket.open({ url: server().url });
    const read = () => socket.request("theirs", "/rpc/rows.get", { ids: [] });
    const ids = [read()];
    for (const claims of [{ boards: ["theirs"] }, { boards: ["other"] }, { exp: 1 }, {}]) {
      socket.token(await cluster.token(claims));
      ids.push(read());
    }
    socket.say(0, ["token"]);
    ids.push(read());
    const replies = await Promise.all(ids.map((id) => socket.reply(id)));
    expect(replies.map(({ line }) => line)).toEqual(["401", "200", "403", "401", "200", "401"]);
    socket.close();
  });

  test("ends a watch with its token, and the client goes on with a new one", async () => {
    let tokens = 0;
    const token = () => cluster.token(tokens++ === 0 ? { exp: Math.ceil(Date.now() / 1000) + 1 } : {});
    const board = connect({ url: server().url, token }).board(named("renewed"));
    const feed = board.watch({ after: 0 });
    const next = feed.next();
    await until("the token is renewed", () => tokens === 2);
    await board.insert([{ id: "a" }]);
    expect((await next).value).toMatchObject({ seq: 1 });
    await feed.return(undefined);
  });

  test("sends a stream only as far as its credit, holds up no call meanwhile, and frees it when cancelled", async () => {
    const board = named("credit");
    for (let n = 0; n < 20; n++)
      await node.value(board, "mutate.insert", { rows: [{ id: `${n}`, text: "x".repeat(50_000) }] });
    const socket = await RawSocket.open(server());
    const id = socket.request(board, "/watch?after=0");
    const { windowBytes, chunkBytesMax } = frameLimits;
    await until("the window is used up", () => socket.text(id).length >= windowBytes * 0.9);
    expect((await socket.rpc(board, "rows.get", { ids: [] })).body.value.watermark).toBe(20);
    expect(socket.text(id).length).toBeLessThanOrEqual(windowBytes + chunkBytesMax);
    await until("every change has come", () => {
      socket.say(id, [`credit ${windowBytes}`]);
      return socket.text(id).includes("id: 20\n");
    });
    expect(await streamsOn(board)).toBe(1);
    socket.say(id, ["cancel"]);
    await until("the node has let it go", async () => (await streamsOn(board)) === 0);
    socket.close();
  });

  test("brings large replies whole, and leaves large requests and exports to HTTP", async () => {
    const board = connect({ url: server().url, token: server().token }).board(named("large"));
    const rows = Array.from({ length: 10 }, (_, n) => ({ id: `${n}`, text: "語".repeat(40_000) }));
    expect(await board.insert(rows)).toMatchObject({ outcome: "accepted" });
    for (const count of [1, 10])
      expect((await board.get(rows.slice(0, count).map(({ id }) => id))).rows).toMatchObject(
        rows.slice(0, count),
      );
    const kinds = [];
    for await (const { kind } of board.export()) kinds.push(kind);
    expect(kinds).toHaveLength(13);
  });

  test("is open to a page only if CORS allows its origin, or it is the server's own", async () => {
    for (const origin of [page, server().url]) (await RawSocket.open(server(), origin)).close();
    for (const origin of ["https://other.test", `${page}.other.test`, "null"])
      await expect(RawSocket.open(server(), origin)).rejects.toThrow("403");
    await expect(RawSocket.open(server(), undefined, "lakefront.0")).rejects.toThrow("400");
  });

  test.each<[string, (socket: RawSocket) => unknown]>([
    ["text", ({ webSocket }) => webSocket.send("hello")],
    ["an empty message", ({ webSocket }) => webSocket.send(Buffer.alloc(0))],
    ["part of a frame", ({ webSocket }) => webSocket.send(Buffer.from("000000010000000900000000", "hex"))],
    ["a long message", ({ webSocket }) => webSocket.send(Buffer.alloc(frameLimits.messageBytesMax + 1))],
    ["a long token", (socket) => socket.token("x".repeat(frameLimits.socketHeadBytesMax))],
    ["credit that is no number", (socket) => socket.say(1, ["credit much"])],
    ["an id in use", (socket) => socket.say(socket.request("any", "/watch"), ["/watch"])],
  ])("is closed by %s", async (_what, send) => {
    const socket = await RawSocket.open(server());
    send(socket);
    await until("it is closed", () => socket.closed);
  });

  test("is not needed by a request that only offers another upgrade, as curl and Java do", async () => {
    const headers = {
      connection: "Upgrade",
      upgrade: "h2c",
      authorization: `Bearer ${server().token}`,
      "x-lakefront-board": "any",
    };
    const sent = request(`${server().url}/rpc/rows.get`, { method: "POST", headers, agent: false });
    const [reply] = await once(sent.end('{"ids":[]}'), "response");
    expect(reply.resume().statusCode).toBe(200);
  });
});

test("a router refuses a header that HTTP could not carry, and the socket goes on", async () => {
  const socket = await RawSocket.open(cluster.router);
  for (const header of [
    ["x-lakefront-a", "a\rb"],
    ["X-Lakefront-Board", "other"],
  ]) {
    expect(await socket.rpc("any", "rows.get", { ids: [] }, header)).toMatchObject({
      line: "400",
      outcome: "refused",
    });
  }
  expect((await socket.rpc("any", "rows.get", { ids: [] })).line).toBe("200");
  socket.close();
});

test("an idle socket does not keep a program running, and a watch does", async () => {
  const library = pathToFileURL(join(process.env.LAKEFRONT_TEST_DIST as string, "client-node.js"));
  const source = `
    const { connect } = await import("${library}");
    const board = connect(${JSON.stringify({ url: cluster.url, token: cluster.router.token })}).board("exits");
    for await (const { seq } of board.watch({ after: 0 })) { console.log(seq); break; }
    await board.get([]);
    const idleSince = performance.now();
    process.on("exit", () => console.log(performance.now() - idleSince < 20_000 ? "left" : "lingered"));`;
  const program = new Program(process.execPath, ["--input-type=module", "-e", source]);
  await until("it is watching", async () => (await streamsOn("exits")) === 1);
  await node.value("exits", "mutate.insert", { rows: [{ id: "a" }] });
  expect(await program.exited).toBe(0);
  expect(program.stdout).toBe("1\nleft\n");
});
