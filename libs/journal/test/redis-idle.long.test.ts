import { randomBytes, randomUUID } from "node:crypto";
import { expect } from "vitest";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { type Entry, emptyHead, sealEntry } from "../src/entry.ts";
import { keysOf } from "../src/redis/format.ts";
import { initAndOpen } from "./fixtures.ts";

const test = await testWith("redis-server");
/** As of a board of many gibibytes that has been restored, which gives it the longest positions. */
const manifest = JSON.stringify({
  version: 3,
  root: ["1234567-0123456789abcdef.root", 123_456, 1_234_567, 4_294_967_295],
  epoch: 1_234_568,
  floor: 1_234_567,
});
const position = 1_800_000_000_000_000;

test("a log whose entries are all trimmed takes at most 1 KB of Redis, with the longest name and however many it had", async () => {
  // Syncing changes no size, and would be most of this test's time.
  const redis = await startRedis(["appendonly no"]);
  const { journal } = await initAndOpen(redis.url, { allowWeakDurability: true });
  // In one bucket, so that their catalog has the costlier encoding that it has in a large installation.
  const logs = [];
  while (logs.length < 200) {
    const log = { kind: "board", name: randomBytes(32).toString("hex") } as const;
    if (keysOf(log).bucket === 0) logs.push(log);
  }
  for (const [number, log] of logs.entries()) {
    const entries: Entry[] = [sealEntry(emptyHead, "0", ["r"], { incarnation: 1, position })];
    while (entries.length < (number % 20 === 0 ? 2100 : 40))
      entries.push(sealEntry(entries.at(-1).head, "id", ["r".repeat(100)]));
    const options = { writer: randomUUID(), claim: true };
    // As a realm does, which costs one more field.
    const last = { ...options, reclaimBelow: position };
    await Promise.all(
      entries.map((entry, at) =>
        journal.append(log, entries[at - 1]?.head ?? emptyHead, entry, at === 1 ? last : options),
      ),
    );
    expect(await journal.append(log, emptyHead, entries[0], options)).toEqual({ kind: "conflict" });

    const checkpoint = { id: randomBytes(8).toString("hex"), head: entries.at(-1).head, manifest };
    expect(await journal.commitCheckpoint(log, checkpoint, undefined)).toBe(true);
    await journal.trim(log, checkpoint.head.position);
  }

  // What deleting them frees is what they took, with none of the buffers that a comparison over time would count.
  const measure = `
    local function used() return string.match(redis.call('INFO', 'memory'), 'used_memory:(%d+)') end
    local keys = redis.call('KEYS', '*board*')
    used()
    local before = used()
    for _, key in ipairs(keys) do redis.call('DEL', key) end
    return {#keys, before - used()}`;
  await redis.command("CONFIG", "SET", "latency-tracking", "no");
  const [keys, freed] = (await redis.command("EVAL", measure, 0)) as number[];
  const slotBytes = 16; // In Redis's table of keys, which is at least half full when it has just grown.
  expect(keys).toBe(logs.length + 1);
  expect(freed / logs.length).toBeGreaterThan(manifest.length);
  expect(freed / logs.length + slotBytes).toBeLessThanOrEqual(1024);
});
