import { beforeAll, describe, expect, test } from "vitest";
import { outages } from "./cluster/outages.ts";
import { storageSteps } from "./cluster/storage-faults.ts";
import type { Run } from "./run.ts";
import { runSimulator } from "./simulator.ts";
import { messageFaults } from "./world/faults.ts";

const onBothSurfaces = [
  ...messageFaults.filter((fault) => fault !== "stream cut"),
  ...Object.keys(outages),
  ...["acknowledgement lost", "late append landed", "append race lost", "hedge", "failover", "trunk opened"],
  ...["checkpoint", "records trimmed", "identity forgotten"],
  ...[
    "merge",
    "reads of objects",
    "objects deleted",
    "log left only its head",
    "came to rest with no garbage",
  ],
  ...["commit refused", "commit taken back", "late commit landed", "commit's acknowledgement lost"],
  ...["late put landed", "late delete landed"],
  ...["refused", "compactionFailed"].flatMap((what) => [
    `${what}: objects_unavailable`,
    `${what}: objects_damaged`,
  ]),
  ...["reads", "accepted", "rejected", "uncertain", "uncertainApplied"],
];

let runs: Run[];
// This is all computation, so on a busy machine it outlasts the usual limit without having hung.
beforeAll(async () => {
  runs = (await runSimulator("--seeds", "200", "--json")).map((line) => JSON.parse(line));
}, 600_000);

test("in 200 seeds, no write is lost, doubled or falsely rejected, and no read or watch is wrong", () => {
  expect(runs).toHaveLength(200);
  const failed = runs.filter(({ violations }) => violations.length > 0);
  const replay = ({ seed }: Run) => `npm run simulate -- --from ${seed} --seeds 1 --trace`;
  expect(failed.map((run) => ({ replay: replay(run), ...run.violations[0] }))).toEqual([]);
});

describe.each([
  ["boards", ["drop", "stream cut", "resync", "watch moved by a router", "watch resumed by the client"]],
  ["realms", ["client crash", "saved command recovered"]],
])("on %s", (surface, particular) => {
  const total = (what: string) =>
    runs.reduce((sum, run) => sum + (run.surface === surface ? (run.counts[what] ?? 0) : 0), 0);

  test("every kind of fault strikes, and has the effects that it is there to cause", () => {
    expect([...onBothSurfaces, ...particular].filter((what) => total(what) === 0)).toEqual([]);
  });

  test("some uncertain writes were applied, and some were not", () => {
    expect(total("uncertainApplied")).toBeGreaterThan(20);
    expect(total("uncertain") - total("uncertainApplied")).toBeGreaterThan(20);
  });
});

test("a node is killed, and one is frozen, at each step of a flush, a merge and a collection", () => {
  const strikes = storageSteps.flatMap((step) => [`node killed at a ${step}`, `node frozen at a ${step}`]);
  expect(strikes.filter((what) => !runs.some(({ counts }) => counts[what]))).toEqual([]);
});

test("a seed replays its run exactly, in another process and whatever ran before it", async () => {
  const replay = () => runSimulator("--from", "197", "--seeds", "4", "--json", "--trace");
  const [first, second] = [await replay(), await replay()];
  expect(first.length).toBeGreaterThan(1000);
  expect(second).toEqual(first);
  expect(first.filter((line) => line.startsWith('{"seed"')).map((line) => JSON.parse(line))).toEqual(
    runs.slice(196),
  );
  expect(new Set(runs.map(({ fingerprint }) => fingerprint)).size).toBe(runs.length);
});

test("a failure prints its seed and the command that replays it, and exits with 1", async () => {
  const plant = "boards: a rejection is not journaled";
  const printed = (await runSimulator("--plant", plant)).join("\n");
  const [report, seed] =
    /Seed (\d+) failed\. Replay it: npm run simulate -- --from \1 --seeds 1 .*\n.*/.exec(printed) ?? [];
  expect((await runSimulator("--from", seed, "--seeds", "1", "--plant", plant)).join("\n")).toContain(report);
});
