import { getPriority } from "node:os";
import fc from "fast-check";
import { expect, test } from "vitest";
import { until } from "#harness/until";
import { ask, entity, isRunning, snapshotOf, startEngine } from "./fixtures.ts";

const engine = startEngine();
const numbered = (count, more = {}) => Array.from({ length: count }, (_, n) => ({ id: `r${n}`, n, ...more }));
const total = "SELECT count(*) AS rows, sum(n) AS n FROM {{t}}";

async function work(step) {
  const before = engine.stats();
  await step();
  const after = engine.stats();
  return { loads: after.sqlLoads - before.sqlLoads, updates: after.sqlUpdates - before.sqlUpdates };
}

test("only the entities that the SQL uses are loaded, and only once", async () => {
  const snapshot = snapshotOf({ t: entity(numbered(3)), other: entity(numbered(3)) });
  const tables = ["t", "other"].map((name) => ({ token: name, entity: name }));
  expect(await work(() => ask(engine, "lazy", snapshot, total, { tables }))).toEqual({
    loads: 1,
    updates: 0,
  });
  expect(await work(() => ask(engine, "lazy", snapshot, total))).toEqual({ loads: 0, updates: 0 });
});

test("changed rows, a new column and a first fraction are applied without loading again", async () => {
  const rows = numbered(30_000);
  const first = await ask(engine, "moving", snapshotOf({ t: entity(rows) }), total);
  expect(first.rows).toEqual([{ rows: 30_000, n: 449_985_000 }]);
  const changed = snapshotOf({
    t: entity([...rows.slice(2), { id: "r1", n: 0.5 }, { id: "new", note: "x" }]),
  });
  const done = await work(async () => {
    const answer = await ask(engine, "moving", changed, total.replace("FROM", ", max(note) AS note FROM"));
    expect(answer.rows).toEqual([{ rows: 30_000, n: 449_984_999.5, note: "x" }]);
  });
  expect(done).toEqual({ loads: 0, updates: 1 });
});

test("queries at different snapshots of one board each see exactly their own, all at once", async () => {
  const optional = { a: fc.oneof(fc.nat(9), fc.constant(0.5)), b: fc.string(), c: fc.array(fc.boolean()) };
  const row = fc.record({ id: fc.constantFrom(..."uvwxyz"), ...optional }, { requiredKeys: ["id"] });
  const version = fc.option(fc.uniqueArray(row, { selector: ({ id }) => id }), { freq: 8 });
  const declared = [{ name: "a", type: "number" as const }];
  const property = fc.asyncProperty(fc.array(version, { minLength: 8, maxLength: 8 }), async (versions) => {
    const checks = versions.map(async (rows, watermark) => {
      const snapshot = snapshotOf(rows ? { t: entity(rows, declared) } : {}, watermark);
      const answer = await ask(engine, "racing", snapshot, "SELECT id, a, b, c FROM {{t}} ORDER BY id");
      const expected = (rows ?? []).map((stored) => ({ a: null, b: null, c: null, ...stored }));
      expect(answer).toMatchObject({ watermark, rows: expected.sort((x, y) => (x.id < y.id ? -1 : 1)) });
    });
    await Promise.all(checks);
  });
  await fc.assert(property, { seed: 20261225, numRuns: 15 });
  expect(engine.stats().sqlReruns).toBe(0);
});

test("a slow query keeps its snapshot while later ones change and replace the table", async () => {
  const at = (rows) => snapshotOf({ t: entity(rows) });
  const slowly = "SELECT sum(n) AS n, max(ghost) AS g FROM {{t}} WHERE (SELECT sleep_ms(300)) IS NULL";
  const answers = await Promise.all([
    ask(engine, "slow", at(numbered(4)), slowly),
    ask(engine, "slow", at(numbered(3, { extra: 1 })), total),
    ask(engine, "slow", at(numbered(2)), total),
  ]);
  expect(answers.map(({ rows }) => rows[0].n)).toEqual([6, 3, 1]);
});

test("a row that is rewritten for ever does not grow its table", async () => {
  const own = startEngine();
  for (let n = 0; n < 40; n++) {
    const snapshot = snapshotOf({ t: entity([{ id: "a", n, text: "x".repeat(250_000) }]) });
    expect((await ask(own, "churn", snapshot, total)).rows).toEqual([{ rows: 1, n }]);
    expect(own.stats().sqlCacheBytes).toBeLessThan(6 * 2 ** 20);
  }
});

test("rows are read only as fast as the engine takes them", async () => {
  const own = startEngine();
  await ask(own, "big", snapshotOf(), "SELECT 1");
  const [pid] = own.childPids();
  const source = entity(numbered(60_000, { text: "x".repeat(100) }));
  let read = 0;
  const counted = Object.create(source);
  counted.rows = async function* () {
    process.kill(pid, "SIGSTOP");
    yield (function* () {
      for (const row of source.texts.values()) {
        read++;
        yield row;
      }
    })();
  };
  const answer = ask(own, "big", snapshotOf({ t: counted }), total);
  await until("loading has begun", () => read > 0);
  expect(read).toBeLessThan(15_000);
  process.kill(pid, "SIGCONT");
  expect((await answer).rows[0].rows).toBe(60_000);
});

test("the least recently queried boards make way within the byte budget", async () => {
  const own = startEngine({ sqlCacheBytesMax: 10 * 2 ** 20 });
  const snapshot = snapshotOf({ t: entity(numbered(5)) });
  for (const board of ["a", "b", "c", "a", "d", "a", "e", "a"]) {
    expect((await ask(own, board, snapshot, total)).rows).toEqual([{ rows: 5, n: 10 }]);
    expect(own.stats().sqlCacheBytes).toBeLessThanOrEqual(10 * 2 ** 20);
  }
  expect(own.stats()).toMatchObject({ sqlBoards: 3, sqlLoads: 5, sqlEvictions: 2 });
  for (const board of ["a", "d", "e"]) own.forget(board);
  expect(own.stats()).toMatchObject({ sqlBoards: 0, sqlCacheBytes: 0 });
});

test("no board makes way for one whose rows cannot be read", async () => {
  const own = startEngine({ sqlCacheBytesMax: 10 * 2 ** 20 });
  await ask(own, "warm", snapshotOf({ t: entity(numbered(5)) }), total);
  const unreadable = Object.create(entity(numbered(5)), {
    bytes: { value: 20 * 2 ** 20 },
    rows: {
      value: () => ({ [Symbol.asyncIterator]: () => ({ next: () => Promise.reject(new Error("down")) }) }),
    },
  });
  await expect(ask(own, "cold", snapshotOf({ t: unreadable }), total)).rejects.toThrow("down");
  expect(own.stats().sqlEvictions).toBe(0);
});

test("boards whose rows never come leave a place for one that has a copy, whatever they asked before", async () => {
  const own = startEngine({ queryRunningMax: 4 });
  const warm = snapshotOf({ t: entity(numbered(5)) });
  await ask(own, "warm", warm, total);
  const boards = [..."abcdef"];
  const other = { tables: [{ token: "t", entity: "other" }] };
  const earlier = {
    nothing: async () => {},
    "the same": async () => {},
    "another entity": (board) => ask(own, board, snapshotOf({ other: entity(numbered(1)) }), total, other),
  };
  for (const before of Object.values(earlier)) {
    await Promise.all(boards.map(before));
    let giveUp: () => void;
    const timedOut = new Promise<void>((resolve) => (giveUp = resolve));
    const next = () => timedOut.then(() => Promise.reject(new Error("down")));
    const rows = () => ({ [Symbol.asyncIterator]: () => ({ next }) });
    const hanging = snapshotOf({ t: Object.create(entity(numbered(5)), { rows: { value: rows } }) });
    const cold = Promise.allSettled(boards.map((board) => ask(own, board, hanging, total)));
    expect(await ask(own, "warm", warm, total)).toMatchObject({ rows: [{ rows: 5 }] });
    await expect.poll(() => own.stats(), { timeout: 60_000 }).toMatchObject({ sqlRunning: 3, sqlWaiting: 3 });
    giveUp();
    expect((await cold).map(({ status }) => status)).toEqual(Array(6).fill("rejected"));
  }
});

test("forgetting a board lets its running query finish", async () => {
  const answer = ask(
    engine,
    "gone",
    snapshotOf({ t: entity(numbered(2)) }),
    `${total} WHERE sleep_ms(50) IS NULL`,
  );
  await until("it has been loaded", () => engine.stats().sqlRunning > 0);
  engine.forget("gone");
  expect((await answer).rows).toEqual([{ rows: 2, n: 1 }]);
});

test("a thousand sparse columns load within a small allowance for queries", async () => {
  const own = startEngine({ queryMemoryBytesMax: 128 * 2 ** 20 });
  const rows = Array.from({ length: 3000 }, (_, n) => ({
    id: `r${n}`,
    [`c${n % 1000}`]: n % 2 ? "text" : n,
  }));
  const answer = await ask(own, "wide", snapshotOf({ t: entity(rows) }), "SELECT sum(c998) AS n FROM {{t}}");
  expect(answer.rows ?? answer).toEqual([{ n: 998 + 1998 + 2998 }]);
});

test("an entity too wide and sparse to hold is refused before anything is loaded", async () => {
  const own = startEngine({ sqlBoardBytesMax: 2 ** 20 });
  const sparse = entity(Array.from({ length: 500 }, (_, n) => ({ id: `r${n}`, [`c${n}`]: n })));
  expect(await ask(own, "wide", snapshotOf({ t: sparse }), total)).toMatchObject({
    _tag: "QueryOutOfMemory",
    details: { limit: "sqlBoardBytesMax" },
  });
  expect(own.stats().sqlLoads).toBe(0);
});

test("processes start with the first query and end when idle", async () => {
  const own = startEngine({ sqlIdleMsMax: 100 });
  expect(own.childPids()).toEqual([]);
  const answer = ask(own, "idle", snapshotOf(), "SELECT 1 AS n");
  const pid = await until("a process has started", () => own.childPids()[0]);
  expect((await answer).rows).toEqual([{ n: 1 }]);
  await until("it has ended", () => !isRunning(pid));
  expect(own.stats()).toMatchObject({ sqlCacheBytes: 0, sqlProcesses: 0, sqlProcessesLost: 0 });
});

test("a process that was started ahead of a query is the one that runs it", async () => {
  const own = startEngine();
  own.prepare();
  own.prepare();
  const pids = own.childPids();
  expect(pids).toHaveLength(1);
  expect((await ask(own, "early", snapshotOf(), "SELECT 1 AS n")).rows).toEqual([{ n: 1 }]);
  expect(own.childPids()).toEqual(pids);
});

test("an engine gives way to its node when cores are short", async () => {
  const own = startEngine();
  await ask(own, "nice", snapshotOf(), "SELECT 1");
  expect(own.childPids().map((pid) => getPriority(pid))).toEqual([Math.min(getPriority() + 5, 19)]);
});
