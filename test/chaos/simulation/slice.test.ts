import { expect, test } from "vitest";
import { runSimulator } from "./simulator.ts";

test.each([
  [30, "boards and realms", []],
  [8, "a board with rules", ["--rules"]],
])("in %i seeds of %s beyond those of the long tests, no answer is a lie", async (seeds, _, flags) => {
  const lines = await runSimulator("--from", "201", "--seeds", `${seeds}`, "--json", ...flags);
  const runs = lines.map((line) => JSON.parse(line));
  expect(runs).toHaveLength(seeds);
  expect(runs.flatMap(({ seed, violations }) => violations.map((each) => ({ seed, ...each })))).toEqual([]);
});
