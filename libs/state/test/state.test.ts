import fc from "fast-check";
import { expect, test } from "vitest";
import { buildFilter, hashKey, mayHold } from "#state/filter";
import { State } from "#state/state";
import { table } from "#state/table";

const numbers = table<number, string>("numbers");
const edit = fc.tuple(fc.nat(300), fc.option(fc.string(), { nil: undefined, freq: 3 }));

test("a state never changes once forked, and knows what has changed since any position", () => {
  fc.assert(
    fc.property(fc.array(fc.array(edit, { maxLength: 200, size: "max" }), { minLength: 2 }), (rounds) => {
      const versions = [{ state: new State(), model: new Map<number, string>() }];
      for (const edits of rounds) {
        const last = versions[versions.length - 1];
        const [state, model] = [last.state.fork(), new Map(last.model)];
        state.at = versions.length;
        for (const [key, value] of edits) {
          if (value === undefined) {
            state.delete(numbers, key);
            model.delete(key);
          } else {
            state.set(numbers, key, value);
            model.set(key, value);
          }
        }
        versions.push({ state, model });
      }
      const [, base] = versions;
      for (const { state, model } of versions.slice(1)) {
        expect([...state.entries(numbers)]).toEqual([...model].sort(([a], [b]) => a - b));
        const patched = new Map(base.model);
        for (const [key, value] of state.changesSince(numbers, 1) ?? []) {
          if (value === undefined) patched.delete(key);
          else patched.set(key, value);
        }
        if (state.changesSince(numbers, 1)) expect(patched).toEqual(model);
        else expect(state.tables.get("numbers").clearedAt).toBeGreaterThan(1);

        const rebuilt = new State().fork();
        for (const [key, value] of model) rebuilt.set(numbers, key, value);
        expect(state.bytes()).toBe(rebuilt.bytes());
      }
    }),
    { seed: 71, numRuns: 25 },
  );
});

test.each([100, 3000, 65_536])("a filter of %i keys passes them all, and few others", (count) => {
  const keyOf = (n: number) => Math.imul(n, 0x9e3779b1).toString(16);
  const keys = Array.from({ length: count }, (_, n) => keyOf(n));
  const filter = buildFilter(keys);
  expect(keys.every((key) => mayHold(filter, hashKey(key)))).toBe(true);
  let passed = 0;
  for (let n = 0; n < 200_000; n++) if (mayHold(filter, hashKey(keyOf(count + n)))) passed++;
  expect(passed).toBeLessThanOrEqual(10);
});
