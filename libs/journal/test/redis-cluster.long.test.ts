import { beforeAll, expect } from "vitest";
import { startRedis } from "#harness/redis";
import { startRedisCluster } from "#harness/redis-cluster";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { initJournal } from "../src/open.ts";
import { keysOf } from "../src/redis/format.ts";
import type { Store } from "../src/store.ts";
import { failure, open, settingsFor, Writer } from "./fixtures.ts";

const test = await testWith("redis-server");

let cluster: Awaited<ReturnType<typeof startRedisCluster>>;

beforeAll(async () => {
  cluster = await startRedisCluster();
  await initJournal(settingsFor(cluster.url));
});

async function slotOf(writer: Writer) {
  return Number(await cluster.masters[0].command("CLUSTER", "KEYSLOT", keysOf(writer.log).log));
}

function writerOn(store: Store, masterIndex: number) {
  return until("a log falls on that master", async () => {
    const writer = new Writer(store);
    return (await cluster.ownerOf(await slotOf(writer))) === cluster.masters[masterIndex] && writer;
  });
}

test("one member's address is enough, and the wrong scheme is told the right one", async () => {
  const [member] = cluster.masters;
  await (await writerOn(await open(`redis+cluster://${member.address}`), 2)).add();
  await expect(open(member.url)).rejects.toThrow("redis+cluster://");
});

test("every master's settings are checked", async () => {
  const weak = cluster.masters[2];
  await weak.command("CONFIG", "SET", "appendfsync", "everysec");
  await expect(open(cluster.url)).rejects.toThrow(`${weak.address}: appendfsync is everysec`);
  await weak.command("CONFIG", "SET", "appendfsync", "always");
});

test("appends are accepted, once each, at every stage of their slot's migration", async () => {
  const writer = await writerOn(await open(cluster.url), 0);
  await writer.add();
  const [source] = cluster.masters;
  const refusals = async () => String(await source.command("INFO", "errorstats"));
  let waiting: Promise<unknown> | undefined;
  await cluster.migrate(await slotOf(writer), async (keysLeft) => {
    if (keysLeft === 0) {
      await waiting;
      await writer.add();
    } else if (!waiting) {
      const before = await refusals();
      const append = writer.add();
      const count = writer.entries.length;
      await until(
        "the append ends or is turned away",
        async () => writer.entries.length > count || (await refusals()) !== before,
      );
      if (writer.entries.length === count) waiting = append;
    }
  });
  await writer.add();
  await writer.expectAllStored();
  for (const code of ["TRYAGAIN", "ASK", "MOVED"]) expect(await refusals()).toContain(`errorstat_${code}:`);
});

test("an append that replaces a log's only blob is whole while its slot is moving", async () => {
  const writer = await writerOn(await open(cluster.url), 0);
  const { store, log } = writer;
  const blob = (key: string) => [{ key, bytes: Buffer.from(key) }];
  await writer.add(["r"], { putBlobs: blob("old") });
  // With a lease, every key that the append declares exists, so it runs on the source.
  await store.leases.open(
    log,
    { owner: "o", id: "l" },
    { position: 1, subject: "" },
    { idleMs: 600_000, lifeMsMax: 600_000, perOwnerMax: 1 },
  );
  await cluster.migrate(await slotOf(writer), async () => {
    if (writer.head.position === 1) await writer.add(["r"], { deleteBlobs: ["old"], putBlobs: blob("new") });
  });
  expect(await store.blobs.get(log, ["old", "new"])).toEqual([undefined, Buffer.from("new")]);
});

test("a put, a commit and a trim of every entry are each whole across their slot's migration", async () => {
  const writer = await writerOn(await open(cluster.url), 0);
  const { store, log } = writer;
  const bytes = Buffer.alloc(2_500_000, "o");
  await writer.checkpoint("first", await writer.add());
  await store.objects.put(log, "1", Buffer.from("old"));
  const next = { id: "second", head: writer.head, manifest: "" };
  const refusals = async () => String(await cluster.masters[0].command("INFO", "errorstats"));
  let calls: Promise<unknown[]> | undefined;
  await cluster.migrate(await slotOf(writer), async () => {
    if (calls) return;
    const before = await refusals();
    await store.objects.delete(log, ["1"]);
    calls = Promise.all([
      store.journal.commitCheckpoint(log, next, "first"),
      store.objects.put(log, "2", bytes),
      store.journal.trim(log, 1),
    ]);
    await until("a call is turned away", async () => (await refusals()) !== before);
  });
  expect((await calls)?.[0]).toBe(true);
  expect(await writer.read()).toMatchObject({ head: writer.head, trimmedThrough: 1, checkpoint: next });
  expect(await store.objects.list(log)).toEqual(["2"]);
  expect((await store.objects.get(log, "2"))?.equals(bytes)).toBe(true);
});

test("a silent first address does not keep the journal from opening", async () => {
  const silent = await startRedis();
  silent.program.freeze();
  const url = cluster.url.replace("://", `://${silent.address},`);
  await new Writer(await open(url, { journalTimeoutMs: 3_000 })).add();
});

test("a dead master stops only its own logs, until it is back", async () => {
  const store = await open(cluster.url);
  const [stopped, spared] = [await writerOn(store, 0), await writerOn(store, 1)];
  await stopped.add();
  await cluster.masters[0].kill();
  await expect(stopped.read()).rejects.toThrow();
  expect(await stopped.offer()).toEqual(failure("refused", /ECONNREFUSED/));
  await spared.add();
  await cluster.masters[0].start();
  await until("its logs are back", () => stopped.read());
  await stopped.add();
  await stopped.expectAllStored();
});

test("the journal follows a replica that takes over from a dead master", async () => {
  const writer = await writerOn(await open(cluster.url), 2);
  const replica = await cluster.addReplica(cluster.masters[2]);
  expect(await replica.command("CLUSTER", "INFO")).toContain("cluster_slots_assigned:16384");
  await writer.add();
  await until(
    "the replica has the entry",
    async () => ((await replica.command("KEYS", keysOf(writer.log).log)) as string[]).length,
  );
  await cluster.masters[2].kill();
  await cluster.promote(replica);
  await until("the journal reaches the new master", () => writer.read());
  await writer.add();
  await writer.expectAllStored();
});

test("one wiped shard does not look like empty logs", async () => {
  const store = await open(cluster.url);
  const [wiped, spared] = [await writerOn(store, 1), await writerOn(store, 2)];
  await wiped.add();
  await cluster.masters[1].command("FLUSHALL");
  await expect(wiped.read()).rejects.toThrow(/wiped/);
  await expect(store.ping()).rejects.toThrow(/wiped/);
  await spared.add();
  await expect(initJournal(settingsFor(cluster.url))).rejects.toThrow(/part of it was wiped/);
  expect(await cluster.masters[1].command("DBSIZE")).toBe(0);
});
