import { expect } from "vitest";
import { reservePort } from "#harness/ports";
import { startRedis, startTlsRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { markerText, newMarker } from "../src/marker.ts";
import { initJournal } from "../src/open.ts";
import { allBuckets, keysOf, markerKey } from "../src/redis/format.ts";
import { failure, initAndOpen, open, settingsFor, Writer } from "./fixtures.ts";

const test = await testWith("redis-server", "openssl");

async function writerOnRedis() {
  const redis = await startRedis();
  const writer = new Writer(await initAndOpen(redis.url));
  await writer.add();
  return { redis, writer };
}

test.each([
  ["appendonly no", "appendonly is no and must be yes"],
  ["appendfsync everysec", "appendfsync is everysec and must be always"],
  ["no-appendfsync-on-rewrite yes", "no-appendfsync-on-rewrite is yes and must be no"],
  ["maxmemory-policy volatile-lru", "maxmemory-policy is volatile-lru and must be noeviction"],
  ['rename-command CONFIG ""', "hides the settings"],
])("a Redis with %s is refused untouched, unless the risk is accepted", async (line, message) => {
  const redis = await startRedis([line]);
  await expect(initJournal(settingsFor(redis.url))).rejects.toThrow(message);
  expect(await redis.command("DBSIZE")).toBe(0);
  await new Writer(await initAndOpen(redis.url, { allowWeakDurability: true })).add();
  await expect(open(redis.url)).rejects.toThrow(message);
});

test.each([
  ["allkeys-lru", 'rename-command CONFIG ""'],
  ["allkeys-lfu", "user default on nopass ~* +@all -info"],
])("a Redis that evicts by %s is refused whatever is waived, also with %s", async (policy, hiding) => {
  const redis = await startRedis([`maxmemory-policy ${policy}`, hiding]);
  await expect(initJournal(settingsFor(redis.url, { allowWeakDurability: true }))).rejects.toThrow(
    `maxmemory-policy is ${policy} and must be noeviction`,
  );
  expect(await redis.command("DBSIZE")).toBe(0);
});

test("an object that fills the memory is stored whole, and the next leaves nothing unless it may use the reserve", async () => {
  const { redis, writer } = await writerOnRedis();
  const { log, store } = writer;
  const bytes = Buffer.alloc(20_000_000, "x");
  await redis.command("CONFIG", "SET", "maxmemory", Number(await redis.info("used_memory")) + 10_000_000);
  await store.objects.put(log, "1", bytes);
  await expect(store.objects.put(log, "2", bytes)).rejects.toMatchObject({ fault: "journal_full" });
  expect(await store.objects.list(log)).toEqual(["1"]);
  await store.objects.put(log, "3", Buffer.from("x"), { mayUseReserve: true });
  await writer.checkpoint("c");
  expect((await store.objects.get(log, "1"))?.equals(bytes)).toBe(true);
  await store.objects.delete(log, ["1"]);
  await until("there is room again", async () => (await writer.offer()).kind === "accepted");
});

test("a put that goes on after its object was deleted and begun again leaves no hole in it", async () => {
  const { writer } = await writerOnRedis();
  const { log, store } = writer;
  const bytes = Buffer.alloc(4 * 2 ** 20, "x");
  const { session } = store;
  const run = session.run.bind(session);
  let calls = 0;
  session.run = async (call) => {
    const reply = await run(call);
    if (++calls === 1) session.first = call;
    if (calls !== 2) return reply;
    await store.objects.delete(log, ["1"]);
    await run(session.first);
    return reply;
  };
  await expect(store.objects.put(log, "1", bytes)).rejects.toThrow(/deleted while/);
  expect([await store.objects.get(log, "1"), await store.objects.list(log)]).toEqual([undefined, ["1"]]);
  await store.objects.put(log, "1", bytes);
  expect((await store.objects.get(log, "1"))?.equals(bytes)).toBe(true);
});

test("settings are checked again on every new connection", async () => {
  const { redis, writer } = await writerOnRedis();
  await redis.command("CONFIG", "SET", "appendfsync", "no");
  await redis.command("CLIENT", "KILL", "TYPE", "normal");
  await expect(writer.read()).rejects.toThrow();
  expect(await writer.offer()).toEqual(failure("refused", /appendfsync is no/));
  await redis.command("CONFIG", "SET", "appendfsync", "always");
  await until("it connects again", () => writer.read());
  await writer.add();
});

test("appends are refused while Redis is dead, and all accepted ones outlive it", async () => {
  const { redis, writer } = await writerOnRedis();
  await writer.checkpoint(
    "c",
    await writer.add(["r"], { putBlobs: [{ key: "k", bytes: Buffer.from("v") }] }),
  );
  await writer.store.objects.put(writer.log, "1", Buffer.from("o"));
  await redis.kill();
  await expect(writer.store.ping()).rejects.toMatchObject({ name: "JournalUnavailable" });
  expect(await writer.offer()).toEqual(failure("refused", /ECONNREFUSED/));
  await redis.start();
  await until("it connects again", () => writer.read());
  await writer.add();
  await writer.expectAllStored();
  expect(await writer.store.blobs.get(writer.log, ["k"])).toEqual([Buffer.from("v")]);
  expect(await writer.store.objects.get(writer.log, "1")).toEqual(Buffer.from("o"));
  expect((await writer.read()).checkpoint?.id).toBe("c");
});

test("flushing the scripts costs no call", async () => {
  const { redis, writer } = await writerOnRedis();
  await redis.command("SCRIPT", "FLUSH");
  await writer.add();
  await writer.expectAllStored();
});

test("full memory refuses an append whole, while reading and trimming go on", async () => {
  const { redis, writer } = await writerOnRedis();
  await writer.checkpoint("c");
  await redis.command("CONFIG", "SET", "maxmemory", "1");
  const putBlobs = [{ key: "k", bytes: Buffer.from("v") }];
  expect(await writer.offer(["r"], { putBlobs })).toEqual(failure("refused", /OOM/));
  await writer.expectAllStored();
  expect(await writer.store.blobs.get(writer.log, ["k"])).toEqual([undefined]);
  await writer.store.journal.trim(writer.log, 1);
  expect((await writer.read()).trimmedThrough).toBe(1);
  await redis.command("CONFIG", "SET", "maxmemory", "0");
  await writer.add();
});

test("an error inside the script is uncertain, even one that would otherwise be a refusal", async () => {
  const { redis, writer } = await writerOnRedis();
  await redis.command("ACL", "SETUSER", "default", "-hset");
  expect((await writer.offer()).kind).toBe("uncertain");
});

test("a wiped store does not look like empty logs, even after a new init", async () => {
  const { redis, writer } = await writerOnRedis();
  await redis.command("FLUSHALL");
  await expect(writer.read()).rejects.toThrow(/wiped/);
  await expect(writer.store.ping()).rejects.toMatchObject({
    message: expect.stringContaining("wiped"),
    fault: "journal_replaced",
  });
  expect(await new Writer(writer.store).offer()).toEqual(failure("refused", /wiped/));
  expect(await redis.command("DBSIZE")).toBe(0);
  await initJournal(settingsFor(redis.url));
  await expect(writer.read()).rejects.toThrow(/holds installation .*, not /);
});

test("a store that lost markers is refused by init and left as it is", async () => {
  const { redis, writer } = await writerOnRedis();
  const { bucket } = keysOf(writer.log);
  await redis.command("DEL", ...((await redis.command("KEYS", `lf:{${(bucket + 1) % 256}}:*`)) as string[]));
  await expect(initJournal(settingsFor(redis.url))).rejects.toThrow("1 of 256 buckets have no marker");
  await writer.expectAllStored();
  await redis.command("DEL", ...allBuckets.map(markerKey));
  await expect(initJournal(settingsFor(redis.url))).rejects.toThrow("256 of 256 buckets have no marker");
  expect(await redis.command("KEYS", "*marker")).toEqual([]);
});

test.each([
  ["while marking buckets", ["creating", "creating"]],
  ["while opening them", allBuckets.map((bucket) => (bucket < 9 ? "open" : "creating"))],
] as const)("an init that was interrupted %s is finished by the next", async (_, statuses) => {
  const redis = await startRedis();
  const marker = newMarker("creating");
  await redis.command(
    "MSET",
    ...statuses.flatMap((status, bucket) => [markerKey(bucket), markerText({ ...marker, status })]),
  );
  await expect(open(redis.url)).rejects.toThrow(/init did not finish/);
  expect((await initAndOpen(redis.url)).installation.id).toBe(marker.id);
});

test("a later format is refused and left as it is", async () => {
  const redis = await startRedis();
  await redis.command("SET", markerKey(0), '{"format":3,"id":"x","status":"open"}');
  await expect(initJournal(settingsFor(redis.url))).rejects.toThrow(/format is not 1/);
  expect(await redis.command("DBSIZE")).toBe(1);
});

test("reading, or failing to append to, a log that does not exist stores nothing", async () => {
  const { redis, writer } = await writerOnRedis();
  const before = await redis.command("DBSIZE");
  const { store, head } = writer;
  const stranger = Object.assign(new Writer(store), { head });
  await stranger.read();
  await stranger.offer(["r"], { claim: true });
  await store.journal.releaseClaim(stranger.log, "first");
  await store.journal.trim(stranger.log, 9);
  await store.leases.renew(
    stranger.log,
    { owner: "o", id: "l" },
    { idleMs: 9, lifeMsMax: 9, perOwnerMax: 1 },
  );
  expect(await redis.command("DBSIZE")).toBe(before);
});

test("a page of logs is whole and in order when they crowd into one bucket", async () => {
  const { writer } = await writerOnRedis();
  const candidates = Array.from(
    { length: 8_000 },
    (_, index) => ({ kind: "realm", name: `r${index}` }) as const,
  );
  const logs = candidates.filter((log, index) => keysOf(log).bucket === 0 || index % 1_000 === 999);
  await Promise.all(logs.map((log) => new Writer(writer.store, log).add()));
  const listed = await writer.store.journal.list("realm", { prefix: "", after: "", limit: 25 });
  expect(listed.map(({ name }) => name)).toEqual(
    logs
      .map(({ name }) => name)
      .sort()
      .slice(0, 25),
  );
});

test("credentials and the database are honoured, and no error shows a password", async () => {
  const redis = await startRedis(["requirepass s3cret/@"], { password: "s3cret/@" });
  const url = (password: string, db: number) =>
    `redis://:${encodeURIComponent(password)}@${redis.address}/${db}`;
  await initAndOpen(url("s3cret/@", 2));
  await expect(open(url("s3cret/@", 0))).rejects.toThrow(/no installation/);
  await expect(open(url("s3cret/@", 99))).rejects.toThrow(/^(?!.*s3cret).*DB index is out of range/);
  await expect(open(url("s3cret", 2))).rejects.toThrow(/^(?!.*s3cret).*WRONGPASS/);
  await expect(open(redis.url)).rejects.toThrow(/NOAUTH/);
});

test("a Cluster whose slots have no master is named", async () => {
  const redis = await startRedis(["cluster-enabled yes", `cluster-port ${await reservePort()}`]);
  await expect(open(`redis+cluster://${redis.address}`)).rejects.toMatchObject({
    cause: { fault: "journal_cluster_down" },
  });
});

test("a Redis that is down or frozen at the start is named in one line", async () => {
  const url = `redis://127.0.0.1:${await reservePort()}`;
  await expect(open(url)).rejects.toThrow(`cannot use the journal at ${url}: connect ECONNREFUSED`);
  const redis = await startRedis();
  redis.program.freeze();
  await expect(open(redis.url, { journalTimeoutMs: 100 })).rejects.toThrow(/no answer in 100 ms|timed out/);
});

test("TLS verifies the server, and can present a client certificate", async () => {
  const redis = await startTlsRedis();
  const trusting = { journalCaFile: redis.certFile };
  await new Writer(await initAndOpen(redis.url, trusting)).add();
  await expect(open(redis.url)).rejects.toThrow(/self-signed certificate/);
  await expect(open(`rediss://localhost:${redis.port}`, trusting)).rejects.toThrow(/does not match/);
  await expect(open(`redis://${redis.address}`, trusting)).rejects.toThrow(/does not ask for TLS/);

  await redis.command("CONFIG", "SET", "tls-auth-clients", "yes");
  await expect(open(redis.url, trusting)).rejects.toMatchObject({ name: "OperatorError" });
  const identified = { ...trusting, journalCertFile: redis.certFile, journalKeyFile: redis.keyFile };
  await new Writer(await open(redis.url, identified)).add();
});
