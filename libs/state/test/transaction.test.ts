import fc from "fast-check";
import { BTreeEx } from "sorted-btree/extended/index.js";
import { expect, test, vi } from "vitest";
import { finish } from "#protocol/task";
import { State } from "../src/state.ts";
import { table } from "../src/table.ts";
import { applyWrites, Transaction } from "../src/transaction.ts";

const rows = table<number, number>("rows");
const keys = [0, 1, 2, 3, 4];
const key = fc.constantFrom(...keys);
const step = fc.oneof(
  fc.tuple(fc.constant("set"), key, fc.nat(3)),
  fc.tuple(fc.constant("delete"), key),
  fc.tuple(fc.constantFrom("save", "roll back", "scan")),
);
const sorted = (map) => [...map].sort(([a], [b]) => a - b);

test("a transaction reads, scans, rolls back and journals as a plain map would, and leaves its base alone", () => {
  const property = fc.property(
    fc.array(fc.tuple(key, fc.nat(3))),
    fc.array(step, { size: "medium" }),
    (stored, steps) => {
      const base = new State().fork();
      for (const [key, row] of stored) base.set(rows, key, row);
      const before = new Map(stored);
      const tx = new Transaction(base);
      let model = new Map(before);
      const savepoints = [];
      for (const [kind, key, row] of steps) {
        if (kind === "set") {
          tx.set(rows, key, row);
          model.set(key, row);
        } else if (kind === "delete") {
          tx.delete(rows, key);
          model.delete(key);
        } else if (kind === "save") {
          savepoints.push({ rollBack: tx.savepoint(), saved: new Map(model) });
        } else if (kind === "scan") {
          expect([...tx.entries(rows)]).toEqual(sorted(model));
        } else if (savepoints.length > 0) {
          const { rollBack, saved } = savepoints.pop();
          rollBack();
          model = saved;
        }
        expect(keys.map((each) => tx.get(rows, each))).toEqual(keys.map((each) => model.get(each)));
      }
      const writes = finish(tx.netWrites());
      expect(writes.map(([, key]) => key).sort()).toEqual(
        keys.filter((each) => model.get(each) !== before.get(each)),
      );
      expect([...base.entries(rows)]).toEqual(sorted(before));
      finish(applyWrites(base, writes));
      expect([...base.entries(rows)]).toEqual(sorted(model));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test.each([
  ["first", (tx) => tx.first(rows)],
  ["entries", (tx) => tx.entries(rows)[Symbol.iterator]().next().value],
])("transactions that add to a queue and take from it by %s pass each tombstone a few times", (_, front) => {
  const state = new State().fork();
  state.set(rows, 0, 0);
  const { entries } = BTreeEx.prototype;
  let passed = 0;
  const counting = vi.spyOn(BTreeEx.prototype, "entries").mockImplementation(function* (from) {
    for (const entry of entries.call(this, from)) {
      passed++;
      yield entry;
    }
  });
  const turns = 1000;
  for (let n = 1; n <= turns; n++) {
    const tx = new Transaction(state);
    tx.set(rows, n, n);
    expect(front(tx)).toEqual([n - 1, n - 1]);
    tx.delete(rows, n - 1);
    finish(applyWrites(state, finish(tx.netWrites())));
  }
  counting.mockRestore();
  expect(passed).toBeGreaterThan(turns);
  expect(passed).toBeLessThan(40 * turns);
});
