import { expect, test } from "vitest";
import { until } from "#harness/until";
import { defineSchema } from "../src/node.ts";
import { error, fakeCluster, manualClock, reply, silence, value } from "./fake-cluster.ts";

const step = { kind: "declare", columns: {} };
const schema = defineSchema({ entities: { items: { columns: {} } }, migrations: { 1: [step] } });

const reads = {
  get: ({ board }, signal) => board.get(["a"], { signal }),
  find: ({ board }, signal) => board.find({ signal }),
  findPages: ({ board }, signal) => board.findPages({ signal }).next(),
  query: ({ board }, signal) => board.query("SELECT 1", { signal }),
  changes: ({ board }, signal) => board.changes(0, { signal }),
  schema: ({ board }, signal) => board.schema({ signal }),
  stats: ({ board }, signal) => board.stats({ signal }),
  export: ({ board }, signal) => board.export({ signal }).next(),
  transaction: ({ board }, signal) => board.transaction((tx) => tx.get(["a"]), { signal }),
  deleteAll: ({ board }, signal) => board.deleteAll({}, { signal }),
  boards: ({ client }, signal) => client.boards("", { signal }).next(),
  queryEach: ({ client }, signal) => client.queryEach("SELECT 1", { signal }).next(),
  migrate: ({ client }, signal) => client.board("a", { schema }).migrate({ signal }),
};

test.each(Object.keys(reads))("%s throws its signal's reason, and hangs up", async (name) => {
  const stop = new AbortController();
  const reason = new Error("no longer wanted");
  let hasHungUp = false;
  const fake = await fakeCluster([
    (response) => {
      response.on("close", () => (hasHungUp = true));
      stop.abort(reason);
    },
  ]);
  await expect(reads[name](fake, stop.signal)).rejects.toBe(reason);
  await until("the connection closes", () => hasHungUp);
  await expect(reads[name](fake, stop.signal)).rejects.toBe(reason);
  expect(fake.seen).toHaveLength(1);
});

test("a read that waits for a token aborts too, and a stream ends quietly before its first read is answered", async () => {
  const stuck = await fakeCluster([silence], { token: () => new Promise(() => {}) });
  const stop = new AbortController();
  const { signal } = stop;
  const calls = [
    stuck.board.get([], { signal }).catch(({ name }) => name),
    stuck.board.watch({ signal }).next(),
    stuck.board.liveQuery("SELECT 1", { signal }).next(),
  ];
  stop.abort();
  expect(await Promise.all(calls)).toEqual(["AbortError", { done: true }, { done: true }]);
});

/** Each answer takes two thirds of the time to retry. */
async function behindJob(_tag, rowsDone, ...before) {
  const clock = manualClock();
  const [status, label] = _tag === "Overloaded" ? [503, "refused"] : [200, "uncertain"];
  const waits = rowsDone.map((done) => (response, seen) => {
    clock.advance(2000);
    const details = { job: { rowsDone: done, rowCount: 9 } };
    reply(status, label, { status: "error", error: { _tag, message: _tag, details } })(response, seen);
  });
  return fakeCluster([...before, ...waits, value({ seq: 7 })], {
    runtime: { clock },
    retry: { retryForMs: 3000 },
  });
}

test.each(["OutcomeUncertain", "Overloaded"])(
  "a schema change that gets %s waits while the job moves on, and no longer",
  async (tag) => {
    const moving = await behindJob(tag, [1, 2, 3, 4, 5, 6]);
    expect(await moving.board.changeSchema([step])).toEqual({ outcome: "accepted", value: { seq: 7 } });
    expect(new Set(moving.seen.map(({ body }) => body)).size).toBe(1);

    const stalled = await behindJob(tag, [1, 1, 1, 1]);
    const outcome = tag === "Overloaded" ? "rejected" : "uncertain";
    expect(await stalled.board.changeSchema([step])).toMatchObject({ outcome });
    expect(stalled.seen).toHaveLength(3);

    // The job may be that of an earlier run, so the board cannot be said to be unchanged.
    const { client } = await behindJob(tag, [1, 1, 1, 1], value({ entities: [], watermark: 0 }));
    expect(await client.board("a", { schema }).migrate()).toMatchObject({ outcome: "uncertain" });
  },
);

test("a condition that is undefined is refused unsent, since without it more rows would match", async () => {
  const { board, seen } = await fakeCluster([error(400, "refused", "Forbidden")]);
  const where = { $or: [{ owner: undefined }] };
  const invalid = {
    _tag: "InvalidInput",
    message: expect.stringContaining("where.$or.0.owner is undefined"),
  };
  expect(await board.deleteWhere(where)).toMatchObject({ outcome: "rejected", error: invalid });
  expect(await board.transaction((tx) => tx.deleteWhere(where))).toMatchObject({
    outcome: "rejected",
    error: invalid,
  });
  await expect(board.find({ where })).rejects.toMatchObject(invalid);
  await expect(board.transaction((tx) => tx.find({ where }))).rejects.toMatchObject(invalid);
  await expect(board.deleteAll(where)).rejects.toThrow("owner is undefined");
  expect(seen).toEqual([]);
});
