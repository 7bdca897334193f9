import { expect, test } from "vitest";
import { brief, LocalBoard } from "./local-board.ts";

const idOf = (n: number) => `${n}`.padStart(4, "0");
const unique = { kind: "createIndex", name: "code", columns: ["code"], unique: true };
const retype = { kind: "retypeColumn", column: "n", to: "decimal" };
const rename = { kind: "renameColumn", column: "n", to: "price" };
const last = idOf(999);

/** A board whose job has taken its first step of several. */
function midway(...steps) {
  const board = new LocalBoard();
  board.insert(
    Array.from({ length: 1000 }, (_, n) => ({
      id: idOf(n),
      code: `c${n}`,
      n,
      parent: "p",
      pad: "x".repeat(900),
    })),
  );
  board.insert([{ id: "p" }], { entity: "parents" });
  const before = { rows: board.rows(), entities: board.entities };
  const request = board.prepare("schema.change", { steps, idempotencyKey: "job" });
  expect(brief(board.send(request))).toBe("OutcomeUncertain");
  const outcome = () => {
    while (board.stepJob());
    expect(JSON.stringify(board.replay().dump())).toBe(JSON.stringify(board.dump()));
    return board.send(request);
  };
  const set = (row: object) => expect(board.write("mutate.update", { rows: [row] }).error).toBeUndefined();
  return { board, before, request, outcome, set };
}

const storedTables = (board: LocalBoard) =>
  board.state.tableNames().filter((name) => /^(rows|index|job)/.test(name));

test("until a job ends nothing of it shows, every copy is uncertain, and another change must wait", () => {
  const { board, before, request, outcome } = midway(retype, rename, unique);
  board.stepJob();
  expect({ rows: board.rows(), entities: board.entities }).toEqual(before);
  expect([board.counters.rows, board.lastChange]).toEqual([1001, undefined]);
  const other = board.prepare("mutate.insert", { rows: [{ id: "x" }], idempotencyKey: "job" });
  expect([board.send(request), board.resolve(request), board.send(other)].map(brief)).toEqual(
    Array(3).fill("OutcomeUncertain"),
  );
  expect(brief(board.write("schema.change", { steps: [rename] }))).toBe("Overloaded");

  expect(outcome().value).toEqual({ seq: board.position });
  expect(board.lastChange.payload.steps).toHaveLength(3);
  expect(board.find({ where: { code: "c7" }, select: ["price"] })).toMatchObject({
    rows: [{ id: idOf(7), price: "7", _seq: 1 }],
    index: "code",
  });
  expect(storedTables(board)).toHaveLength(3);
});

test("writes on both sides of a job's place are in what it publishes", () => {
  const { board, outcome, set } = midway(retype, unique);
  set({ id: idOf(0), n: 0.125, code: "first" });
  set({ id: last, n: 0.5, code: "c0" });
  board.write("mutate.delete", { ids: [idOf(1)] });
  board.insert([{ id: "0", code: "c1", extra: true }]);
  expect(outcome().error).toBeUndefined();
  const found = board.find({
    where: { code: { in: ["first", "c0", "c1", "c999"] } },
    select: ["n", "extra"],
  });
  expect(found.rows).toMatchObject([
    { id: "0", extra: true },
    { id: idOf(0), n: "0.125" },
    { id: last, n: "0.5" },
  ]);
  expect(board.entities[0].columns).toContainEqual({ name: "n", type: "decimal", scale: 3 });
});

const required = { kind: "declare", columns: { code: { type: "text", required: true } } };
const reference = {
  kind: "declare",
  columns: { parent: { type: "text", references: { entity: "parents" } } },
};

test.each([
  ["UniqueViolation", unique, { code: "c5" }],
  ["TypeMismatch", { ...retype, to: "integer" }, { n: 0.5 }],
  ["MissingValue", required, { code: null }],
  ["ReferenceViolation", reference, { parent: "none" }],
])("a write that the new schema would not allow is accepted, and the job ends as %s", (tag, step, fields) => {
  for (const id of [idOf(0), last]) {
    const { board, before, outcome, set } = midway(step);
    set({ id, ...fields });
    expect(brief(outcome())).toBe(tag);
    expect([board.entities[0].indexes, board.ids().length]).toEqual([undefined, before.rows.length]);
    expect(storedTables(board)).toEqual(["rows:items", "rows:parents"]);
  }
});

test("a job fails if a parent goes after its children were checked", () => {
  const { board, outcome, set } = midway(reference);
  board.insert([{ id: "q" }], { entity: "parents" });
  set({ id: idOf(0), parent: "q" });
  board.write("mutate.delete", { entity: "parents", ids: ["q"] });
  expect(brief(outcome())).toBe("ReferenceViolation");
});

test("a new column's default fills the rows that were there", () => {
  const { board, outcome } = midway({
    kind: "declare",
    columns: { state: { type: "text", default: "open" } },
  });
  expect(outcome().error).toBeUndefined();
  expect(board.find({ where: { state: "open" }, limit: 0, count: true }).count).toBe(1000);
});

test("a job starts over if writes have changed what its steps come to", () => {
  const { board, outcome } = midway(
    unique,
    { kind: "declare", entity: "late", columns: { code: "text" } },
    { ...unique, entity: "late" },
  );
  board.insert(
    [
      { id: "a", code: "x" },
      { id: "b", code: "x" },
    ],
    { entity: "late" },
  );
  expect(outcome().error).toMatchObject({ _tag: "UniqueViolation", details: { entity: "late" } });
});

test("a drop rejects the job, even if the board is reopened first", () => {
  const { board, outcome } = midway(retype, unique);
  board.write("board.drop", { idempotencyKey: "drop" });
  board.write("board.reopen", { idempotencyKey: "reopen" });
  expect(brief(outcome())).toBe("BoardDeleted");
  expect(storedTables(board)).toEqual([]);
});

test("after a restore, a job that was under way is gone, and its outcome is uncertain", () => {
  const { board, request } = midway(retype, unique);
  const restore = board.backUp();
  while (board.stepJob());
  restore();
  expect([board.stepJob(), brief(board.send(request))]).toEqual([false, "HistoryReclaimed"]);
  expect(storedTables(board)).toEqual(["rows:items", "rows:parents"]);
});
