import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { upgrade } from "#archive/upgrade";
import { startLoad } from "#harness/load";
import { runLakefront, scratchFolder } from "#harness/program";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { initJournal, openStoreToRead } from "#journal/open";
import { allBuckets, markerKey } from "#journal/redis/format";
import { acme, keyed, newFolder, nodeOn, settingsFor, withStore } from "../sample.ts";
import { loadFolder, loadRedis } from "../stores.ts";
import { expectServed, expectUpgraded, linesOf } from "./sample.ts";

const testWithRedis = await testWith("redis-server");

async function oldFolder() {
  const journal = newFolder();
  await loadFolder(journal, linesOf("folder.jsonl"));
  return journal;
}

async function stepsOf(journal: string, objects?: string) {
  const steps = [];
  await upgrade({ ...settingsFor(journal), objects }, (step) => steps.push(step));
  return steps;
}

test("a node waits on format 1, serves once it is raised, and goes on while its objects leave the journal", async () => {
  const journal = await oldFolder();
  await expect(withStore(journal, async () => {})).rejects.toThrow(
    "its format is 1: run `lakefront upgrade`",
  );
  const doctor = await runLakefront(["doctor", "--journal", journal]);
  expect(doctor.stdout).toMatch(/^fail +format: .*\n +remedy: run `lakefront upgrade`/m);
  const node = await nodeOn(journal);
  expect(await node.health()).toMatchObject({ ready: false, conditions: ["journal_needs_upgrade"] });
  expect(await node.rpc("acme", "rows.get", { ids: [] })).toMatchObject({ status: 503, outcome: "refused" });

  expect((await runLakefront(["upgrade", "--journal", journal])).stdout).toMatch(
    /from 1 to 2.*\nConverted 4 logs/,
  );
  await expectServed(node);
  await expectUpgraded(journal, "inside");
  await until("it is ready", async () => (await node.health()).ready);
  expect(await stepsOf(journal)).toEqual([{ kind: "converted", logs: 0 }]);

  const load = startLoad(4, async (n) => {
    expect(
      (await keyed(node, "busy", `n${n}`, Date.now(), { id: `n${n}`, text: "x".repeat(500) })).status,
    ).toBe(200);
  });
  await load.advance(40);
  const objects = `file:${scratchFolder()}`;
  expect((await stepsOf(journal, objects))[0]).toMatchObject({ kind: "moved" });
  await load.advance(40);
  const count = await load.stop();
  await expectUpgraded(journal, "outside", ["acme", "busy", "gone", "small", "shop"]);
  await node.restart();
  await expectServed(node);
  expect(await node.query("busy", "SELECT count(*) AS n FROM {{items}}")).toEqual([{ n: count }]);

  expect(await stepsOf(journal, objects)).toEqual([{ kind: "converted", logs: 0 }]);
  await expect(stepsOf(journal, `file:${scratchFolder()}`)).rejects.toThrow(
    /its objects lie in .*cannot be moved/,
  );
});

test("a place that does not work leaves the store as it was, for init and for upgrade", async () => {
  const file = join(scratchFolder(), "file");
  writeFileSync(file, "");
  const [empty, old] = [newFolder(), await oldFolder()];
  for (const args of [
    ["init", "--journal", empty],
    ["upgrade", "--journal", old],
  ]) {
    const { code, stderr } = await runLakefront([...args, "--objects", `file:${file}`]);
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/^lakefront: cannot use the object store at .*\n$/),
    ]);
  }
  await expect(withStore(empty, async () => {})).rejects.toThrow(/holds no installation/);
  await expect(withStore(old, async () => {})).rejects.toThrow(/its format is 1/);
});

test("two installations that are given one relative folder each get an absolute one of their own", async () => {
  const cwd = scratchFolder();
  const places = [];
  for (const journal of [newFolder(), newFolder()]) {
    await runLakefront(["init", "--journal", journal, "--objects", "file:objects"], { cwd });
    const again = await initJournal({ ...settingsFor(journal), objects: `file:${cwd}/objects` });
    places.push(again.installation.objects);
  }
  expect(places.sort()).toEqual(readdirSync(join(cwd, "objects")).map((id) => `file:${cwd}/objects/${id}`));
});

test("a quarantined log is named and left, and the others are converted", async () => {
  const journal = await oldFolder();
  const store = await openStoreToRead(settingsFor(journal));
  await store.journal.quarantine(acme, (await store.journal.read(acme, 0, 0)).head, "lost writes");
  await store.close();
  expect((await stepsOf(journal)).slice(1)).toEqual([
    { kind: "leftStopped", log: acme, problem: "quarantined: lost writes" },
    { kind: "converted", logs: 3 },
  ]);
});

testWithRedis(
  "each change of Redis's markers that was cut short is finished, and nodes serve meanwhile",
  async () => {
    const redis = await startRedis();
    await loadRedis(redis, linesOf("redis.jsonl"));
    const node = await nodeOn(redis.url);
    const changeSome = async (count: number, change: (marker) => object) => {
      const text = JSON.stringify(change(JSON.parse((await redis.command("GET", markerKey(0))) as string)));
      await redis.command(
        "MSET",
        ...allBuckets.slice(0, count).flatMap((bucket) => [markerKey(bucket), text]),
      );
    };
    const markers = async () =>
      new Set((await redis.command("MGET", ...allBuckets.map(markerKey))) as string[]);

    await changeSome(1, (marker) => ({ ...marker, format: 2 }));
    await expect(withStore(redis.url, async () => {})).rejects.toThrow("lakefront upgrade");
    expect((await stepsOf(redis.url))[0]).toEqual({ kind: "raised", from: 1, to: 2 });
    await expectUpgraded(redis.url, "inside");

    // The node finds the first bucket changed by itself, as it reads the time there.
    const objects = `file:${scratchFolder()}`;
    await changeSome(1, (marker) => ({ ...marker, objects, movingObjects: true }));
    await expectServed(node);
    await until("the node has changed the other markers", async () => (await markers()).size === 1);
    await node.restart();
    await expectServed(node);
    expect((await runLakefront(["doctor", "--journal", redis.url])).stdout).toMatch(
      /^warn +objects: some still lie/m,
    );
    await node.kill();
    await stepsOf(redis.url);

    await changeSome(256, (marker) => ({ ...marker, movingObjects: true }));
    await changeSome(255, (marker) => ({ ...marker, movingObjects: undefined }));
    await stepsOf(redis.url);
    expect([...(await markers())]).toEqual([expect.not.stringContaining("moving")]);
    await expectUpgraded(redis.url, "outside");
    expect(await redis.command("KEYS", "*:objects:*")).toEqual([]);
    expect(await redis.command("KEYS", "*:chunks:*")).toEqual([]);
    await node.start();
    await expectServed(node);
  },
);
