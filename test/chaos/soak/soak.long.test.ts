import { expect } from "vitest";
import { testWith } from "#harness/tools";
import { rigTools } from "../matrix/rig.ts";
import { soak } from "./soak.ts";

const test = await testWith(...rigTools);

test("a short soak reaches its minimums with a third of its operations on the realm, and its history holds", async () => {
  const tally = await soak({ seed: 1, seconds: 0, operations: 3000, faults: 3, operationsPerFault: 500 });
  expect(tally.operations).toBeGreaterThanOrEqual(3000);
  expect(tally.faultCount).toBeGreaterThanOrEqual(3);
  expect(tally.surfaces.board.rejected).toBeGreaterThan(0);
  expect(tally.surfaces.realm.accepted).toBeGreaterThan(0);
  expect(tally.realmOperations / tally.operations).toBeCloseTo(1 / 3, 1);
  expect(tally.surfaces.sagas.accepted + tally.surfaces.sagas.uncertainApplied).toBeGreaterThan(0);
});
