import { beforeAll, describe, expect, test } from "vitest";
import { Cluster, type Member } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { type RedisServer, startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { LmdbTable } from "#journal/embedded/lmdb-table";
import { keyOf } from "#journal/embedded/log-state";
import { initJournal } from "#journal/open";
import { keysOf } from "#journal/redis/format";
import { keyed, newFile, newFolder, settingsFor } from "./sample.ts";

const logOf = (name: string) => ({ kind: "board", name }) as const;
const read = (node: Member, board: string) => node.rpc(board, "rows.get", { ids: ["a"] });

/** One node that writes, and so has each board cached, and one that meets it only after the damage. */
async function startOn(journal: string) {
  await initJournal(settingsFor(journal));
  const cluster = new Cluster({ journal });
  const [warm, cold] = await Promise.all([cluster.addNode("warm"), cluster.addNode("cold")]);
  const run = (...args: string[]) => runLakefront([...args, "--journal", journal]);

  async function expectRefused(board: string, tag: string, damage: () => Promise<unknown>) {
    for (const key of ["a", "b"]) await keyed(warm, board, key);
    await damage();
    for (const node of [cold, warm]) {
      expect((await keyed(node, board, "c")).body.error?._tag).toBe(tag);
      expect((await read(node, board)).body.error?._tag).toBe(tag);
    }
    expect(await run("verify")).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(`board ${board}: damaged .* was removed`),
    });
    expect((await run("doctor")).stdout).toMatch(
      new RegExp(`^fail +board ${board}: damaged: .* was removed`, "m"),
    );
  }

  async function expectLossAccepted(board: string, sentBefore: number) {
    expect((await run("accept-loss", "--board", board)).code).toBe(0);
    expect((await keyed(cold, board, "a", sentBefore)).body.error._tag).toBe("HistoryReclaimed");
    expect((await keyed(warm, board, "new")).body.value.seq).toBeGreaterThan(2);
    expect((await run("verify")).code).toBe(0);
  }
  return { warm, cold, run, expectRefused, expectLossAccepted };
}

describe.skipIf(await lacks("redis-server"))("in Redis", () => {
  let redis: RedisServer;
  let scene: Awaited<ReturnType<typeof startOn>>;
  beforeAll(async () => {
    redis = await startRedis();
    scene = await startOn(redis.url);
  });

  test.each([
    ["all its keys", "whole", ({ log, index }) => ["DEL", log, index]],
    ["its head alone", "headless", ({ log }) => ["HDEL", log, "head"]],
    ["its entries and its name", "nameless", ({ log, catalog }) => ["DEL", log, catalog]],
  ])(
    "a board that has lost %s is named and refused, until the loss is accepted",
    async (_, board, commandFor) => {
      const sentBefore = Date.now();
      await scene.expectRefused(board, "LogQuarantined", () =>
        redis.command(...commandFor(keysOf(logOf(board)))),
      );
      expect(await scene.run("backup", newFile())).toMatchObject({
        code: 1,
        stderr: expect.stringContaining(board),
      });
      await scene.expectLossAccepted(board, sentBefore);
    },
  );

  test("a board whose keys are gone comes back from a backup under its own id", async () => {
    const file = newFile();
    await keyed(scene.warm, "saved", "a");
    await scene.run("backup", file);
    await redis.command("DEL", ...(await redis.command("KEYS", "*saved")));
    expect(await scene.run("restore", file, "--board", "saved", "--as", "saved")).toMatchObject({ code: 0 });
    for (const node of [scene.warm, scene.cold])
      expect((await read(node, "saved")).body.value.rows).toHaveLength(1);
  });

  test("running nodes follow each mend, though the board has lost later incarnations than its backup knew", async () => {
    const file = newFile();
    await keyed(scene.warm, "again", "a");
    await scene.run("backup", file);
    const [accept, restore] = [["accept-loss"], ["restore", file, "--as", "again"]];
    for (const [round, mend] of [accept, accept, restore, restore, accept].entries()) {
      await redis.command("DEL", ...(await redis.command("KEYS", "*again")));
      expect(await scene.run(...mend, "--board", "again")).toMatchObject({ code: 0 });
      expect((await read(scene.warm, "again")).body.value?.rows).toHaveLength(mend === restore ? 1 : 0);
      expect((await keyed(scene.warm, "again", `new ${round}`)).body.status).toBe("ok");
    }
  });

  test("a board that is whole but off the list is named, and no backup leaves it out", async () => {
    await keyed(scene.warm, "unlisted", "a");
    await redis.command("ZREM", keysOf(logOf("unlisted")).catalog, "unlisted");
    expect(await scene.run("verify")).toMatchObject({
      code: 1,
      stdout: expect.stringContaining("board unlisted: its name was removed"),
    });
    const file = newFile();
    await scene.run("backup", file);
    await scene.run("restore", file, "--board", "unlisted", "--as", "copy");
    expect((await read(scene.cold, "copy")).body.value.rows).toHaveLength(1);
  });

  test("a board that has lost its index is named and refused", () =>
    scene.expectRefused("unindexed", "LogCorrupt", () =>
      redis.command("DEL", keysOf(logOf("unindexed")).index),
    ));
});

test("in a folder, a board that has lost its head is named and refused, until the loss is accepted", async () => {
  const [journal, sentBefore] = [newFolder(), Date.now()];
  const scene = await startOn(journal);
  await keyed(scene.warm, "headless_too", "a");
  await scene.expectRefused("headless", "LogQuarantined", async () => {
    const table = new LmdbTable(journal.slice("file:".length), 60_000);
    await table.write((transaction) => transaction.remove(keyOf("log", logOf("headless"))));
    await table.close();
  });
  await scene.expectLossAccepted("headless", sentBefore);
});
