import { expect, test } from "vitest";
import { loadSimulation } from "../simulation/build.ts";
import { planted } from "./plant.ts";
import { plants } from "./plants.ts";

/** Many times what the most elusive plant takes. The search ends at the first seed that catches it. */
const seedsMax = 1500;

test.each(plants)("$name is caught as $caughtBy", async (plant) => {
  const { simulate, surfaceOf } = await loadSimulation([planted(plant)]);
  const found = new Set<string>();
  for (let seed = 1; seed <= seedsMax && !found.has(plant.caughtBy); seed++) {
    if (surfaceOf(seed) !== plant.surface) continue;
    for (const { lie } of (await simulate(seed)).violations) found.add(lie);
  }
  expect([...found]).toContain(plant.caughtBy);
});

test.each([
  ["whose text is gone", { find: "text that is nowhere" }, "not 0 times"],
  ["whose text is in several places", { find: "return" }, /not \d\d? times/],
  ["whose file is no part of the simulation", { file: "apps/cli/src/main.ts" }, "not 0 times"],
])("a plant %s fails the build", async (_, change, complaint) => {
  await expect(loadSimulation([planted({ ...plants[0], ...change })])).rejects.toThrow(complaint);
});
