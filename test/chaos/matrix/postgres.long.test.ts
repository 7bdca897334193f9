// One failover of each kind. LAKEFRONT_TEST_FAILOVERS=1-50 runs those numbers in their place, the kinds in turn.
import { mkdtempSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, describe, expect } from "vitest";
import { distFolder, removeAtCleanUp } from "#harness/program";
import { testWith } from "#harness/tools";
import { bundle } from "../../../scripts/bundle.mjs";
import { planted } from "../planted/plant.ts";
import { type FailoverKind, FailoverRig, failovers } from "./postgres-failovers.ts";
import { rigTools } from "./rig.ts";

const test = await testWith(...rigTools, "postgres");

const kinds = Object.keys(failovers) as FailoverKind[];
const range = process.env.LAKEFRONT_TEST_FAILOVERS;
const [first, last] = (/^([1-9]\d{0,3})-(\d{1,4})$/.exec(range ?? `1-${kinds.length}`) ?? [])
  .slice(1)
  .map(Number);
if (!(first <= last)) throw new Error("LAKEFRONT_TEST_FAILOVERS must be a range, such as 1-50");
const numbered = Array.from(
  { length: last - first + 1 },
  (_, at) => [first + at, kinds[(first + at - 1) % kinds.length]] as const,
);

let rig: FailoverRig;
beforeAll(async () => {
  rig = await FailoverRig.start();
});

test.each(numbered)("failover %i, after %s, loses no write and serves no stale read", async (seed, kind) => {
  expect(await rig.failOver(kind, seed)).toEqual([]);
});

// A primary that is merely killed has shown nothing that its standby lacks, so that kind needs no barrier.
describe.skipIf(range !== undefined)("with the barrier removed", () => {
  let dist: string;
  beforeAll(async () => {
    dist = mkdtempSync(join(dirname(distFolder()), "no-barrier-"));
    removeAtCleanUp(dist);
    const find = "pg_logical_emit_message(true, 'lakefront', ''::text)";
    await bundle(dist, [planted({ file: "libs/journal/src/postgres/program.ts", find, put: "NULL" })]);
  });

  test.each(kinds.slice(1))("the checkers and Porcupine find the lies after %s", async (kind) => {
    const lies = (await rig.failOver(kind, 1, dist)).map(({ lie }) => lie);
    expect(lies).toEqual(expect.arrayContaining(["lost", "not linearizable"]));
  });
});
