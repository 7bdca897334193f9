import { expect, test } from "vitest";
import { loadSimulation } from "../simulation/build.ts";
import type { Surface } from "../simulation/cluster/cluster.ts";
import type { Check } from "../simulation/run.ts";
import { type Edit, planted } from "./plant.ts";

const seeds = Array.from({ length: 20 }, (_, index) => index + 1);
/** The search for a planted bug ends at the first seed that catches it. */
const seedsMax = 300;

const sound = await loadSimulation();

test("after every clock has jumped far ahead and come back, service resumes and no write is doubled", async () => {
  const runs = [];
  for (const seed of seeds) runs.push(await sound.simulateClockJump(seed));
  const failed = runs.filter(({ violations }) => violations.length > 0);
  expect(failed.map(({ seed, violations }) => ({ seed, ...violations[0] }))).toEqual([]);
  const mended = runs.filter(({ counts }) => counts["log mended"]);
  expect(new Set(mended.map(({ surface }) => surface))).toEqual(new Set(["boards", "realms"]));
});

const opensEverything = {
  file: "libs/authority/src/key-window.ts",
  find: "closed: [...others, span]",
  put: "closed: []",
};
const believesAnyJump = { file: "apps/node/src/clock.ts", find: "jumpMs <= clockSkewMsMax", put: "true" };

test.each<[string, Surface, Check, Edit]>([
  ["a node believes a jump at once", "boards", "stuck", believesAnyJump],
  ["a node believes a jump at once", "realms", "stuck", believesAnyJump],
  ["a mending opens the times that the clocks showed", "boards", "changed answer", opensEverything],
  ["a mending opens the times that the clocks showed", "realms", "doubled", opensEverything],
])("the bug that %s is caught on %s as %s", async (_name, surface, check, edit) => {
  const { simulateClockJump, surfaceOf } = await loadSimulation([planted(edit)]);
  const found = new Set<Check>();
  let seed = 0;
  while (!found.has(check) && ++seed <= seedsMax) {
    if (surfaceOf(seed) !== surface) continue;
    for (const { lie } of (await simulateClockJump(seed)).violations) found.add(lie);
  }
  expect(found).toContain(check);
  expect(await sound.simulateClockJump(seed)).toMatchObject({ seed, violations: [] });
});
