import { beforeAll, describe, expect } from "vitest";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { linkFaults, probe, tiers, toxins } from "./link-faults.ts";
import { Rig, rigTools } from "./rig.ts";
import { expectNoLie } from "./scenario.ts";

const test = await testWith(...rigTools);

let rig: Rig;
beforeAll(async () => {
  rig = await Rig.start({ journal: await startRedis(), rules: true, gateways: 1 });
});

describe.each(tiers)("%s", (tier) => {
  test("a healthy link shows no loss to the probe", async () => {
    const seen = await probe(tier, rig.links[tier][0]);
    for (const toxin of ["timeout", "reset", "cut-off", "slow close"])
      expect(toxins[toxin].shows(seen)).toBe(false);
  });

  for (const [seed, fault] of linkFaults(tier, "every link").entries()) {
    test(`${fault.name}: writes are left in doubt, and no answer is a lie`, () =>
      expectNoLie(rig, fault, seed));
  }
});
