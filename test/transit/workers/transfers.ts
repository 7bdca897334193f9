import { expect } from "vitest";
import { connectRealm } from "#client/node";
import type { Cluster } from "#harness/cluster";
import { scaledToCache } from "#harness/small-cache";
import { until } from "#harness/until";
import { commandIn, freshRealm, range, startProgram, tapped } from "./realms.ts";

/** A client that knows which node answered its latest command. */
function watched(cluster: Cluster, access) {
  const latest = { reply: undefined };
  const runtime = tapped(async (request, forward) => {
    const delivery = await forward();
    if (commandIn(request) && delivery.status === 200) latest.reply = delivery;
    return delivery;
  });
  const servingNode = () => cluster.node(latest.reply.header("x-lakefront-served-by"));
  return { realm: connectRealm({ ...access, runtime }), servingNode };
}

const waveSize = scaledToCache(1000);

/** Sends waves of transfers among 100 accounts. A node is killed in one wave, and a worker in the next. */
export async function expectTransfersExact(cluster: Cluster, waves: number) {
  const { access } = await freshRealm(cluster);
  const { realm, servingNode } = watched(cluster, access);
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
  for (const wave of range(waves)) {
    const sends = range(waveSize).map((n) => transfer(waveSize * wave + n));
    // A node dies with sends in flight, and a worker once its turns have begun.
    if (wave % 2 === 0) {
      await sends[waveSize / 10];
      await servingNode().restart();
    } else {
      await realm.process("account", "0").result(await sends[0]);
      const victim = (wave >> 1) % 2;
      await workers[victim].kill();
      workers[victim] = await startWorker();
    }
    await Promise.all(sends);
    await until("the workers have nearly caught up", async () => (await counts()).inputs < waveSize / 2);
  }
  await until("all is delivered and consumed", async () => {
    const { inputs, pending_outputs } = await counts();
    return inputs + pending_outputs === 0;
  });
  await Promise.all(workers.map((worker) => worker.kill()));

  const states = await Promise.all(range(100).map((n) => realm.process("account", `${n}`).state()));
  expect(states.reduce((sum, { balance }) => sum + balance, 0)).toBe(100_000);
  expect(states).toEqual(expected);
}
