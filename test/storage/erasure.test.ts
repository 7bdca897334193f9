import { beforeAll, describe, expect, test } from "vitest";
import { backUp } from "#archive/backup";
import { restoreBoard } from "#archive/restore-board";
import { verifyLog } from "#archive/verify";
import { Cluster, startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { placesHolding } from "#harness/stored-text";
import { lacks } from "#harness/tools";
import { hex } from "#harness/transit";
import { describeBytes, newRealm, putBlocks, sendTo } from "#harness/transit-realm";
import { until } from "#harness/until";
import { recordsOf, sealEntry } from "#journal/entry";
import { initJournal } from "#journal/open";
import { acme, keyed, newFile, newFolder, nodeOn, settingsFor, withStore } from "./sample.ts";

const secret = "4111-1111-1111-1111";
const everywhere = ["entry", "history", "root", "segments"];
// A table of more than a kibibyte lies in segments, and a smaller one in the root. No replaced object is collected.
const nodeFlags = [
  ...["--checkpoint-bytes-min", "4000", "--block-cache-bytes-max", "1048576"],
  ...["--collect-after-ms", "3600000"],
];

const lacksRedis = await lacks("redis-server");

describe.for([
  { name: "Redis", inRedis: true, objects: undefined },
  { name: "a folder", inRedis: false, objects: undefined },
  { name: "a journal and a folder of objects", inRedis: false, objects: "folder" as const },
])("in $name", ({ inRedis, objects }) => {
  const here = test.skipIf(inRedis && lacksRedis);
  let cluster: Cluster;
  beforeAll(async () => {
    const journal = inRedis ? (await startRedis()).url : undefined;
    cluster = await startCluster({ nodes: 1, journal, objects, nodeFlags });
    return () => cluster.kill();
  });

  here("a dropped board's values are in no object and no entry, and its keys still answer", () =>
    withStore(cluster.journal, async (store) => {
      const { router } = cluster;
      const log = { kind: "board", name: "doomed" } as const;
      const sentAt = Date.now();
      const write = (n: number) => keyed(router, log.name, `k${n}`, sentAt, { id: `${secret} ${n}`, secret });
      await router.value(log.name, "mutate.insert", { entity: "few", rows: [{ id: "a", secret }] });
      const receipt = (await write(0)).body;
      const rejected = await keyed(router, log.name, "again", sentAt, { id: `${secret} 0` });
      expect(rejected.body.error.message).toContain(secret);
      // Enough for a merge, which leaves its inputs behind.
      for (let n = 1; n < 90; n++) await write(n);
      await keyed(router, "bystander", "a", sentAt, { id: "a", secret });
      await until("the value lies everywhere", async () => {
        expect(await placesHolding(store, log, secret)).toEqual(everywhere);
        return true;
      });

      await router.value(log.name, "board.drop", { idempotencyKey: "drop" });
      expect(await placesHolding(store, log, secret)).toEqual([]);
      expect(await placesHolding(store, { ...log, name: "bystander" }, secret)).toEqual(["entry"]);
      expect(await verifyLog(store, log)).toHaveProperty("tally");
      await cluster.nodes[0].restart();
      const retried = await keyed(cluster.nodes[0], log.name, "k0", sentAt, { id: `${secret} 0`, secret });
      expect(retried.body).toEqual(receipt);
    }),
  );

  here("a deleted realm's values are in no object, no entry and no blob", () =>
    withStore(cluster.journal, async (store) => {
      const root = await newRealm({ journal: cluster.journal, url: cluster.nodes[0].url });
      const log = { kind: "realm", name: root.realm } as const;
      const [early, late] = [Buffer.from(secret), Buffer.from(`${secret}${secret}`)];
      await root.run({ create_resource: { resource: "files" } });
      await putBlocks(root, "files", { early });
      for (let n = 0; n < 20; n++) {
        const pid = await root.run({ spawn: { kind: "card", key: `${secret} ${n}`, state: hex(secret) } });
        await root.run(sendTo(pid, secret));
      }
      await putBlocks(root, "files", { late });
      const spellings = [secret, hex(secret), early.toString("base64").slice(0, 24)];
      const places = async () =>
        (await Promise.all(spellings.map((value) => placesHolding(store, log, value)))).flat();
      await until("the value lies everywhere", async () => {
        expect(await places()).toEqual(expect.arrayContaining(everywhere));
        return true;
      });

      const deleted = await runLakefront([
        "realm",
        "delete",
        "--realm",
        log.name,
        "--journal",
        cluster.journal,
      ]);
      expect(deleted).toMatchObject({ code: 0, stderr: "" });
      expect(await places()).toEqual([]);
      const digests = [early, late].map((bytes) => describeBytes(bytes).digest);
      expect(await store.blobs.get(log, digests)).toEqual([undefined, undefined]);
      expect(await verifyLog(store, log)).toHaveProperty("tally");
    }),
  );
});

test("a board that is restored from a backup which caught its drop unfinished has none of the deleted values", async () => {
  const [journal, file] = [newFolder(), newFile()];
  await initJournal(settingsFor(journal));
  const node = await nodeOn(journal);
  for (let n = 0; n < 30; n++) await keyed(node, "acme", `k${n}`, Date.now(), { id: `${n}`, secret });
  await withStore(journal, async (store) => {
    await until("it is flushed", async () => (await store.journal.read(acme, 0, 0)).checkpointPosition > 0);
    await node.stop();
    const { head } = await store.journal.read(acme, 0, 0);
    const [last] = (await store.journal.read(acme, head.position - 1, 1)).entries;
    const { identity, ...record } = JSON.parse(recordsOf(last)[0]);
    const verdicts = [{ kind: "dropped", sentAt: record.at }, { kind: "reopened" }];
    const records = verdicts.map((verdict) => JSON.stringify({ ...record, verdict }));
    await store.journal.append(acme, head, sealEntry(head, "drop", records), { writer: "test" });
    expect(await placesHolding(store, acme, secret)).toContain("segments");
    await backUp(store, file);

    const copy = { ...acme, name: "copy" };
    await restoreBoard(file, store, { board: "acme", as: copy.name });
    expect(await placesHolding(store, copy, secret)).toEqual([]);
    expect(await placesHolding(store, copy, "k3")).not.toEqual([]);
    expect(await verifyLog(store, copy)).toHaveProperty("tally");
  });
});

test("a drop whose erasure meets a damaged object stays uncertain, and says why", async () => {
  const journal = newFolder();
  await initJournal(settingsFor(journal));
  const flushingOnce = ["--checkpoint-bytes-min", "20000", "--block-cache-bytes-max", `${2 ** 26}`];
  const node = await new Cluster({ journal, nodeFlags: flushingOnce }).addNode("n1");
  // Too many cursors to lie in the root. They outlive a drop, so their segment must be rewritten.
  const mutations = Array.from({ length: 200 }, (_, n) => ({
    procedure: "mutate.insert",
    input: { rows: [{ id: `${n}` }], cursor: { source: `source ${n}`, position: 1 } },
  }));
  await node.value("acme", "mutate.many", { mutations });
  await withStore(journal, async (store) => {
    await until("it is flushed", async () => (await store.journal.read(acme, 0, 0)).checkpointPosition > 0);
    const segments = (await store.objects.list(acme)).filter((name) => name.endsWith(".segments"));
    await store.objects.delete(acme, segments);
  });
  expect((await node.rpc("acme", "board.drop", { idempotencyKey: "drop" })).body.error).toMatchObject({
    _tag: "OutcomeUncertain",
    message: expect.stringContaining("not yet erased: a stored object is missing or damaged"),
  });
});
