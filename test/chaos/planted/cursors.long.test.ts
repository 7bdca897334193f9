import { expect, test } from "vitest";
import { loadSimulation } from "../simulation/build.ts";
import { type CursorLie, simulateCursors } from "../simulation/cursors.ts";
import { type Edit, planted } from "./plant.ts";

const seeds = Array.from({ length: 20 }, (_, index) => index + 1);

test("as cursors are collected among late copies, no write is doubled or refused, and no cursor is left", () => {
  const runs = seeds.map((seed) => ({ seed, ...simulateCursors(seed) }));
  expect(runs.flatMap(({ seed, lies }) => lies.map((lie) => ({ seed, lie })))).toEqual([]);
  for (const { counts, realm, boards } of runs) {
    expect(Math.min(counts.collected, counts.reclaimed)).toBeGreaterThan(5);
    expect(
      realm.state.tableNames().filter((name) => /cursor|board(Tails|Writes)|process/i.test(name)),
    ).toEqual([]);
    expect(boards.a.replay().dump()).toEqual(boards.a.dump());
  }
});

test.each<[string, CursorLie, Edit]>([
  [
    "a collected cursor is taken as new",
    "doubled",
    {
      file: "libs/authority/src/board/decide.ts",
      find: "known ? undefined : horizonOver(",
      put: "true ? undefined : horizonOver(",
    },
  ],
  [
    "a cursor is collected ahead of another process's first write",
    "stuck",
    {
      file: "libs/authority/src/realm/outputs/retired-cursors.ts",
      find: "oldest === undefined ||",
      put: "true ||",
    },
  ],
])("the bug that %s is caught as %s", async (_name, lie, edit) => {
  const withBug = await loadSimulation([planted(edit)]);
  expect(seeds.some((seed) => withBug.simulateCursors(seed).lies.includes(lie))).toBe(true);
});
