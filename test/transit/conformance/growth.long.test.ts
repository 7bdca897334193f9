import { expect, onTestFinished } from "vitest";
import { operatorReplica } from "#archive/repair";
import { realmMachine } from "#authority/realm/machine";
import { startCluster } from "#harness/cluster";
import { liveMebibytes, weighable } from "#harness/memory";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { newRealm, settingsFor, spawn } from "#harness/transit-realm";
import { until } from "#harness/until";
import { openStore } from "#journal/open";
import { keysOf } from "#journal/redis/format";
import { realmLog } from "#node/realms/realm-log";

const test = await testWith("redis-server");
const MiB = 2 ** 20;
const turnsPerBatch = 50;
const batchesInFlight = 8;

test("a process that has taken 100,000 turns costs only its state and what is retained: in memory, in the journal and at restart", async () => {
  const redis = await startRedis();
  const cluster = await startCluster({
    journal: redis.url,
    nodes: 1,
    nodeFlags: [
      ...["--retain-bytes", `${2 * MiB}`, "--early-command-ms-max", "60000"],
      ...["--checkpoint-bytes-min", `${MiB}`, "--collect-after-ms", "0"],
      // So that it is full whenever the node is weighed. A larger one swings by 10 MiB between merges.
      ...["--block-cache-bytes-max", `${MiB}`],
    ],
    env: weighable(),
  });
  const [node] = cluster.nodes;
  const root = await newRealm({ journal: redis.url, url: node.url });
  const pid = await spawn(root);

  let turns = 0;
  const stateAfter = (count: number) => count.toString(16).padStart(8, "0");
  const nextBatch = () =>
    Array.from({ length: turnsPerBatch }, () => [
      { send: { to: { pid }, value: "00" } },
      { turn: { pid, revision: turns, input: ++turns, state: stateAfter(turns) } },
    ]).flat();
  async function runUntil(goal: number) {
    while (turns < goal) {
      const sequences = Array.from({ length: batchesInFlight }, (_, n) => root.used.sequence + 1 + n);
      const replies = await Promise.all(
        sequences.map((sequence) =>
          root.submit(root.signCommand({ batch: { items: nextBatch() } }, { sequence })),
        ),
      );
      for (const { text } of replies) expect(text).toMatch(/^\{"position":\d+\}$/);
    }
  }
  const store = await openStore(settingsFor(redis.url));
  onTestFinished(() => store.close());
  /** The tail takes up to 2 MiB, by where the last flush happened to fall. */
  async function weighWithoutTail() {
    await until("the realm is flushed", () =>
      operatorReplica(store, realmLog(root.realm), realmMachine).rest(),
    );
    await until("the node has let go of the tail", async () => {
      await root.read({ process: pid });
      return (await node.metric("lakefront_node_cache_bytes")) < MiB / 8;
    });
    return liveMebibytes(node);
  }
  const atStart = await liveMebibytes(node);
  // By now the realm holds as many replies and outcomes as it ever will.
  await runUntil(66_000);
  const whenFull = await weighWithoutTail();
  await runUntil(100_000);

  // What stays is the segments, the retained history, the last tail and the records since.
  const { log } = keysOf({ kind: "realm", name: root.realm });
  expect(Number(await redis.command("HGET", log, "bytes"))).toBeGreaterThan(40 * MiB);
  await until("the journal holds no more than that", async () => {
    let bytes = 0;
    for (const key of (await redis.command("KEYS", `*:realm:${root.realm}*`)) as string[])
      bytes += Number(await redis.command("MEMORY", "USAGE", key, "SAMPLES", 0));
    expect(bytes).toBeLessThan(28 * MiB);
    return true;
  });

  // Keeping as little as 32 bytes a turn would add a mebibyte. A merge holds on to more while it runs.
  await until("the node has not grown", async () => {
    expect(await weighWithoutTail()).toBeLessThan(Math.min(whenFull + 1, atStart + 30));
    return true;
  });

  const sentByRedis = async () => Number(await redis.info("total_net_output_bytes"));
  await node.kill();
  const before = await sentByRedis();
  await node.start();
  expect(await root.read({ process: pid })).toMatchObject({
    process: { revision: 100_000, queued: 0 },
    state: stateAfter(100_000),
  });
  expect((await sentByRedis()) - before).toBeLessThan(24 * MiB);
}, 300_000);
