import fc from "fast-check";
import { expect, test } from "vitest";
import { Board, idOf, numbered } from "./sql-board.ts";

const stretch = { from: fc.nat(700), count: fc.integer({ min: 1, max: 60 }), salt: fc.nat(99) };
const edit = fc.record({
  kind: fc.constantFrom(...Array(5).fill(["put", "put", "append", "delete"]).flat(), "dropColumn", "declare"),
  ...stretch,
});
const step = fc.record({
  edits: fc.array(edit, { minLength: 1, maxLength: 3 }),
  byOther: fc.constantFrom(false, false, false, true),
  next: fc.constantFrom("flush", "flush", "flush", "go on", "go on"),
  copy: fc.constantFrom("keep", "keep", "keep", "forget", "go back"),
});

async function apply(board, { kind, from, count, salt }, by) {
  const held = new Set(board.model.ids());
  const ids = Array.from({ length: count }, (_, n) => idOf(from + 3 * n));
  const rowOf = (id) => ({ id, n: salt % 9 === 0 ? salt / 4 : salt, note: salt % 3 ? `é"漢${salt}` : null });
  const [entity, column] = ["items", "note"];
  const writes = {
    put: [
      ["mutate.update", { rows: ids.filter((id) => held.has(id)).map(rowOf) }],
      ["mutate.insert", { rows: ids.filter((id) => !held.has(id)).map(rowOf) }],
    ],
    append: [["mutate.insert", { rows: ids.map((id) => rowOf(`${id}.${board.model.position}`)) }]],
    delete: [["mutate.delete", { ids: ids.filter((id) => held.has(id)) }]],
    dropColumn: [["schema.change", { steps: [{ kind, entity, column }] }]],
    declare: [["schema.change", { steps: [{ kind, entity, columns: { [column]: "text" } }] }]],
  }[kind];
  for (const [procedure, input] of writes)
    if ((input.rows ?? input.ids ?? input.steps).length > 0) await board.change(procedure, input, by);
}

test("SQL sees exactly the rows, through flushes, merges, dropped columns and fresh loads", async () => {
  const sql = "SELECT id, n, note, len(pad) AS pad, _seq FROM items ORDER BY id";
  const counts = { loads: 0, updates: 0, merges: 0 };
  const run = async (steps) => {
    const board = new Board();
    const other = board.open();
    const modelRows = () =>
      board.model
        .rows()
        .map(({ id, n, note = null, pad, _seq }) => ({ id, n, note, pad: pad?.length ?? null, _seq }));
    await board.change("mutate.insert", { rows: numbered(700) });
    for (const { edits, byOther, next, copy } of steps) {
      const earlier = { head: await board.head(), rows: modelRows() };
      const by = byOther ? other : board.replica;
      for (const each of edits) await apply(board, each, by);
      if (next === "flush") await by.rest();
      if (copy === "forget") board.engine.forget(board.log.name);
      const { rows, loads, updates } = await board.query(sql);
      expect(rows).toEqual(modelRows());
      counts.loads += loads;
      counts.updates += updates;
      if (copy === "go back" && next !== "flush" && !board.seen.merge)
        expect((await board.query(sql, earlier.head)).rows).toEqual(earlier.rows);
    }
    await Promise.all([board.replica.merged(), other.merged()]);
    expect(board.seen.compactionFailed).toBe(0);
    counts.merges += board.seen.merge;
  };
  const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 20 }), run);
  await fc.assert(property, { seed: 20261229, numRuns: 5, endOnFailure: true });
  expect(counts.loads).toBeGreaterThan(15);
  expect(counts.updates).toBeGreaterThan(40);
  expect(counts.merges).toBeGreaterThan(4);
});
