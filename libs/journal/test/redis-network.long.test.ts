import { beforeAll, expect } from "vitest";
import { type RedisServer, startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { startToxiproxy } from "#harness/toxiproxy";
import { until } from "#harness/until";
import { initJournal } from "../src/open.ts";
import { failure, open, settingsFor, Writer } from "./fixtures.ts";

const test = await testWith("redis-server", "toxiproxy-server");

let redis: RedisServer;
let toxiproxy: Awaited<ReturnType<typeof startToxiproxy>>;

beforeAll(async () => {
  [redis, toxiproxy] = await Promise.all([startRedis(), startToxiproxy()]);
  await initJournal(settingsFor(redis.url));
});

async function proxiedWriter(journalTimeoutMs = 60_000) {
  const link = await toxiproxy.proxy(redis.url);
  const writer = new Writer(await open(link.url, { journalTimeoutMs }));
  await writer.add();
  return { link, writer, observer: new Writer(await open(redis.url), writer.log) };
}

test("an append whose reply is lost with its connection is uncertain, and is not sent again", async () => {
  const { link, writer, observer } = await proxiedWriter();
  await link.dropReplies();
  const outcome = writer.offer();
  await until("the entry lands", async () => (await observer.read()).head.position === 2);
  await redis.command("CONFIG", "RESETSTAT");
  await link.heal();
  expect(await outcome).toEqual(failure("uncertain", /no reply/));
  expect((await writer.read()).entries).toHaveLength(2);
  expect(await redis.info("cmdstat_evalsha")).toMatch(/^calls=1,/);
});

test("an append that meets silence is uncertain, and one that cannot connect is refused", async () => {
  const { link, writer, observer } = await proxiedWriter(2_000);
  await link.dropReplies();
  expect(await writer.offer()).toEqual(failure("uncertain", /timed out/));
  await link.cut();
  const late = new Writer(writer.store);
  expect(await late.offer()).toEqual(failure("refused", /ECONNREFUSED/));

  await link.heal();
  await until("it connects again", () => late.read());
  expect((await late.read()).head.position).toBe(0);
  expect((await observer.read()).head.position).toBe(2);
});

test("appends do not wait behind a slow object, blob or large entry", async () => {
  const { link, writer } = await proxiedWriter();
  const { store } = writer;
  const big = new Writer(store);
  const bytes = Buffer.alloc(4_000_000, "x");
  await big.add([bytes.toString()], { putBlobs: [{ key: "k", bytes }] });
  await store.objects.list(big.log);
  // At 100 kB a second each transfer takes 40 s, so none can end before the link is cut.
  for (const stream of ["upstream", "downstream"] as const)
    await link.add("bandwidth", stream, { rate: 100 });

  let ended = 0;
  const transfers = [
    store.objects.put(big.log, "1", bytes),
    store.blobs.get(big.log, ["k"]),
    big.read(),
    big.offer([bytes.toString()]),
  ].map((transfer) => transfer.finally(() => ended++));
  const settled = Promise.allSettled(transfers);
  for (let count = 0; count < 5; count++) await writer.add();
  expect(ended).toBe(0);
  await store.close();
  await settled;
});
