import { expect, test } from "vitest";
import { loadSimulation } from "../simulation/build.ts";
import { type Plant, planted } from "./plant.ts";
import { plants } from "./plants.ts";

/** Many times what the most elusive plant takes. The search ends at the first seed that catches it. */
const seedsMax = 1500;

/** Where the search for an elusive plant begins: the seed that `--plant` prints. A stale one only costs time. */
const firstSeeds: Record<string, number> = {
  "realms: an unreadable block is taken as absent": 16,
  "realms: the router reports a timeout as a refusal": 18,
  "boards: a node reports a timeout of the journal as a refusal": 19,
  "realms: a node reports a timeout of the journal as a refusal": 70,
  "realms: a rejection is not journaled": 140,
  "boards: a hedge's refusal wins while its twin is in flight": 151,
  "realms: a hedge's refusal wins while its twin is in flight": 24,
  "boards: a node skips a change when a watch resumes": 17,
  "boards: a node takes its own lost append for a rival's": 17,
  "realms: a forgotten sequence is reported as rejected": 100,
  "boards: an unreadable block is taken as absent": 399,
  "boards: an upload from before a collection is committed": 11,
  "realms: an upload from before a collection is committed": 26,
  "boards: a commit in doubt has its objects deleted": 41,
  "realms: a commit in doubt has its objects deleted": 74,
};

const sound = await loadSimulation();

const simulatorOf = ({ surface }: Plant) => (surface === "rules" ? "simulateRules" : "simulate");

async function seedThatCatches(plant: Plant) {
  const withBug = await loadSimulation([planted(plant)]);
  const found = new Set<string>();
  for (let seed = firstSeeds[plant.name] ?? 1; seed <= seedsMax; seed++) {
    if (plant.surface !== "rules" && sound.surfaceOf(seed) !== plant.surface) continue;
    for (const { lie } of (await withBug[simulatorOf(plant)](seed)).violations) found.add(lie);
    if (found.has(plant.caughtBy)) return seed;
  }
  return expect.fail(`no seed up to ${seedsMax} caught it so; the checks found only [${[...found]}]`);
}

for (const plant of plants) {
  test(`${plant.name} is caught as ${plant.caughtBy}, by a seed that passes without it`, async () => {
    const seed = await seedThatCatches(plant);
    expect(await sound[simulatorOf(plant)](seed)).toMatchObject({ seed, violations: [] });
  });
}

test.each([
  ["whose text is gone", { find: "text that is nowhere" }, "not 0 times"],
  ["whose text is in several places", { find: "return" }, /not \d\d? times/],
  ["whose file is no part of the simulation", { file: "apps/cli/src/main.ts" }, "not 0 times"],
])("a plant %s fails the build", async (_, change, complaint) => {
  await expect(loadSimulation([planted({ ...plants[0], ...change })])).rejects.toThrow(complaint);
});
