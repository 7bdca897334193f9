import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { transform } from "esbuild";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { Mirror } from "#harness/mirror";
import { succeed } from "#harness/succeed";
import { examplesOf } from "../../../test/manual/pages.ts";

// As built, since the node finds its SQL engine beside itself.
const dist = process.env.LAKEFRONT_TEST_DIST;
const { createTestCluster } = await import(join(dist, "testing.js"));
const { defineEffect, defineKind, defineWorkflow, rowsOf, startBridge, startWorker } = await import(
  join(dist, "worker.js")
);

const day = 86_400_000;
const startsAt = Date.parse("2040-01-01T00:00:00Z");
const cluster = await createTestCluster({ now: startsAt });
afterAll(() => cluster.close());
const accepted = { outcome: "accepted" };

async function workerOn(name, options) {
  const realm = await cluster.realm(name);
  const problems = [];
  const worker = await startWorker(realm, {
    ...options,
    onProblem: (problem) => problems.push(problem.message),
  });
  onTestFinished(async () => {
    await worker.stop();
    expect(problems).toEqual([]);
  });
  return realm;
}

/** Notes the day of each tick, by way of a message and an effect, and only then sets the next. */
const today = defineEffect({
  name: "today",
  run: async () => new Promise((end) => setTimeout(() => end(cluster.now()), 30)),
});
const daily = defineKind({
  name: "daily",
  effects: [today],
  initial: () => ({ times: [] }),
  onMessage(turn, message) {
    if (message === "tick") turn.send("daily", turn.key, "note");
    else turn.effect(today, null);
  },
  onEffect(turn, { value }) {
    turn.state.times.push(value);
    turn.setTimer("tick", { afterMs: day }, "tick");
  },
});
const daysOf = async (process) => {
  const { times } = await process.state();
  return times.map((time) => Math.round((time - times[0]) / day));
};

test("a board takes writes, SQL and an export, at the cluster's time and on no port", async () => {
  const board = cluster.client.board("shop");
  const rows = Array.from({ length: 2000 }, (_, n) => ({ id: `${n}`, n, pad: "x".repeat(500) }));
  expect(await board.insert(rows)).toMatchObject(accepted);
  expect((await board.query("SELECT sum(n) AS n FROM items")).rows).toEqual([{ n: 1_999_000 }]);
  let lines = 0;
  for await (const _ of board.export()) lines++;
  expect(lines).toBe(2003);
  expect(await cluster.client.time()).toBeGreaterThanOrEqual(startsAt);
  expect(process.getActiveResourcesInfo().filter((kind) => /TCP/.test(kind))).toEqual([]);
});

test("advance stops at each timer, and the workers finish all that follows from it", async () => {
  const process = (await workerOn("stepping", { kinds: [daily] })).process(daily, "a");
  await process.send("tick");
  await cluster.advance(day - 60_000);
  expect(await daysOf(process)).toEqual([0]);
  await cluster.advance(60_000);
  expect(await daysOf(process)).toEqual([0, 1]);
  await cluster.advance(5 * day);
  expect(await daysOf(process)).toEqual([0, 1, 2, 3, 4, 5, 6]);
});

test("jump fires what is overdue once, at the new time", async () => {
  const process = (await workerOn("jumping", { kinds: [daily] })).process(daily, "a");
  await process.send("tick");
  await cluster.jump(30 * day);
  expect(await daysOf(process)).toEqual([0, 30]);
});

test("one advance takes a workflow through a sleep, a step's retry and a wait that times out", async () => {
  let tries = 0;
  const patient = defineWorkflow({
    name: "patient",
    async run(ctx) {
      await ctx.sleep("rest", 20 * day);
      const retry = { initialMs: day, maxMs: day, forMs: 5 * day };
      await ctx.run(
        "call",
        () => {
          if (++tries < 3) throw new Error("not yet");
        },
        { idempotent: true, retry },
      );
      return (await ctx.waitFor("approval", { timeoutMs: 3 * day })) ?? "expired";
    },
  });
  const realm = await cluster.realm("workflows");
  const worker = await startWorker(realm, { workflows: [patient], onProblem() {} });
  onTestFinished(() => worker.stop());
  const run = realm.workflow(patient, "a");
  await run.start(null);
  await cluster.advance(19 * day);
  expect(tries).toBe(0);
  await cluster.advance(11 * day);
  expect(tries).toBe(3);
  expect(await run.result()).toEqual({ outcome: "completed", value: "expired" });
});

test("after 30 days the keys of both surfaces have expired, and new ones are taken", async () => {
  const board = cluster.client.board("keys");
  const process = (await cluster.realm("keys")).process("inbox", "a");
  const sentAt = await cluster.client.time();
  const again = async () => [
    await board.insert([{ id: "a" }], { idempotencyKey: "first", sentAt }),
    await process.send(1, { deduplicationKey: "first", sentAt }),
  ];
  expect([...(await again()), ...(await again())]).toMatchObject(Array(4).fill(accepted));
  await cluster.advance(30 * day);
  expect(await board.insert([{ id: "b" }])).toMatchObject(accepted);
  expect(await process.send(2, { deduplicationKey: "second" })).toMatchObject(accepted);
  expect(await again()).toMatchObject([
    { outcome: "uncertain", error: { _tag: "HistoryReclaimed" } },
    { outcome: "uncertain", error: { code: "HistoryReclaimed" } },
  ]);
});

const schema = [
  { kind: "declare", entity: "orders", columns: {} },
  {
    kind: "declare",
    columns: {
      order: { type: "text", references: { entity: "orders", onDelete: "cascade" } },
      price: "decimal",
      due: "date",
    },
  },
];

test("a live query and a mirror of the feed follow a cascade, a rename, a retype and a filled default", async () => {
  const board = cluster.client.board("feed");
  const orders = board.entity("orders");
  await board.changeSchema(schema);
  await orders.insert([{ id: "o1" }, { id: "o2" }]);
  const mirror = await Mirror.of(board);
  const feed = board.watch({ after: mirror.watermark });
  const live = board.liveQuery("SELECT * FROM items ORDER BY id");
  onTestFinished(() => Promise.all([feed.return(), live.return()]).then(() => {}));
  await live.next();
  const line = (id, order) => ({ id, order, price: "19.90", due: "2040-02-29" });
  const writes = [
    () => board.insert([line("a", "o1"), line("b", "o2")]),
    () => orders.delete(["o1"]),
    () => board.changeSchema([{ kind: "renameColumn", column: "price", to: "cost" }]),
    () => board.changeSchema([{ kind: "retypeColumn", column: "cost", to: "float" }]),
    () => board.changeSchema([{ kind: "declare", columns: { n: { type: "integer", default: 1 } } }]),
    () => board.update([{ id: "b", n: 2 }]),
  ];
  for (const write of writes) {
    expect(await write()).toMatchObject(accepted);
    const { rows } = await board.get(["a", "b"]);
    await mirror.take({ event: "change", data: (await feed.next()).value });
    expect(mirror.rows()).toEqual(rows);
    expect((await live.next()).value.rows).toEqual(rows);
  }
  expect(mirror).toMatchObject({ faults: [], applied: 3 });
  expect(mirror.rows()).toMatchObject([{ id: "b", cost: 19.9, n: 2 }]);
  await board.changeSchema([{ kind: "renameEntity", entity: "items", to: "lines" }]);
  expect((await live.next()).value).toMatchObject({ rows: [], absentEntities: ["items"] });
});

test("a subscription hears of the rows that a delete cascades to", async () => {
  const board = cluster.client.board("bridged");
  const audit = defineKind({
    name: "audit",
    initial: () => ({ seen: [] }),
    onMessage() {},
    onBoardChange(turn, change) {
      for (const { kind, entity, row, before } of rowsOf(change))
        turn.state.seen.push([kind, entity, (row ?? before).price ?? null]);
    },
  });
  const realm = await workerOn("bridged", { kinds: [audit] });
  await board.changeSchema(schema);
  const rows = { entity: "items", kinds: ["insert", "delete"] };
  const subscribe = { name: "lines", prefix: "bridged", kind: "audit", rows };
  expect(await realm.command({ subscribe })).toMatchObject(accepted);
  const bridge = await startBridge(realm, { boards: cluster.client, pollMs: 20 });
  onTestFinished(() => bridge.stop());
  await board.entity("orders").insert([{ id: "o1" }]);
  await board.insert([{ id: "a", order: "o1", price: "19.90" }]);
  await board.entity("orders").delete(["o1"]);
  const seen = async (key) => (await realm.process(audit, key).state())?.seen;
  const patiently = { timeout: 60_000 };
  await expect
    .poll(() => seen("bridged/a"), patiently)
    .toEqual([
      ["insert", "items", "19.90"],
      ["delete", "items", "19.90"],
    ]);
});

test("clusters share nothing, and mistakes are named", async () => {
  const other = await createTestCluster();
  expect((await other.client.board("shop").schema()).entities).toEqual([]);
  expect(other.now()).toBeLessThan(startsAt);
  await expect(other.advance(-1)).rejects.toThrow("advance takes a whole number of milliseconds");
  await expect(other.realm("a b")).rejects.toThrow("a realm's name is");
  await other.close();
  await expect(other.advance(1)).rejects.toThrow("the test cluster is closed");
  await expect(createTestCluster({ nwo: 1 })).rejects.toThrow("there is no option nwo");
});

test("the example of docs/testing.md passes, and its program ends", async () => {
  const [example] = examplesOf("docs/testing.md", "ts", "");
  const file = join(dist, "example.mjs");
  const { code } = await transform(example.replace(/"lakefront\/(\w+)"/g, '"./$1.js"'), { loader: "ts" });
  writeFileSync(file, code);
  expect(await succeed(process.execPath, [file])).toMatch(/pass 2\n.*fail 0/);
});

test("a live query follows a board, also while the clock is moved", async () => {
  const board = cluster.client.board("followed");
  const live = board.live({ where: { open: true }, select: [] });
  expect((await live.next()).value.rows).toEqual([]);
  await cluster.jump(day);
  await board.insert([{ id: "a", open: true }]);
  expect((await live.next()).value).toEqual({ rows: [{ id: "a", _seq: 1 }], watermark: 1 });
  await live.return();
});
