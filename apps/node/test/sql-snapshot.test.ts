import { expect, test } from "vitest";
import { acceptLoss } from "#authority/replica/incarnation";
import { systemRuntime } from "#authority/replica/runtime";
import { ObjectsUnavailable } from "#objects/object-store";
import { conditions } from "#protocol/conditions";
import { startEngine } from "../../../libs/sql/test/fixtures.ts";
import { Board, idOf, numbered } from "./sql-board.ts";

const total = "SELECT count(*) AS rows, sum(n) AS n FROM items";

/** Large enough for its history to be worth reading, and flushed. */
async function largeBoard() {
  const board = new Board();
  await board.change("mutate.insert", { rows: numbered(1200) });
  await board.flush();
  return board;
}

test("a copy takes from the history what has been flushed since, and reads no block", async () => {
  const board = await largeBoard();
  expect(await board.query(total)).toEqual({ rows: [{ rows: 1200, n: 1200 }], loads: 1, updates: 0 });
  await board.change("mutate.update", { rows: [0, 1].map((n) => ({ id: idOf(n), n: 10 })) });
  await board.change("mutate.delete", { ids: [idOf(2), idOf(3)] });
  await board.flush();
  await board.change("mutate.update", { rows: [{ id: idOf(1), n: 100 }] });
  await board.change("mutate.insert", { rows: [{ id: idOf(3), n: 1000 }] });
  await board.query("SELECT 1");
  const read = [];
  board.intercept((name, get) => read.push(name) && get());
  expect(await board.query(total)).toEqual({ rows: [{ rows: 1199, n: 2306 }], loads: 0, updates: 1 });
  expect(read).toEqual([expect.stringMatching(/\.history$/)]);
  expect(await board.query(total)).toMatchObject({ loads: 0, updates: 0 });
});

test("a query that another has overtaken takes the copy back without loading it", async () => {
  const board = await largeBoard();
  const early = await board.head();
  await board.change("mutate.delete", { ids: [idOf(0), idOf(1)] });
  await board.change("mutate.insert", { rows: [{ id: "new", n: 50 }] });
  expect((await board.query(total)).rows).toEqual([{ rows: 1199, n: 1248 }]);
  expect(await board.query(total, early)).toEqual({ rows: [{ rows: 1200, n: 1200 }], loads: 0, updates: 1 });
});

test.each([
  ["in memory", false],
  ["flushed", true],
])("a column that is dropped and declared again is empty, with the change %s", async (_, flushes) => {
  const board = await largeBoard();
  await board.change("mutate.update", { rows: [{ id: idOf(0), last: 7 }] });
  await board.flush();
  const sql = "SELECT count(last) AS n FROM items";
  expect((await board.query(sql)).rows).toEqual([{ n: 1 }]);
  const steps = [
    { kind: "dropColumn", entity: "items", column: "last" },
    { kind: "declare", entity: "items", columns: { last: "number" } },
  ];
  await board.change("schema.change", { steps });
  if (flushes) await board.flush();
  expect((await board.query(sql)).rows).toEqual([{ n: 0 }]);
});

test.each([
  ["schema.change", { steps: [{ kind: "dropEntity", entity: "items" }] }],
  ["board.drop", {}],
])("no row outlasts %s in a copy", async (procedure, input) => {
  const board = await largeBoard();
  await board.query(total);
  await board.change(procedure, input);
  if (procedure === "board.drop") await board.change("board.reopen", {});
  await board.change("mutate.insert", { rows: numbered(1100, 5000) });
  await board.flush();
  expect((await board.query(total)).rows).toEqual([{ rows: 1100, n: 1100 }]);
});

test.each(["an operator accepts the loss", "the node has evicted the board and cannot tell"])(
  "a write that the journal lost leaves the copy, when %s",
  async (how) => {
    const board = await largeBoard();
    const lose = board.store.savepoint();
    await board.change("mutate.insert", { rows: [{ id: "lost", n: 50 }] });
    expect((await board.query(total)).rows).toEqual([{ rows: 1201, n: 1250 }]);
    lose();
    if (how.startsWith("the node")) board.replica = board.open();
    else {
      expect(await board.replica.read()).toMatchObject({ reason: "quarantined" });
      await acceptLoss(board.store.journal, board.log, Date.now(), systemRuntime);
    }
    await board.change("mutate.insert", { rows: [{ id: "kept", n: 7 }] });
    expect((await board.query(total)).rows).toEqual([{ rows: 1201, n: 1207 }]);
  },
);

test.each([
  ["objects_unavailable", () => Promise.reject(new ObjectsUnavailable("down"))],
  ["objects_damaged", async (get) => Buffer.from(await get()).fill(0, 20, 24)],
  ["objects_damaged", async () => undefined],
])("a load that fails midway is refused as %s, and other copies stay", async (cause, fault) => {
  const board = await largeBoard();
  await board.change("mutate.insert", { entity: "other", rows: numbered(3) });
  const other = "SELECT count(*) AS n FROM other";
  await board.query(other);
  let reads = 0;
  const mend = board.intercept((_name, get) => (++reads > 3 ? fault(get) : get()));
  const refusal = { kind: "refused", reason: "unavailable", message: conditions[cause].problem };
  expect(await board.query(total)).toMatchObject({ rows: refusal, loads: 1 });
  mend();
  expect(await board.query(other)).toEqual({ rows: [{ n: 3 }], loads: 0, updates: 0 });
  expect((await board.query(total)).rows).toEqual([{ rows: 1200, n: 1200 }]);
});

/** Another node rewrites every row, merges, and collects what it may. */
async function rewrite(board) {
  const other = board.open();
  for (const n of [2, 3]) {
    await board.change("mutate.update", { rows: numbered(1200).map(({ id }) => ({ id, n })) }, other);
    for (let rests = 0; rests < 3; rests++) await board.flush(other);
  }
}

test.each([
  ["a short load starts again on the newer manifest", 0, { n: 3600, loads: 2 }],
  ["a long load has a lease, which keeps its objects", 2000, { n: 1200, loads: 1 }],
])("when a collection comes midway, %s", async (_, msEach, { n, loads }) => {
  const board = await largeBoard();
  let now = 0;
  board.now = () => {
    now += msEach;
    return now;
  };
  let reads = 0;
  const stop = board.intercept(async (_name, get) => {
    if (++reads === 3) {
      stop();
      await rewrite(board);
    }
    return get();
  });
  expect(await board.query(total)).toMatchObject({ rows: [{ rows: 1200, n }], loads });
});

test("an entity too large for a copy is refused before any of its blocks is read", async () => {
  const board = await largeBoard();
  board.engine = startEngine({ sqlBoardBytesMax: 2 ** 21 });
  await board.query("SELECT 1");
  const { resources } = board.replica.loader.storage;
  const readsBefore = resources.reads;
  const details = { limit: "sqlBoardBytesMax", max: 2 ** 21 };
  expect(await board.query(total)).toMatchObject({ rows: { _tag: "QueryOutOfMemory", details }, loads: 0 });
  expect(resources.reads).toBe(readsBefore);
});
