import { randomBytes } from "node:crypto";
import { expect } from "vitest";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { isIntact, sealEntry } from "../src/entry.ts";
import { stagePieces } from "../src/redis/append.ts";
import { keysOf } from "../src/redis/format.ts";
import { initAndOpen, Writer } from "./fixtures.ts";

const test = await testWith("redis-server");
const MiB = 2 ** 20;
const large = () => [randomBytes(2.25 * MiB).toString("hex"), "second"];

async function logOnRedis() {
  const redis = await startRedis();
  const writer = new Writer(await initAndOpen(redis.url));
  await writer.add();
  const key = keysOf(writer.log).log;
  const pieces = async () =>
    ((await redis.command("HKEYS", key)) as string[]).filter((name) => /\.|staged/.test(name)).sort();
  return { redis, writer, key, pieces };
}

test("a large entry is stored a mebibyte at a time, read whole, and trimmed whole", async () => {
  const { redis, writer, key, pieces } = await logOnRedis();
  const before = writer.head;
  await writer.add(large());
  expect(await pieces()).toEqual(["3.0", "3.1", "3.2", "3.3", "3.4"]);
  expect(await redis.command("HSTRLEN", key, "3.0")).toBe(MiB);

  // A late copy finds the head moved, and touches nothing.
  const late = await writer.store.journal.append(writer.log, before, writer.entries[1], { writer: "first" });
  expect(late).toEqual({ kind: "conflict" });
  await writer.add();
  const { entries } = await writer.read();
  expect(entries.map(({ head }) => head)).toEqual(writer.entries.map(({ head }) => head));
  expect(entries.every(isIntact)).toBe(true);

  await writer.checkpoint("c");
  await writer.store.journal.trim(writer.log, writer.head.position);
  expect(await pieces()).toEqual([]);
});

test.for([[["small"]], [large()]])(
  "the pieces of a writer that died go with the next append",
  async ([records]) => {
    const { writer, pieces } = await logOnRedis();
    const entry = sealEntry(writer.head, "dead", [...large(), ...large()]);
    await stagePieces(writer.store.session, writer.log, {
      expected: writer.head,
      entry,
      writer: "dead",
    });
    expect(await pieces()).toContain("5.0");
    expect((await writer.read()).entries).toHaveLength(1);

    await until("its claim has run out", async () => (await writer.offer(records)).kind === "accepted");
    expect((await pieces()).filter((name) => !name.startsWith("3."))).toEqual([]);
    expect((await writer.read()).entries.map(isIntact)).toEqual([true, true]);
  },
);

test("an entry whose pieces another writer has replaced is not appended", async () => {
  const { redis, writer, key } = await logOnRedis();
  const { session } = writer.store;
  const run = session.run.bind(session);
  let calls = 0;
  session.run = async (call) => {
    if (++calls === 3) await redis.command("HSET", key, "staged", `1 3 ${"0".repeat(64)} ${2 * MiB}`);
    return run(call);
  };
  expect(await writer.offer(large())).toEqual({ kind: "deferred" });
  expect((await writer.read()).head.position).toBe(1);
});

test("an entry that has lost a piece is damaged, not short", async () => {
  const { redis, writer, key } = await logOnRedis();
  await writer.add(large());
  await redis.command("HDEL", key, "3.4");
  expect((await writer.read()).entries.map(isIntact)).toEqual([true, false]);
});
