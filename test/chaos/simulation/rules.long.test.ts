import { beforeAll, expect, test } from "vitest";
import type { Run } from "./run.ts";
import { runSimulator } from "./simulator.ts";

const simulate = async (...flags: string[]): Promise<Run[]> =>
  (await runSimulator("--rules", "--json", ...flags)).map((line) => JSON.parse(line));

let runs: Run[];
// This is all computation, so on a busy machine it outlasts the usual limit without having hung.
beforeAll(async () => {
  runs = await simulate("--seeds", "70");
}, 600_000);

test("in 70 seeds, no rule is broken, no job misses a write, and every index agrees with its rows", () => {
  expect(runs).toHaveLength(70);
  const failed = runs.filter(({ violations }) => violations.length > 0);
  const replay = ({ seed }: Run) => `npm run simulate -- --rules --from ${seed} --seeds 1 --trace`;
  expect(failed.map((run) => ({ replay: replay(run), ...run.violations[0] }))).toEqual([]);
});

test("writes run into each rule, and jobs meet each fault", () => {
  const wanted = [
    ...["UniqueViolation", "ReferenceViolation", "CheckFailed", "TypeMismatch"].map(
      (tag) => `rejected: ${tag}`,
    ),
    ...["job published", "job rejected by a rule", "job rejected by a drop", "job taken over"],
    ...[
      "node killed in a job",
      "node frozen in a job",
      "write during a job",
      "resolve during a job",
      "hedge",
    ],
  ];
  expect(wanted.filter((what) => !runs.some(({ counts }) => counts[what]))).toEqual([]);
});

test("a seed replays its run exactly", async () => {
  expect(await simulate("--from", "69", "--seeds", "2")).toEqual(runs.slice(68));
});
