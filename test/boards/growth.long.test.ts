import { expect } from "vitest";
import { startCluster } from "#harness/cluster";
import { liveMebibytes, weighable } from "#harness/memory";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { keysOf } from "#journal/redis/format";

const test = await testWith("redis-server");
const MiB = 2 ** 20;

test("after a million updates to a thousand rows, the journal, the node and a cold start stay small", async () => {
  const redis = await startRedis();
  const { nodes } = await startCluster({
    journal: redis.url,
    nodes: 1,
    // By default the objects that were replaced in the last seconds stay, which is more the faster the machine is.
    nodeFlags: [
      ...["--retain-bytes", `${2 * MiB}`, "--keys-max", "500"],
      ...["--checkpoint-bytes-min", `${MiB}`, "--collect-after-ms", "0"],
    ],
    env: weighable(),
  });
  const [node] = nodes;
  const ids = Array.from({ length: 1000 }, (_, n) => `${n}`);
  await node.value("hot", "mutate.insert", { rows: ids.map((id) => ({ id, n: 0 })) });

  const tailBytes = async () => {
    const { log } = keysOf({ kind: "board", name: "hot" });
    const [bytes, flushed] = (await redis.command("HMGET", log, "bytes", "checkpointBytes")) as string[];
    return Number(bytes) - Number(flushed);
  };
  let round = 0;
  async function updateEveryRow(times: number) {
    for (const goal = round + times; round < goal; round++) {
      const mutations = Array.from({ length: 10 }, (_, part) => ({
        procedure: "mutate.update",
        input: {
          rows: ids.slice(part * 100, part * 100 + 100).map((id) => ({ id, n: round + 1 })),
          idempotencyKey: `${round}.${part}`,
        },
      }));
      expect((await node.rpc("hot", "mutate.many", { mutations })).outcome).toBe("settled");
      // The last two tails stay in the journal, and they would grow for as long as a slow flush took.
      if (round >= 950) await until("no flush is due", async () => (await tailBytes()) < MiB);
    }
    return liveMebibytes(node);
  }
  const afterATenth = await updateEveryRow(100);
  // Keeping as little as 8 bytes an update would add 7 MiB.
  expect((await updateEveryRow(900)) - afterATenth).toBeLessThan(5);

  // Some 70 MiB were appended. What stays is the retained history, the segments, the last tail and the records since.
  await until("the journal holds no more than that", async () => {
    let bytes = 0;
    for (const key of (await redis.command("KEYS", "*hot*")) as string[]) {
      bytes += Number(await redis.command("MEMORY", "USAGE", key, "SAMPLES", 0));
    }
    expect(bytes).toBeGreaterThan(MiB);
    expect(bytes).toBeLessThan(5 * MiB);
    return true;
  });

  await node.restart();
  const sentByRedis = async () => Number(await redis.info("total_net_output_bytes"));
  const before = await sentByRedis();
  expect((await node.value("hot", "node.stats", {})).board).toMatchObject({
    rows: 1000,
    keys: 500,
    watermark: 10_001,
  });
  expect((await sentByRedis()) - before).toBeLessThan(3 * MiB);
  expect(await node.query("hot", "SELECT sum(n) AS total FROM {{items}}")).toEqual([{ total: 1_000_000 }]);
}, 300_000);
