import { once } from "node:events";
import { createServer, request } from "node:http";
import { type AddressInfo, connect as dial, type Socket } from "node:net";
import { beforeAll, expect, onTestFinished } from "vitest";
import { connect } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { startLoad } from "#harness/load";
import { RawSocket } from "#harness/socket";
import { testWith } from "#harness/tools";
import { startToxiproxy } from "#harness/toxiproxy";
import { until } from "#harness/until";

const test = await testWith("toxiproxy-server");
let cluster: Cluster;
let toxiproxy: Awaited<ReturnType<typeof startToxiproxy>>;
beforeAll(async () => {
  [cluster, toxiproxy] = await Promise.all([startCluster({ nodes: 2 }), startToxiproxy()]);
});

const homeOf = async (board: string) =>
  cluster.node((await cluster.router.rpc(board, "rows.get", { ids: [] })).servedBy);

/** A reverse proxy that serves the router below `/base`, and does with a handshake what `upgrades` says. */
async function startProxy(upgrades: "pass" | "refuse" | "ignore") {
  const { port } = cluster.router;
  const proxy = { url: "", upgrades, paths: [] as string[], tunnels: [] as Socket[] };
  const server = createServer((asked, response) => {
    const { method, headers } = asked;
    const path = (asked.url as string).slice("/base".length);
    proxy.paths.push(path);
    const passed = request({ host: "127.0.0.1", port, method, path, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode as number, reply.headers)),
    );
    asked.pipe(passed.on("error", () => response.destroy()));
    response.on("close", () => passed.destroy());
  });
  server.on("upgrade", ({ url, headers }, socket: Socket) => {
    proxy.tunnels.push(socket.on("error", () => {}));
    if (proxy.upgrades === "refuse") socket.end("HTTP/1.1 404 Not Found\r\n\r\n");
    if (proxy.upgrades !== "pass") return;
    const far = dial(port, "127.0.0.1").on("error", () => socket.destroy());
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    far.write(`GET ${url?.slice("/base".length)} HTTP/1.1\r\n${lines.join("")}\r\n`);
    socket
      .on("close", () => far.destroy())
      .pipe(far)
      .pipe(socket);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    for (const socket of proxy.tunnels) socket.destroy();
    server.close().closeAllConnections();
  });
  proxy.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/base`;
  return proxy;
}

test("a write on a socket that is lost is uncertain, and is applied once when sent again", async () => {
  const link = await toxiproxy.proxy(cluster.url);
  const board = connect({ url: link.url, retry: { retryForMs: 0 } }).board("lost");
  await board.get([]);
  const heal = await link.dropReplies();
  const writing = board.insert([{ id: "a" }]);
  await until("the write is applied", async () => (await cluster.router.changes("lost")).length === 1);
  await heal();
  const lost = await writing;
  expect(lost).toMatchObject({ outcome: "uncertain", error: { message: expect.stringContaining("socket") } });
  expect(await board.send(lost.write)).toEqual({ outcome: "accepted", value: { seq: 1, affected: 1 } });
});

test("a write to a server that cannot be reached is still rejected, since it never left", async () => {
  const link = await toxiproxy.proxy(cluster.url);
  const board = connect({ url: link.url, retry: { retryForMs: 0 } }).board("unreached");
  await link.cut();
  expect(await board.insert([{ id: "a" }])).toMatchObject({ outcome: "rejected" });
});

test("a socket that has died in silence costs one attempt, and is replaced", async () => {
  const proxy = await startProxy("pass");
  const board = connect({ url: proxy.url, retry: { attemptMsMax: 2000 } }).board("silent");
  await until("a socket is open", async () => (await board.get([])) && proxy.tunnels.length > 0);
  proxy.tunnels[0].unpipe().pause();
  expect(await board.insert([{ id: "a" }])).toMatchObject({ outcome: "accepted", value: { seq: 1 } });
  await until("there is a new socket", async () => (await board.get([])) && proxy.tunnels.length > 1);
});

test.each(["refuse", "ignore"] as const)(
  "behind a proxy that would %s a socket, all goes by HTTP, and a watch moves to one once it can",
  async (upgrades) => {
    const proxy = await startProxy(upgrades);
    const board = connect({ url: proxy.url }).board(upgrades);
    const feed = board.watch({ after: 0 });
    await board.insert([{ id: "a" }]);
    expect((await feed.next()).value).toMatchObject({ seq: 1 });
    expect(proxy.paths).toEqual(expect.arrayContaining(["/rpc/mutate.insert", "/watch?after=0"]));

    const next = feed.next();
    proxy.upgrades = "pass";
    await until("a call goes by socket", async () => {
      proxy.paths.length = 0;
      return (await board.get([])) && proxy.paths.length === 0;
    });
    await board.insert([{ id: "b" }]);
    expect((await next).value).toMatchObject({ seq: 2 });
    expect(proxy.paths).toEqual([]);
    await feed.return(undefined);
  },
);

test("while a board's node is frozen, a call is hedged and a watch moves, and the socket stays", async () => {
  const home = await homeOf("frozen");
  const socket = await RawSocket.open(cluster.router);
  const watch = socket.request("frozen", "/watch?after=0");
  await until("the watch has begun", () => socket.text(watch) === "id: 0\n\n");
  home.freeze();
  onTestFinished(() => home.thaw());
  const reply = await socket.rpc("frozen", "mutate.insert", { rows: [{ id: "a" }], idempotencyKey: "a" });
  expect(reply).toMatchObject({ outcome: "settled", body: { value: { seq: 1 } } });
  expect(reply.headers["x-lakefront-served-by"]).not.toBe(home.id);
  await until("the watch has the change", () => socket.text(watch).includes("id: 1\n"));
  socket.close();
});

test("a router that drains answers what it has, and leaves no write on a socket uncertain", async () => {
  const router = await cluster.addRouter();
  const socket = await RawSocket.open(router);
  const watch = socket.request("drained", "/watch");
  await until("the watch has begun", () => socket.of(watch).length > 0);
  const board = connect({ url: router.url, retry: { retryForMs: 0 }, join: false }).board("drained");
  const outcomes: string[] = [];
  const load = startLoad(8, async (n) => outcomes.push((await board.insert([{ id: `${n}` }])).outcome));
  await load.advance(100);
  expect(await router.stop()).toBe(0);
  await load.stop();
  expect(new Set(outcomes)).toEqual(new Set(["accepted", "rejected"]));
  const accepted = outcomes.filter((outcome) => outcome === "accepted");
  expect(await cluster.router.changes("drained")).toHaveLength(accepted.length);
  expect([socket.of(0)[0].head, socket.of(watch).at(-1)?.head]).toEqual([["drain"], ["end"]]);
});

test("ten thousand watches of one board share one socket and one trunk, and all hear of a write", async () => {
  const streams = () => cluster.router.metric("lakefront_router_admitted", { resource: "stream" });
  const byTrunk = async () =>
    (
      await Promise.all(cluster.nodes.map((node) => node.metric("lakefront_node_trunk_requests_total")))
    ).reduce((sum, count) => sum + count);
  const before = await byTrunk();
  const socket = await RawSocket.open(cluster.router);
  const ids = Array.from({ length: 10_000 }, () => socket.request("crowd", "/watch?after=0"));
  await until("all have begun", () => ids.every((id) => socket.of(id).length > 0));
  await cluster.router.value("crowd", "mutate.insert", { rows: [{ id: "a" }] });
  await until("all have an event", () => ids.every((id) => socket.text(id).includes("event: ")));
  expect(ids.map((id) => socket.text(id)).find((text) => !text.includes("id: 1\n"))).toBeUndefined();
  expect((await byTrunk()) - before).toBeGreaterThanOrEqual(ids.length);
  socket.close();
  await until("the router has let them go", async () => (await streams()) === 0);
});

test("streams that open or move at once are not held to the bound on a board's waiting requests", async () => {
  const small = await startCluster({ nodes: 2, nodeFlags: ["--log-waiting-max", "4"] });
  onTestFinished(() => small.kill());
  const write = (id: string) =>
    small.router.rpc("rush", "mutate.insert", { rows: [{ id }], idempotencyKey: id });
  const home = small.node((await write("first")).servedBy);
  const socket = await RawSocket.open(small.router);
  const watches = Array.from({ length: 200 }, () => socket.request("rush", "/watch?after=0"));
  const queries = Array.from({ length: 200 }, () => socket.request("rush", "/live", {}));
  const allHear = async (ids: number[], id: string) => {
    const texts = () => ids.map((each) => socket.text(each));
    await until("all have heard", () => texts().every((text) => text.includes(id) || text.includes("_tag")));
    expect(texts().find((text) => !text.includes(id))).toBeUndefined();
  };
  await allHear([...watches, ...queries], "first");

  await home.kill();
  expect(await write("second")).toMatchObject({ outcome: "settled" });
  await allHear(watches, "second");
  socket.close();
});
