import { beforeAll, expect } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { openWatch } from "#harness/event-stream";
import { runLakefront } from "#harness/program";
import { type RedisServer, startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";

const test = await testWith("redis-server");

let redis: RedisServer;
let cluster: Cluster;
beforeAll(async () => {
  redis = await startRedis();
  cluster = await startCluster({
    journal: redis.url,
    nodes: 2,
    nodeFlags: [
      ..."--checkpoint-bytes-min 3000 --keys-max 20 --board-requests-max 16".split(" "),
      ...["--board-bytes-max", "8000000"],
    ],
  });
});

const sentAt = (time: number) => ({ headers: { "x-lakefront-sent-at": `${time}` } });
const insert = (id: string, fields = {}) => ({
  rows: [{ id, ...fields }],
  onConflict: "replace",
  idempotencyKey: id,
});
const checkpoints = async () => {
  const counts = cluster.nodes.map((node) =>
    node.metric("lakefront_node_checkpoints_total", { result: "written" }),
  );
  return (await Promise.all(counts)).reduce((a, b) => a + b);
};

const storedText = async () => JSON.stringify(await redis.contents("*doomed*"));

test("a dropped board's rows leave the journal and its checkpoints, and its watchers are told", async () => {
  const { router, nodes } = cluster;
  const before = await checkpoints();
  const accepted = await router.rpc(
    "doomed",
    "mutate.insert",
    insert("early", { text: "personal".repeat(1000) }),
  );
  await until("a checkpoint holds the row", async () => (await checkpoints()) > before);
  await router.value("doomed", "mutate.insert", insert("in the tail", { text: "personal" }));
  await router.rpc("doomed", "mutate.update", { rows: [{ id: "personal id" }], idempotencyKey: "rejected" });
  const streams = await Promise.all(
    [router, ...nodes].map(({ url }) => openWatch(`${url}/watch?board=doomed`)),
  );
  expect(await storedText()).toContain("personal");

  const beforeDrop = Date.now() - 1;
  const dropped = await router.value("doomed", "board.drop", { idempotencyKey: "drop" });
  expect(await storedText()).not.toContain("personal");
  for (const stream of streams) {
    await until("the stream ends", () => stream.ended);
    expect(stream.events).toMatchObject([{ event: "error", data: { _tag: "BoardDeleted" } }]);
  }
  for (const [procedure, input] of [
    ["rows.get", { ids: ["early"] }],
    ["query.execute", { sql: "SELECT 1" }],
    ["changes.read", { after: 0 }],
    ["mutate.insert", { rows: [{ id: "unkeyed" }] }],
    ["mutate.insert", insert("while dropped")],
  ] as const) {
    for (const node of nodes)
      expect((await node.rpc("doomed", procedure, input)).body.error._tag).toBe("BoardDeleted");
  }

  const reopened = await router.value("doomed", "board.reopen", { idempotencyKey: "reopen" });
  expect(reopened.seq).toBeGreaterThan(dropped.seq);
  const late = (input: object, options = {}) => router.rpc("doomed", "mutate.insert", input, options);
  expect((await late(insert("early", { text: "personal".repeat(1000) }))).body).toEqual(accepted.body);
  expect((await late(insert("while dropped"))).body.error._tag).toBe("BoardDeleted");
  expect((await late(insert("never seen"), sentAt(beforeDrop))).body.error._tag).toBe("BoardDeleted");
  expect(await router.value("doomed", "board.drop", { idempotencyKey: "drop" })).toEqual(dropped);
  expect((await router.value("doomed", "schema.read", {})).entities).toEqual([]);
  expect(await router.value("doomed", "changes.read", { after: 1 })).toHaveProperty("resync");
  expect((await late(insert("new life"))).body.status).toBe("ok");
});

test("a drop that was long on its way also shuts out the writes sent meanwhile", async () => {
  const { router } = cluster;
  const now = Date.now();
  await router.value("slow_drop", "board.drop", { idempotencyKey: "drop" }, sentAt(now - 60_000));
  await router.value("slow_drop", "board.reopen", { idempotencyKey: "reopen" });
  const late = await router.rpc("slow_drop", "mutate.insert", insert("old tenant"), sentAt(now - 30_000));
  expect(late.body).toMatchObject({ error: { _tag: "BoardDeleted" } });
  await router.value("slow_drop", "mutate.insert", insert("new tenant"));
});

test("a copy that arrives after its key has expired is never applied, and never called rejected", async () => {
  const { router, nodes } = cluster;
  const start = Date.now() - 60_000;
  const send = (input: object, time: number) =>
    nodes[0].rpc("expiring", "mutate.insert", input, sentAt(time));
  await send(insert("accepted"), start);
  // Each of these is answered from the key, but was first sent later than the key was.
  expect((await send(insert("accepted"), start + 1000)).body.status).toBe("ok");
  const reuse = insert("accepted", { other: true });
  expect((await send(reuse, start + 2000)).body.error._tag).toBe("IdempotencyKeyReused");
  for (let n = 0; n < 20; n++) await router.value("expiring", "mutate.insert", insert(`${n}`));
  await nodes[0].restart();

  const reclaimed = { status: 200, outcome: "uncertain", body: { error: { _tag: "HistoryReclaimed" } } };
  expect(await send(insert("accepted"), start)).toMatchObject(reclaimed);
  expect(await send(insert("accepted"), start + 1000)).toMatchObject(reclaimed);
  expect(await send(reuse, start + 2000)).toMatchObject(reclaimed);
  expect(await router.rpc("expiring", "mutate.insert", insert("accepted"), sentAt(start))).toMatchObject(
    reclaimed,
  );
  expect(
    await router.rpc("expiring", "mutate.resolve", { idempotencyKey: "accepted", sentAt: start }),
  ).toMatchObject(reclaimed);
  expect(await router.changes("expiring")).toHaveLength(21);
  expect((await router.value("expiring", "node.stats", {})).board.keys).toBe(20);
});

test("a key that was closed with too early a time still keeps its write out once it has expired", async () => {
  const { router } = cluster;
  const sent = Date.now() - 1000;
  const closed = await router.value("guessed", "mutate.resolve", {
    idempotencyKey: "a",
    sentAt: sent - 1000,
  });
  expect(closed).toMatchObject({ outcome: "rejected" });
  for (let n = 0; n < 20; n++) await router.value("guessed", "mutate.insert", insert(`${n}`));
  const late = await router.rpc("guessed", "mutate.insert", insert("a"), sentAt(sent));
  expect(late.body).toMatchObject({ error: { _tag: "HistoryReclaimed" } });
});

test("a damaged or missing checkpoint stops its board with a clear error, and no other", async () => {
  const [node] = cluster.nodes;
  for (const board of ["damaged", "missing", "healthy"]) {
    const before = await checkpoints();
    await node.value(board, "mutate.insert", insert("a", { text: "x".repeat(8000) }));
    await until("it has a checkpoint", async () => (await checkpoints()) > before);
  }
  const rootKey = async (board: string) =>
    ((await redis.command("KEYS", `*:objects:board:${board}:*.root`)) as string[])[0];
  await redis.command("SETRANGE", await rootKey("damaged"), "10", "other");
  await redis.command("DEL", await rootKey("missing"));
  await node.restart();

  for (const board of ["damaged", "missing"]) {
    for (const [procedure, input] of [
      ["rows.get", { ids: ["a"] }],
      ["mutate.insert", insert("b")],
    ] as const) {
      expect(await node.rpc(board, procedure, input)).toMatchObject({
        outcome: "refused",
        body: {
          error: { _tag: "NodeUnavailable", message: expect.stringContaining("missing or damaged") },
        },
      });
    }
  }
  expect((await node.value("healthy", "rows.get", { ids: ["a"] })).rows).toHaveLength(1);
  expect(await node.metric("lakefront_node_condition", { cause: "objects_damaged" })).toBe(1);
  expect(node.program.stdout).toMatch(/board damaged: the object \S+ does not match its checksum/);
});

test("an export is the whole board at one watermark, whatever is written meanwhile", async () => {
  const { router } = cluster;
  const rows = Array.from({ length: 5000 }, (_, n) => ({ id: `${n}`, text: "x".repeat(600) }));
  for (const entity of ["first", "second"]) await router.value("exported", "mutate.insert", { entity, rows });
  const response = await fetch(`${cluster.url}/export`, { headers: { "x-lakefront-board": "exported" } });
  await router.value("exported", "mutate.delete", { entity: "second", ids: rows.map(({ id }) => id) });

  const lines = (await response.text())
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const columns = [{ name: "text", type: "text" }];
  expect(lines.filter(({ kind }) => kind !== "row")).toEqual([
    { kind: "begin", version: 1, board: "exported", watermark: 2 },
    { kind: "entity", entity: "first", columns, rowCount: 5000 },
    { kind: "entity", entity: "second", columns, rowCount: 5000 },
    { kind: "end", rowCount: 10_000 },
  ]);
  expect(lines).toHaveLength(10_004);
  expect(lines.at(-2).row).toEqual({ ...rows[999], _seq: 2 });
});

test("a full board takes only writes that do not grow it, until rows are deleted", async () => {
  const write = async (procedure: string, input: object) =>
    (await cluster.router.rpc("full", procedure, input)).body;
  for (const id of ["a", "b", "c"])
    await cluster.router.value("full", "mutate.insert", insert(id, { text: "x".repeat(3_000_000), n: 1 }));

  const full = { error: { _tag: "LimitExceeded", details: { limit: "boardBytesMax" } } };
  expect(await write("mutate.insert", insert("d"))).toMatchObject(full);
  expect(await write("mutate.update", { rows: [{ id: "a", more: 1 }] })).toMatchObject(full);
  expect(await write("mutate.update", { rows: [{ id: "a", n: 2 }] })).toMatchObject({ status: "ok" });
  await cluster.router.value("roomy", "mutate.insert", insert("d"));
  expect(await write("mutate.delete", { ids: ["a"] })).toMatchObject({ status: "ok" });
  expect(await write("mutate.insert", insert("d"))).toMatchObject(full);
  expect(await write("mutate.insert", insert("e"))).toMatchObject({ status: "ok" });
});

test("an operator can list boards, from the journal or page by page", async () => {
  for (const board of ["list_b", "list_a", "list_c"])
    await cluster.router.value(board, "mutate.insert", insert("a"));
  await cluster.router.value("list_only_read", "schema.read", {});
  const page = async (search: string) =>
    JSON.parse(await (await fetch(`${cluster.url}/boards?prefix=list_&${search}`)).text()).value;
  const listed = (...names: string[]) => names.map((name) => ({ board: `list_${name}`, watermark: 1 }));
  expect(await page("limit=2")).toEqual({ boards: listed("a", "b"), next: "list_b" });
  expect(await page("after=list_b")).toEqual({ boards: listed("c") });
  expect((await runLakefront(["boards", "--journal", redis.url])).stdout).toMatch(/list_a.*list_b.*list_c/s);
});
