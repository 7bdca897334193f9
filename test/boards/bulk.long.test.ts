import { beforeAll, expect, test } from "vitest";
import { type Client, connect } from "#client/node";
import { startCluster } from "#harness/cluster";

let client: Client;
beforeAll(async () => {
  client = connect({ url: (await startCluster({ nodes: 1 })).url });
});

const idOf = (n: number) => `r${String(n).padStart(5, "0")}`;

async function fill(entity, count: number, rowOf) {
  for (let start = 0; start < count; start += 5000) {
    const rows = Array.from({ length: Math.min(5000, count - start) }, (_, at) => ({
      id: idOf(start + at),
      ...rowOf(start + at),
    }));
    expect(await entity.insert(rows)).toMatchObject({ outcome: "accepted" });
  }
}

const tally = async (board) =>
  (await board.query("SELECT n, count(*) AS rows FROM items GROUP BY n ORDER BY n")).rows;
const edit = { increment: { n: 1 } };

test("an increment of more rows than a mutation allows reaches each once, wherever the program dies", async () => {
  const board = client.board("crashing");
  await fill(board, 11_000, (n) => ({ n: 0, wanted: n % 22 !== 0 }));
  const where = { wanted: true };
  expect(await board.updateWhere(where, edit)).toMatchObject({ error: { _tag: "LimitExceeded" } });

  // It dies by turns just after a save, with that write unsent, and just before one, with the last write applied.
  let stored: string | undefined;
  let deaths = 0;
  const run = () => {
    let saves = 0;
    const save = (progress) => {
      const dies = ++saves === 2;
      if (!dies || deaths % 2 === 0) stored = JSON.stringify(progress);
      if (dies) throw new Error("killed");
    };
    return board.updateAll(where, edit, { save, resume: stored && JSON.parse(stored) });
  };
  const survive = () =>
    run().catch((error) => {
      if (error.message !== "killed") throw error;
      deaths++;
      return survive();
    });
  expect(await survive()).toEqual({ outcome: "accepted", affected: 10_500 });
  expect(deaths).toBeGreaterThan(3);
  expect(await tally(board)).toEqual([
    { n: 0, rows: 500 },
    { n: 1, rows: 10_500 },
  ]);
});

test("old progress, or two programs at once, change no row twice", async () => {
  const board = client.board("stale");
  await fill(board, 3500, () => ({ n: 0 }));
  let first: unknown;
  const save = (progress) => {
    first = progress;
    throw new Error("killed");
  };
  await expect(board.updateAll({}, edit, { save })).rejects.toThrow("killed");
  const both = await Promise.all([1, 2].map(() => board.updateAll({}, edit, { resume: first })));
  expect(both).toEqual([1, 2].map(() => ({ outcome: "accepted", affected: 3500 })));

  await board.delete([idOf(1500)]);
  const late = await board.updateAll({}, edit, { resume: first });
  expect(late).toMatchObject({ outcome: "rejected", error: { _tag: "IdempotencyKeyReused" } });
  expect(await board.updateAll({}, edit, { resume: late.progress })).toMatchObject({ outcome: "rejected" });
  expect(await tally(board)).toEqual([{ n: 1, rows: 3499 }]);
  await expect(board.updateAll({}, { increment: { n: 2 } }, { resume: first })).rejects.toThrow(
    "`resume` is not",
  );
});

test("a write that is rejected stops the change, which goes on from there once the row is mended", async () => {
  const board = client.board("mended");
  await fill(board, 2500, (n) => ({ n: n === 1200 ? Number.MAX_SAFE_INTEGER : 0 }));
  const stopped = await board.updateAll({}, edit);
  expect(stopped).toMatchObject({
    outcome: "rejected",
    affected: 1000,
    error: { details: { id: idOf(1200) } },
  });
  await board.update([{ id: idOf(1200), n: 0 }]);
  expect(await board.updateAll({}, edit, { resume: stopped.progress })).toEqual({
    outcome: "accepted",
    affected: 2500,
  });
  expect(await tally(board)).toEqual([{ n: 1, rows: 2500 }]);
});

test("it needs no index, copes with one that matches too much, and splits a delete whose cascade is too large", async () => {
  const board = client.board("large");
  const parent = { type: "text", references: { entity: "parents", onDelete: "cascade" } };
  await board.changeSchema([
    { kind: "declare", entity: "parents", columns: {} },
    { kind: "declare", columns: { parent, age: "integer" } },
    { kind: "createIndex", name: "age", columns: ["age"] },
  ]);
  await fill(board.entity("parents"), 100, () => ({}));
  await fill(board, 22_000, (n) => ({ n: 0, parent: idOf(n % 100), age: 22_000 - n, rare: n > 21_997 }));
  await expect(board.find({ where: { rare: true } })).rejects.toMatchObject({ _tag: "IndexNeeded" });
  expect(await board.updateAll({ rare: true }, edit)).toEqual({ outcome: "accepted", affected: 2 });
  expect(await board.updateAll({ age: { gt: 500 } }, edit)).toEqual({
    outcome: "accepted",
    affected: 21_500,
  });
  expect(await board.entity("parents").deleteAll({ id: { gt: idOf(39) } })).toEqual({
    outcome: "accepted",
    affected: 60,
  });
  expect((await board.find({ limit: 0, count: true })).count).toBe(8800);
});
