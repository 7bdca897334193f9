import { beforeAll, expect } from "vitest";
import { connectRealm } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { type RedisServer, startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { defineKind } from "#worker/index";
import {
  commandIn,
  freshRealm,
  range,
  startProgram,
  stateWhen,
  tapped,
  workersOfEachTest,
} from "./realms.ts";

const test = await testWith("redis-server");
const work = workersOfEachTest();

let redis: RedisServer;
let cluster: Cluster;
beforeAll(async () => {
  redis = await startRedis();
  cluster = await startCluster({ journal: redis.url });
});

/** A client that knows which node answered its latest command. */
function watched(access) {
  const latest = { reply: undefined };
  const runtime = tapped(async (request, forward) => {
    const delivery = await forward();
    if (commandIn(request) && delivery.status === 200) latest.reply = delivery;
    return delivery;
  });
  const servingNode = () => cluster.node(latest.reply.header("x-lakefront-served-by"));
  return { realm: connectRealm({ ...access, runtime }), servingNode };
}

test("10,000 transfers among 100 accounts, with nodes and workers killed throughout, apply once and in order", async () => {
  const { access } = await freshRealm(cluster);
  const { realm, servingNode } = watched(access);
  const startWorker = () => startProgram("worker", access, { kind: "account", heartbeatMs: 150 });
  const workers = await Promise.all(range(2).map(startWorker));
  const expected = range(100).map(() => ({ balance: 1000, sent: {}, received: {}, faults: [] }));

  const transfer = async (n: number) => {
    const from = n % 100;
    const to = (from + 1 + 7 * (Math.floor(n / 100) % 5)) % 100;
    const amount = 1 + ((n * 31) % 17);
    const index = expected[from].sent[to] ?? 0;
    expected[from].sent[to] = expected[to].received[from] = index + 1;
    expected[from].balance -= amount;
    expected[to].balance += amount;
    const sent = await realm.process("account", `${from}`).send({ to: `${to}`, amount, index });
    expect(sent).toMatchObject({ outcome: "accepted" });
    return sent.value;
  };

  const counts = () => realm.inspect("realm", {});
  for (const wave of range(10)) {
    const sends = range(1000).map((n) => transfer(1000 * wave + n));
    // A node dies with sends in flight, and a worker once its turns have begun.
    if (wave % 2 === 0) {
      await sends[100];
      await servingNode().restart();
    } else {
      await realm.process("account", "0").result(await sends[0]);
      const victim = (wave >> 1) % 2;
      await workers[victim].kill();
      workers[victim] = await startWorker();
    }
    await Promise.all(sends);
    await until("the workers have nearly caught up", async () => (await counts()).inputs < 500);
  }
  await until("all is delivered and consumed", async () => {
    const { inputs, pending_outputs } = await counts();
    return inputs + pending_outputs === 0;
  });
  await Promise.all(workers.map((worker) => worker.kill()));

  const states = await Promise.all(range(100).map((n) => realm.process("account", `${n}`).state()));
  expect(states.reduce((sum, { balance }) => sum + balance, 0)).toBe(100_000);
  expect(states).toEqual(expected);
}, 300_000);

test("a timer fires once, though Redis, every node, the router and the worker restarted after it was set", async () => {
  const { realm } = await freshRealm(cluster);
  const alarm = defineKind({
    name: "alarm",
    initial: () => [],
    onMessage(turn, message) {
      if (turn.origin.timer) turn.state.push(message);
      else turn.setTimer("ring", { afterMs: 0 }, "rang");
    },
  });
  const process = realm.process(alarm, "a");
  // With maintenance off nothing fires, however long the restart takes to begin.
  await realm.policy.change([{ set_maintenance: { enabled: false } }]);
  const first = await work(realm, [alarm]);
  await process.call("set");
  await first.stop();
  expect(await realm.inspect("realm", {})).toMatchObject({ timers: 1, inputs: 0 });

  await cluster.kill();
  await redis.restart();
  await cluster.restart();
  await realm.policy.change([{ set_maintenance: { enabled: true } }]);
  await work(realm, [alarm]);
  expect(await stateWhen(process, (rings) => rings.length > 0)).toEqual(["rang"]);
  expect(await realm.inspect("realm", {})).toMatchObject({ timers: 0, inputs: 0 });
});
