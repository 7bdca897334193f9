import { afterAll, beforeAll, describe, expect } from "vitest";
import { commandStorage } from "#archive/log-storage";
import { startCluster } from "#harness/cluster";
import { startRedis } from "#harness/redis";
import { type S3Server, startS3, startS3Proxy } from "#harness/s3";
import { testWith } from "#harness/tools";
import { settingsFor } from "#harness/transit-realm";
import { until } from "#harness/until";
import type { LogId } from "#journal/journal";
import { openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { header } from "#protocol/headers";
import { decompress } from "#state/block";
import { isMarker } from "#storage/markers";
import { allObjectsOf } from "#storage/restore-points";
import { Random } from "../random.ts";
import { objectFaults } from "./object-faults.ts";
import { freeze, kill } from "./process-faults.ts";
import { Rig, realmName, rigTools } from "./rig.ts";
import { Round } from "./round.ts";
import { expectNoLie } from "./scenario.ts";
import { pointerIn, steps, stopAt } from "./storage-steps.ts";

const test = await testWith(...rigTools, "weed");

/** A read that has taken over a second holds a lease, which puts off a sweep for a minute. */
const sweepMsMax = 100_000;

let s3: S3Server;
beforeAll(async () => {
  s3 = await startS3();
  Object.assign(process.env, s3.env);
});

describe("with frequent flushes and collections", () => {
  const logs: LogId[] = [
    { kind: "board", name: "ledger" },
    { kind: "realm", name: realmName },
  ];
  let rig: Rig;
  let store: Store;
  beforeAll(async () => {
    rig = await Rig.start({
      journal: await startRedis(),
      objects: s3,
      nodes: 2,
      boards: [logs[0].name],
      hastyMs: 5000,
      nodeFlags: ["--checkpoint-bytes-min", "2000", "--collect-after-ms", "200", "--idle-ms", "1000"],
    });
    store = await openStore(settingsFor(rig.cluster.journal));
  });
  afterAll(async () => {
    await store?.close();
    await rig?.cluster.kill();
  });

  describe("and a node that caches only a few blocks", () => {
    beforeAll(async () => {
      const [node] = rig.cluster.nodes;
      const { args } = node;
      node.args = [...args, "--block-cache-bytes-max", "16384"];
      await node.restart();
      return () => Object.assign(node, { args }).restart();
    });

    for (const [seed, fault] of objectFaults.entries()) {
      test(`${fault.name}: no answer is a lie`, () => expectNoLie(rig, fault, seed));
    }
  });

  for (const [turn, [verb, strike]] of Object.entries({ killed: kill, frozen: freeze }).entries()) {
    for (const [number, step] of steps.entries()) {
      // Each step is met on the board in one turn, and on the realm in the other.
      const log = logs[(number + turn) % 2];
      test(`a node is ${verb} in a ${step.job} of the ${log.kind}, ${step.name}: the other goes on, and no answer is a lie`, () =>
        Round.run(rig, new Random(number), async (round) => {
          const stop = (index: number) => strike(rig.cluster.nodes[index]);
          const { struck: heal, release } = await stopAt(round, store, log, step, stop);
          round.note(verb);
          // The second mark is made by the sweep that deletes whatever the stopped node had uploaded.
          for (let marks = 0; marks < 2; marks++) {
            const { epoch } = await pointerIn(store, log);
            await until(
              "the other has collected",
              async () => (await pointerIn(store, log)).floor > epoch,
              sweepMsMax,
            );
          }
          release();
          await heal();
        }));
    }
  }

  test("after all that, a board at rest has no entry, and exactly the objects that its checkpoint names", async () => {
    const [log] = logs;
    const { stored, named } = await until("the board is at rest", async () => {
      const { root, mark } = await pointerIn(store, log);
      const { head, trimmedThrough } = await store.journal.read(log, 0, 0);
      if (mark || trimmedThrough < head.position) return undefined;
      const bytes = decompress(await store.objects.get(log, root[0]), root[2]);
      return {
        stored: (await store.objects.list(log)).filter((name) => !isMarker(name)),
        named: (await allObjectsOf(commandStorage(store, log), JSON.parse(String(bytes)))).add(root[0]),
      };
    });
    expect(new Set(stored)).toEqual(named);
  });
});

test("with the object store down, a warm board goes on to a tail of 16 MiB, and the rest are refused with the cause", async () => {
  const proxy = await startS3Proxy(s3);
  const cluster = await startCluster({
    journal: (await startRedis()).url,
    objects: { url: `${proxy.url}/outage`, env: proxy.env },
    nodes: 1,
    // A board is warm only in a cache that holds it.
    nodeFlags: ["--block-cache-bytes-max", "64000000", "--checkpoint-bytes-min", `${2 ** 20}`],
  });
  const { router, nodes } = cluster;
  const rowBytes = 2 ** 19;
  const row = (id: string) => ({ rows: [{ id, text: "x".repeat(rowBytes) }], idempotencyKey: id });
  // A retry with a later time of sending would need a record of its own.
  const headers = { [header.sentAt]: `${Date.now()}` };
  const insert = (board: string, id: string) => router.rpc(board, "mutate.insert", row(id), { headers });
  const store = await openStore(settingsFor(cluster.journal));
  const fill = async (name: string) => {
    for (const id of ["a", "b"]) expect(await insert(name, id)).toMatchObject({ status: 200 });
    await until(`${name} has been flushed`, () => pointerIn(store, { kind: "board", name }));
  };
  await fill("cold");
  await nodes[0].restart();
  await until("the router uses the node again", () => router.value("warm", "rows.get", { ids: [] }));
  await fill("warm");
  await store.close();

  proxy.isDown = true;
  const refusal = {
    outcome: "refused",
    body: {
      error: { _tag: "NodeUnavailable", message: expect.stringContaining("object store is unavailable") },
    },
  };
  const ids = Array.from({ length: (16 * 2 ** 20) / rowBytes }, (_, n) => `${n}`);
  for (const id of ids) expect(await insert("warm", id)).toMatchObject({ status: 200 });
  expect(await insert("warm", "past the bound")).toMatchObject(refusal);
  expect(await insert("warm", "a")).toMatchObject({ status: 200, body: { value: { seq: 1 } } });
  expect((await router.value("warm", "rows.get", { ids: ["a", "0"] })).rows).toHaveLength(2);
  for (const [procedure, input] of Object.entries({
    "rows.get": { ids: ["a"] },
    "query.execute": { sql: "SELECT 1" },
    "mutate.insert": row("a"),
    "mutate.resolve": { idempotencyKey: "a", sentAt: Date.now() },
  }))
    expect(await nodes[0].rpc("cold", procedure, input)).toMatchObject(refusal);
  const health = await fetch(`${nodes[0].url}/health`);
  expect([health.status, health.headers.get(header.conditions)]).toEqual([200, "objects_unavailable"]);

  proxy.heal();
  await until(
    "the warm board takes writes again",
    async () => (await insert("warm", "after")).status === 200,
  );
  expect(await insert("cold", "a")).toMatchObject({ status: 200, body: { value: { seq: 1 } } });
  await nodes[0].restart();
  const rows = await nodes[0].query("warm", "SELECT id FROM {{items}} ORDER BY _seq");
  expect(rows.map(({ id }) => id)).toEqual(["a", "b", ...ids, "after"]);
});
