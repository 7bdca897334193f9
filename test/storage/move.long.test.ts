import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { dirname } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { backUp } from "#archive/backup";
import { cancelMove, move } from "#archive/move";
import { operatorReplica } from "#archive/repair";
import { restore } from "#archive/restore";
import { boardMachine } from "#authority/board/machine";
import { mistakeIn } from "#cli/mistakes";
import type { Member } from "#harness/cluster";
import { startLoad } from "#harness/load";
import { runLakefront } from "#harness/program";
import { type RedisServer, startRedis } from "#harness/redis";
import { startRedisCluster } from "#harness/redis-cluster";
import { lacks } from "#harness/tools";
import { until } from "#harness/until";
import { emptyHead } from "#journal/entry";
import { openStoreToRead } from "#journal/open";
import { objectsOf } from "#storage/checkpoint";
import { collect, collectNow } from "#storage/collector";
import { Committer } from "#storage/committer";
import { rootOf } from "./damage.ts";
import {
  acme,
  keyed,
  newFile,
  newFolder,
  newObjects,
  nodeOn,
  observe,
  rootAt,
  type Sample,
  settingsFor,
  startSample,
  withStore,
} from "./sample.ts";

const route = (from: string, to: string) => ({ from: settingsFor(from), to: settingsFor(to) });

// Each test goes on from where the one before left the data.
describe.skipIf(await lacks("redis-server"))("a move", () => {
  let source: Sample;
  let redis: RedisServer;
  let node: Member;
  beforeAll(async () => {
    [source, redis] = await Promise.all([startSample(), startRedis()]);
    for (const id of ["a", "b", "c"])
      await keyed(source.node, "wide", id, Date.now(), { id, text: randomBytes(525_000).toString("base64") });
  });

  async function runOutOfMemory(from: string) {
    await redis.command("FLUSHALL");
    await redis.command("CONFIG", "SET", "maxmemory", Number(await redis.info("used_memory")) + 1_500_000);
    expect(await move(route(from, redis.url)).catch(mistakeIn)).toMatch(/OOM.*--cancel/);
    await redis.command("CONFIG", "SET", "maxmemory", 0);
  }

  test("into a store that is in use, or into itself, seals nothing", async () => {
    await expect(move(route(source.journal, source.journal))).rejects.toThrow(/source's installation/);
    await runLakefront(["init", "--journal", redis.url]);
    await withStore(redis.url, (store) =>
      store.journal.quarantine(acme, { ...emptyHead, position: 1 }, "lost"),
    );
    await expect(move(route(source.journal, redis.url))).rejects.toThrow(/in use, by board acme/);
    expect((await keyed(source.node, "other", "a")).body.status).toBe("ok");
  });

  test("that fails can be cancelled: the running nodes serve again, and the target never will", async () => {
    await runOutOfMemory(source.journal);
    expect(await keyed(source.node, "other", "b")).toMatchObject({ status: 503, outcome: "refused" });
    await cancelMove(route(source.journal, redis.url));
    expect((await keyed(source.node, "other", "b")).body.status).toBe("ok");
    await expect(withStore(redis.url, async () => {})).rejects.toThrow(/cancelled/);
    await expect(move(route(source.journal, redis.url))).rejects.toThrow(/cancelled/);
  });

  test("under load keeps exactly the accepted writes, at their positions, and needs no resync", async () => {
    await redis.command("FLUSHALL");
    const feed = await source.node.changes("small");
    const { watermark } = await source.node.value("acme", "rows.get", { ids: [] });
    const tail = await source.node.changes("acme", watermark - 20);
    const accepted = new Map<string, number>();
    const load = startLoad(2, async (n) => {
      const { body, outcome } = await keyed(source.node, "busy", `${n}`);
      expect(outcome).not.toBe("uncertain");
      if (body.status === "ok") accepted.set(`${n}`, body.value.seq);
    });
    await load.advance(30);
    const { stdout } = await runLakefront(["move", "--journal", source.journal, "--target", redis.url]);
    expect(stdout).toMatch(/^Moved 6 boards, 1 realm/);
    await load.advance(4);
    const ids = Array.from({ length: await load.stop() }, (_, n) => `${n}`);
    expect(accepted.size).toBeLessThan(ids.length);

    node = await nodeOn(redis.url);
    const { rows } = await node.value("busy", "rows.get", { ids: ids.slice(0, accepted.size + 10) });
    expect(new Map(rows.map(({ id, _seq }) => [id, _seq]))).toEqual(accepted);
    expect(await observe(node, source.facts)).toEqual(source.seen);
    expect(await node.changes("small")).toEqual(feed);
    expect(await node.changes("acme", watermark - 20)).toEqual(tail);
    expect((await keyed(node, "acme", "sent before", source.facts.sentAt)).body.value.seq).toBe(
      watermark + 1,
    );
    await rootAt(node, source.root.used.sequence).run({ fence: {} });
  });

  test("that has finished can be repeated, but neither cancelled nor made to a second store", async () => {
    await source.node.kill();
    expect(await move(route(source.journal, redis.url))).not.toHaveProperty("tally");
    await expect(cancelMove(route(source.journal, redis.url))).rejects.toThrow(/has been opened/);
    await expect(move(route(source.journal, newFolder()))).rejects.toThrow(
      /sealed by a move to another store/,
    );
    await expect(withStore(source.journal, async () => {})).rejects.toThrow(/sealed/);
    expect((await keyed(node, "acme", "after")).body.status).toBe("ok");

    const sealed = await openStoreToRead(settingsFor(source.journal));
    expect(`${(await backUp(sealed, newFile())).tally}`).toMatch(/^6 boards/);
    await sealed.close();
    expect((await runLakefront(["verify", "--journal", source.journal])).stderr).toContain("sealed");
  });

  test("goes through Cluster and a folder with its quarantine, and is resumed after a failure", async () => {
    await node.kill();
    const [cluster, folder] = [(await startRedisCluster()).url, newFolder()];
    const before = await withStore(redis.url, async (store) => {
      await store.journal.quarantine(acme, { ...emptyHead, position: 900 }, "lost");
      return store.journal.read(acme, 45, 1 << 20);
    });
    await move(route(redis.url, cluster));
    await move(route(cluster, folder));
    await runOutOfMemory(folder);
    await move(route(folder, redis.url));
    expect(await withStore(redis.url, (store) => store.journal.read(acme, 45, 1 << 20))).toEqual(before);
    expect((await runLakefront(["verify", "--journal", redis.url])).stdout).toMatch(
      /^board acme: quarantined: lost\nVerified 5 boards, 1 realm.* 3 blocks/,
    );
  });
});

describe.skipIf(await lacks("redis-server"))("a move of a store whose objects lie outside it", () => {
  let source: Sample;
  let redis: RedisServer;
  let prefix: string;
  const prefixOf = (url: string) => withStore(url, async ({ installation }) => installation.objects);
  const verified = async (url: string) => (await runLakefront(["verify", "--journal", url])).code === 0;
  async function backUpSealed(url: string, file = newFile()) {
    const sealed = await openStoreToRead(settingsFor(url));
    await backUp(sealed, file).finally(() => sealed.close());
    return file;
  }
  async function expectServed(url: string) {
    const node = await nodeOn(url);
    expect(await observe(node, source.facts)).toEqual(source.seen);
    await node.kill();
    expect(await verified(url)).toBe(true);
  }
  async function stopHalfway() {
    await redis.command("FLUSHALL");
    await redis.command("CONFIG", "SET", "maxmemory", Number(await redis.info("used_memory")) + 1_000_000);
    expect(await move(route(source.journal, redis.url)).catch(mistakeIn)).toMatch(/OOM.*--cancel/);
    await redis.command("CONFIG", "SET", "maxmemory", 0);
  }
  beforeAll(async () => {
    [source, redis] = await Promise.all([startSample({ objects: newObjects() }), startRedis()]);
    prefix = await prefixOf(source.journal);
    await keyed(source.node, "wide", "a", Date.now(), { id: "a", text: "x".repeat(2_000_000) });
    await withStore(source.journal, (store) =>
      until("it is flushed", () => rootOf(store, { ...acme, name: "wide" })),
    );
  });

  test("that is cancelled leaves the prefix to the source, and a backup from meanwhile needs neither", async () => {
    await stopHalfway();
    const [file, restored] = [await backUpSealed(source.journal), newFolder()];
    await cancelMove(route(source.journal, redis.url));
    expect(await prefixOf(source.journal)).toBe(prefix);
    await expectServed(source.journal);
    await restore(file, settingsFor(restored));
    expect(await prefixOf(restored)).toBeUndefined();
    await expectServed(restored);
  });

  test("hands the prefix over, and then the source can neither commit nor collect", async () => {
    await redis.command("FLUSHALL");
    await withStore(source.journal, async (store) => {
      // As a node would be that was about to collect, with its objects in reach.
      const replica = operatorReplica(store, acme, boardMachine);
      await replica.read();
      const { stdout } = await runLakefront(["move", "--journal", source.journal, "--target", redis.url]);
      expect(stdout).toMatch(/ 0 objects to /);
      expect(stdout).toContain(`Its objects lie in ${prefix}\n`);
      const { checkpoint, pointer, root } = await withStore(redis.url, (moved) => rootOf(moved, acme));
      const knowledge = { latest: { checkpoint, pointer, root }, refresh: async () => {}, committed() {} };
      const committer = new Committer(replica.loader.storage, knowledge);
      const names = await store.objects.list(acme);
      expect(names.length).toBeGreaterThan(objectsOf(root).size + 1);
      await expect(collect(committer, 0)).rejects.toThrow(/sealed/);
      await expect(collectNow(committer)).rejects.toThrow(/sealed/);
      expect(await replica.rest()).toBe(false);
      expect(await store.objects.list(acme)).toEqual(names);
    });
    await source.node.kill();
    await expectServed(redis.url);
  });

  test("whose target has collected some is no longer backed up from its source", async () => {
    const node = await nodeOn(redis.url);
    await node.value("wide", "board.drop", { idempotencyKey: "drop" });
    await node.kill();
    await expect(backUpSealed(source.journal)).rejects.toThrow(/board wide .* is missing; a move has handed/);
  });

  test("copies them if it is given another place", async () => {
    const [folder, place] = [newFolder(), newObjects()];
    await runLakefront(["move", "--journal", redis.url, "--target", folder, "--objects", place]);
    expect(dirname(await prefixOf(folder))).toBe(place);
    rmSync(prefix.slice("file:".length), { recursive: true });
    await expectServed(folder);
  });
});
