import { beforeAll, expect, test } from "vitest";
import { backUp } from "#archive/backup";
import { restore } from "#archive/restore";
import { restoreBoard } from "#archive/restore-board";
import { verifyLog } from "#archive/verify";
import { connect } from "#client/node";
import { Cluster, startCluster } from "#harness/cluster";
import { placesHolding } from "#harness/stored-text";
import { until } from "#harness/until";
import { encodeCheckpoint } from "#journal/journal";
import { pointerOf } from "#storage/checkpoint";
import { epochOf } from "#storage/log-objects";
import { newFile, newFolder, newObjects, settingsFor } from "../storage/sample.ts";
import { all, boardLog, churn, Stage, seqOf } from "./stage.ts";

let stage: Stage;
beforeAll(async () => {
  stage = await Stage.start({ auth: true });
  return stage.stop;
});

const unavailable = { _tag: "HistoryUnavailable" };

test("every kind of read answers for a past seq or time, long after its entries have left the journal", async () => {
  const board = stage.board("reads");
  const first = await seqOf(
    board.insert([
      { id: "a", n: 1 },
      { id: "b", n: 2 },
    ]),
  );
  const [{ payload }] = (await board.changes(0)).changes;
  await until("the clock has moved on", () => Date.now() > Date.parse(payload.at) + 200);
  await seqOf(board.update([{ id: "a", n: 10, extra: true }]));
  await seqOf(board.delete(["b"]));
  await churn(board, 80);
  await stage.rest("reads");
  expect((await stage.rootOf("reads")).archive.parts).not.toEqual([]);

  const rows = [
    { id: "a", n: 1, _seq: first },
    { id: "b", n: 2, _seq: first },
  ];
  for (const at of [first, payload.at]) {
    expect(await board.get(["a", "b"], { at })).toEqual({ rows, watermark: first });
    expect((await board.find({ where: { n: { lt: 5 } }, at })).rows).toEqual(rows);
    expect((await board.query("SELECT sum(n)::INT AS n FROM items", { at })).rows).toEqual([{ n: 3 }]);
    expect((await board.query("SELECT sum(n)::INT AS n FROM items")).rows).toEqual([{ n: 10 }]);
    expect((await board.schema({ at })).entities).toMatchObject([{ name: "items", rowCount: 2 }]);
    const lines = await all(board.export({ at }));
    expect(lines.flatMap((line) => (line.kind === "row" ? line.row : []))).toEqual(rows);
  }
  expect(await board.get(["a"], { at: "2001-01-01T00:00:00+01:00" })).toEqual({ rows: [], watermark: 0 });
  await expect(board.get(["a"], { at: 1_000_000 })).rejects.toMatchObject({ _tag: "InvalidWatermark" });
  await expect(board.get(["a"], { at: "yesterday" })).rejects.toMatchObject({
    _tag: "InvalidInput",
    message: expect.stringContaining("ISO 8601"),
  });

  const feed = await stage.cluster.router.changes("reads");
  expect(feed.map(({ seq }) => seq)).toEqual(Array.from({ length: 83 }, (_, n) => n + 1));
  for await (const event of board.watch({ after: first })) {
    expect(event).toMatchObject({ kind: "update", seq: first + 1 });
    break;
  }
  const { checkpoint } = await stage.store.journal.read(boardLog("reads"), 0, 0);
  expect(encodeCheckpoint(checkpoint).length).toBeLessThan(300);
  expect(await verifyLog(stage.store, boardLog("reads"))).toHaveProperty("tally");
});

test("a seq inside an append that holds several writes has the rows and the counts of that moment", async () => {
  const mutations = ["a", "b", "c"].map((id) => ({
    procedure: "mutate.insert",
    input: { rows: [{ id }], idempotencyKey: id },
  }));
  await stage.cluster.router.value("grouped", "mutate.many", { mutations });
  const { rows, count } = await stage.board("grouped").find({ at: 2, count: true });
  expect([rows.map(({ id }) => id), count]).toEqual([["a", "b"], 2]);
  expect((await stage.board("grouped").schema({ at: 2 })).entities[0].rowCount).toBe(2);
});

test("a row's history has who wrote what, across deletes, a rename and a restore, in pages", async () => {
  const token = await stage.cluster.token({ sub: "ann" });
  const board = connect({ url: stage.cluster.url, token }).board("versions");
  const made = await seqOf(board.insert([{ id: "a", n: 1 }], { meta: { why: "new" } }));
  await churn(board, 10);
  const changed = await seqOf(stage.board("versions").update([{ id: "a", n: 2 }]));
  const deleted = await seqOf(board.delete(["a"]));
  await churn(board, 40);
  const again = await seqOf(board.insert([{ id: "a", n: 3 }]));
  const restored = await seqOf(board.restore({ at: changed }));
  await seqOf(board.changeSchema([{ kind: "renameEntity", entity: "items", to: "things" }]));
  const last = await seqOf(board.entity("things").delete(["a"]));

  const expected = [
    { seq: last, row: null },
    { seq: restored, actor: "ann", row: { n: 2, _seq: changed } },
    { seq: again, row: { n: 3 } },
    { seq: deleted, row: null },
    { seq: changed, actor: "test", row: { n: 2 } },
    {
      seq: made,
      actor: "ann",
      meta: { why: "new" },
      at: expect.stringMatching(/Z$/),
      row: { id: "a", n: 1 },
    },
  ];
  expect(await all(board.entity("things").history("a"))).toMatchObject(expected);
  await stage.rest("versions");
  expect(await all(board.entity("things").history("a", { limit: 1 }))).toMatchObject(expected);
  expect(await all(board.history("never"))).toEqual([]);
  const forged = await stage.cluster.router.rpc("versions", "rows.history", { id: "a", cursor: "x" });
  expect(forged.body.error._tag).toBe("InvalidQuery");
});

test("a row's history reads no more objects on a board with eight times the writes", async () => {
  const [node] = stage.cluster.nodes;
  const reads: number[] = [];
  for (const [name, writes] of [
    ["short", 30],
    ["long", 240],
  ] as const) {
    const board = stage.board(name);
    await seqOf(board.insert([{ id: "a" }]));
    await seqOf(board.delete(["a"]));
    await churn(board, writes);
    await stage.rest(name);
    await stage.board(name, node).get([]);
    const before = await node.metric("lakefront_node_object_reads_total");
    expect(await all(stage.board(name, node).history("a"))).toHaveLength(2);
    reads.push((await node.metric("lakefront_node_object_reads_total")) - before);
  }
  expect(Math.max(...reads)).toBeLessThanOrEqual(6);
});

test("a board's own retention expires its past, with no write to set that off", async () => {
  const board = stage.board("brief");
  const old = await seqOf(board.insert([{ id: "a", text: "old value" }]));
  await churn(board, 60);
  await seqOf(board.delete(["a"]));
  await churn(board, 60);
  await stage.rest("brief");
  expect(await placesHolding(stage.store, boardLog("brief"), "old value")).toContain("history");
  const head = await seqOf(board.retainHistory(1500));
  expect((await board.stats()).board.historyMs).toBe(1500);

  await until("all has expired", async () => (await stage.rootOf("brief")).history.length === 0);
  await stage.rest("brief");
  expect((await stage.rootOf("brief")).archive).toMatchObject({ parts: [], points: [], events: [] });
  expect(await placesHolding(stage.store, boardLog("brief"), "old value")).not.toContain("history");
  await expect(board.get(["a"], { at: old })).rejects.toMatchObject(unavailable);
  expect(await board.changes(old)).toMatchObject({ resync: { from: head } });
  expect(await board.restore({ at: old })).toMatchObject({ outcome: "rejected", error: unavailable });

  await seqOf(board.retainHistory(null));
  const later = await seqOf(board.insert([{ id: "b" }]));
  await churn(board);
  expect((await board.get(["b"], { at: later })).rows).toHaveLength(1);
});

test("a page that is lost makes a read of the past a refusal, and never an empty board", async () => {
  const board = stage.board("damaged");
  await churn(board, 12);
  await stage.rest("damaged");
  const pages = (await stage.store.objects.list(boardLog("damaged"))).filter((name) =>
    name.endsWith(".history"),
  );
  await stage.store.objects.delete(boardLog("damaged"), pages);
  expect(
    await stage.cluster.nodes[0].rpc("damaged", "rows.get", { ids: ["0"], entity: "noise", at: 1 }),
  ).toMatchObject({
    outcome: "refused",
    body: { error: { message: expect.stringContaining("missing or damaged") } },
  });
  expect(await board.restore({ at: 1 })).toMatchObject({ outcome: "rejected", error: unavailable });
  await stage.board("damaged").drop();
});

test("a backup takes the past along", async () => {
  const [file, journal] = [newFile(), newFolder()];
  await backUp(stage.store, file);
  await restore(file, { ...settingsFor(journal), objects: newObjects() });
  const node = await new Cluster({ journal }).addNode("n1");
  expect((await node.value("reads", "rows.get", { ids: ["a", "b"], at: 1 })).rows).toHaveLength(2);
  // It may have been issued after the backup, and lost.
  expect((await node.rpc("reads", "rows.get", { ids: [], at: 5000 })).body.error).toMatchObject(unavailable);
});

test("a board that is brought back from a backup just after a restore keeps its later past", async () => {
  const source = await Stage.start({ nodes: 1, nodeFlags: ["--checkpoint-bytes-min", "20000"] });
  const file = newFile();
  const rows = Array.from({ length: 200 }, (_, n) => ({ id: `${n}`, text: "x".repeat(100) }));
  try {
    const board = source.board("undone");
    await churn(board, 200);
    await seqOf(board.restore({ at: await seqOf(board.insert(rows)) }));
    await backUp(source.store, file);
  } finally {
    await source.stop();
  }
  const { position } = await restoreBoard(file, stage.store, { board: "undone", as: "back" });
  const { checkpoint } = await stage.store.journal.read(boardLog("back"), 0, 0);
  const epochs = (await stage.store.objects.list(boardLog("back"))).map(epochOf);
  expect(Math.max(...epochs)).toBeLessThan(pointerOf(checkpoint).epoch);

  const board = stage.board("back");
  await seqOf(board.deleteWhere({}));
  await churn(board);
  await stage.rest("back");
  expect((await board.find({ at: position })).rows).toHaveLength(rows.length);
});

test("with objects in the journal's own store there is no past, but the present can be forked", async () => {
  const cluster = await startCluster({ nodes: 1 });
  const [board, fork] = ["plain", "fork"].map((name) => connect({ url: cluster.url }).board(name));
  await seqOf(board.insert([{ id: "a" }]));
  const head = await seqOf(board.insert([{ id: "b" }]));
  expect((await board.get(["b"], { at: head })).rows).toHaveLength(1);
  await expect(board.get(["a"], { at: 1 })).rejects.toMatchObject({
    message: expect.stringContaining("keeps no past"),
  });
  await expect(all(board.history("a"))).rejects.toMatchObject(unavailable);
  await seqOf(fork.restore({ from: "plain" }));
  expect((await fork.find()).rows).toEqual((await board.find()).rows);
});
