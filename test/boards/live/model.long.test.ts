import { expect, test } from "vitest";
import { startCluster } from "#harness/cluster";
import { smallCacheVariables } from "#harness/small-cache";
import { allNodesHealthy, servingNode } from "#harness/standing";
import { Trial } from "./trial.ts";

/** `LIVE_SEEDS=100-140` runs others. */
const [firstSeed, lastSeed] = (process.env.LIVE_SEEDS ?? "1-2").split("-").map(Number);
const seeds = Array.from({ length: lastSeed - firstSeed + 1 }, (_, n) => firstSeed + n);
const nodeFlags = ["--watch-poll-ms", "50", "--retain-records", "2"];

const steady = await startCluster({ auth: true, nodes: 1, nodeFlags });
// Its nodes flush at each write and cache next to nothing, so reads miss, and a node that lags loads a checkpoint.
const troubled = await startCluster({ auth: true, nodeFlags, env: smallCacheVariables });

test.each(seeds)("each live result is a fresh rows.find at its watermark, from seed %i", async (seed) => {
  const trial = new Trial(steady, seed);
  await trial.start(40, [steady.url]);
  for (let n = 0; n < 40; n++) {
    await trial.step();
    await trial.settle();
  }
  expect(await trial.finish()).toBeGreaterThan(100);
  for (const kind of ["run", "patch"])
    expect(await steady.nodes[0].metric("lakefront_node_live_refreshes_total", { kind })).toBeGreaterThan(40);
});

test.each(seeds)(
  "and so it is through killed nodes, a node that falls behind the log, and a drop, from seed %i",
  async (seed) => {
    await allNodesHealthy(troubled);
    const trial = new Trial(troubled, 1000 + seed);
    const serving = await servingNode(troubled, trial.board);
    const other = troubled.nodes.find((node) => node !== serving);
    await trial.start(16, [troubled.url, troubled.url, other.url]);
    const steps = async (count: number) => {
      for (let n = 0; n < count; n++) await trial.step();
    };

    await steps(4);
    await Promise.all([steps(4), serving.kill()]);
    await trial.settle();
    await serving.start();

    other.freeze();
    await steps(6);
    other.thaw();
    await trial.settle();

    await trial.dropAndReopen();
    await Promise.all([steps(4), other.restart()]);
    await trial.settle();
    await steps(4);
    expect(await trial.finish()).toBeGreaterThan(40);
  },
  180_000,
);
