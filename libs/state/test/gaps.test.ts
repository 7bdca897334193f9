import fc from "fast-check";
import { expect, test } from "vitest";
import { State } from "../src/state.ts";
import { table, tombstonesPerPause } from "../src/table.ts";
import { Transaction } from "../src/transaction.ts";

const rows = table<number, number>("rows");
const directions = ["asc", "desc"] as const;

test("scans in both directions agree with a plain set, whatever gaps earlier ones have noted", () => {
  const key = fc.nat(300);
  const bound = fc.option(key, { nil: undefined });
  const step = fc.oneof(
    fc.record({ kind: fc.constant("set"), from: key, count: fc.constantFrom(1, 1, 1, 120) }),
    fc.record({ kind: fc.constant("delete"), from: key, count: fc.nat(150) }),
    fc.record({
      kind: fc.constantFrom(...directions),
      from: bound,
      until: bound,
      limit: fc.constantFrom(1, 3, 500),
    }),
  );
  const noted = { asc: 0, desc: 0 };
  const check = (steps) => {
    let state = new State().fork();
    const model = new Set<number>();
    for (const { kind, from, count, until, limit } of [{ kind: "set", from: 0, count: 450 }, ...steps]) {
      if (kind === "set" || kind === "delete") {
        state = state.fork();
        for (let n = from; n < from + count; n++) {
          if (kind === "set") state.set(rows, n, n);
          else state.delete(rows, n);
          model[kind === "set" ? "add" : "delete"](n);
        }
        continue;
      }
      const before = state.tables.get(rows.name).gaps;
      const found: number[] = [];
      for (const row of state.scan(rows, kind, from, until)) if (row && found.push(row[0]) === limit) break;
      const expected = [...model]
        .filter((n) => n >= (from ?? 0) && n < (until ?? 999))
        .sort((a, b) => (kind === "asc" ? a - b : b - a));
      expect(found).toEqual(expected.slice(0, limit));
      const { gaps } = state.tables.get(rows.name);
      expect([...model].filter((n) => gaps.some(([low, high]) => (low ?? 0) <= n && n < high))).toEqual([]);
      if (gaps !== before) noted[kind]++;
    }
  };
  fc.assert(fc.property(fc.array(step, { minLength: 30, maxLength: 60 }), check), { seed: 15, numRuns: 100 });
  expect(Math.min(noted.asc, noted.desc)).toBeGreaterThan(50);
});

const deleted = 40 * tombstonesPerPause;

/** One row, with many deleted ones on each side. */
function hollowed() {
  const state = new State().fork();
  for (let n = -deleted; n <= deleted; n++) state.set(rows, n, n);
  for (let n = -deleted; n <= deleted; n++) if (n !== 0) state.delete(rows, n);
  return state;
}

function pausesBeforeRow(scan: Iterable<unknown>) {
  let pauses = 0;
  for (const row of scan) {
    if (row) return pauses;
    pauses++;
  }
}

test.each(directions)(
  "a scan (%s) pauses among deleted rows, and the next one steps over them",
  (direction) => {
    const state = hollowed();
    expect([1, 2].map(() => pausesBeforeRow(state.scan(rows, direction)))).toEqual([40, 0]);
  },
);

test.each(directions)("so does one (%s) in a transaction that has written the table", (direction) => {
  const state = hollowed();
  const pauses = [1, 2].map(() => {
    const tx = new Transaction(state);
    tx.set(rows, 0, 1);
    return pausesBeforeRow(tx.scan(rows, direction));
  });
  expect(pauses).toEqual([40, 0]);
});
