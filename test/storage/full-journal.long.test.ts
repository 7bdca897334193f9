import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { Program, runLakefront, scratchFolder } from "#harness/program";
import { type RedisServer, startRedis } from "#harness/redis";
import { succeed } from "#harness/succeed";
import { lacks } from "#harness/tools";
import { newRealm, putBlocks } from "#harness/transit-realm";
import { until } from "#harness/until";
import { expectEnded, expectNamed } from "./conditions.ts";
import { keyed } from "./sample.ts";

const lacksRedis = await lacks("redis-server");
const MiB = 1024 * 1024;
const text = (bytes: number) => randomBytes(bytes / 2).toString("hex");
const put = (cluster: Cluster, board: string, id: string) =>
  keyed(cluster.router, board, id, Date.now(), { id, text: text(100_000) });

async function fill(cluster: Cluster, board: string, rows: number) {
  const ids = Array.from({ length: rows }, (_, n) => `r${n}`);
  for (const id of ids) expect((await put(cluster, board, id)).body.status).toBe("ok");
  return ids;
}

/** Answers the first reply that is not a receipt. */
async function writeUntilRefused(cluster: Cluster, board: string) {
  for (let n = 0; n < 1000; n++) {
    const reply = await put(cluster, board, `r${n}`);
    if (reply.body.status !== "ok") return reply;
  }
  throw new Error("the journal never filled");
}

/** The boards `greedy` and `modest` have a row each, and the journal is full. */
async function expectSharesHeld(cluster: Cluster) {
  const remove = (board: string) =>
    cluster.router.rpc(board, "mutate.delete", { ids: ["a"], idempotencyKey: text(16) });
  let settled = 0;
  while (settled < 100 && (await remove("greedy")).outcome === "settled") settled++;
  expect(settled).toBeGreaterThan(10);
  expect(settled).toBeLessThan(50);
  expect((await remove("modest")).body.status).toBe("ok");
  await cluster.router.value("greedy", "board.drop", { idempotencyKey: "drop" });
  expect((await remove("unborn")).outcome).toBe("refused");
}

describe.skipIf(lacksRedis)("a Redis whose memory is full", () => {
  let redis: RedisServer;
  let cluster: Cluster;
  const stored = async (name: string) => JSON.stringify(await redis.contents(`*${name}*`)).length;
  const limit = (bytes: number) => redis.command("CONFIG", "SET", "maxmemory", bytes);

  beforeAll(async () => {
    redis = await startRedis();
    cluster = await startCluster({ nodes: 2, journal: redis.url });
  });

  test("lets a board be dropped, which makes room for the others", async () => {
    await fill(cluster, "hog", 60);
    await limit(Number(await redis.info("used_memory")) - 2 * MiB);
    await until(
      "it is full",
      async () => (await put(cluster, "other", text(8))).body.error?.message === "the journal is full",
    );
    await cluster.router.value("hog", "board.drop", { idempotencyKey: "drop" });
    expect(await stored("hog")).toBeLessThan(50_000);
    expect((await put(cluster, "other", "after")).body.status).toBe("ok");
  });

  test("gives back the memory of deleted rows", async () => {
    await limit(0);
    const [kept, ...ids] = await fill(cluster, "thinned", 30);
    await limit(1);
    await cluster.router.value("thinned", "mutate.delete", { ids, idempotencyKey: "delete" });
    await until("the rows have left Redis", async () => (await stored("thinned")) < 150_000);
    await cluster.nodes[0].restart();
    expect((await cluster.nodes[0].value("thinned", "rows.get", { ids: [kept, ...ids] })).rows).toHaveLength(
      1,
    );
  });

  test("lets a realm be deleted", async () => {
    await limit(0);
    const root = await newRealm(cluster);
    await root.run({ create_resource: { resource: "files" } });
    await putBlocks(root, "files", { a: Buffer.from(text(60_000)) });
    await limit(1);
    const deleted = await runLakefront(["realm", "delete", "--realm", root.realm, "--journal", redis.url]);
    expect(deleted).toMatchObject({ code: 0, stderr: "" });
    expect(await stored(root.realm)).toBeLessThan(5_000);
  });

  test("serves the reads, deletes and retries that arrive together with inserts, and refuses only those", async () => {
    await limit(0);
    const sentAt = Date.now();
    const ids = Array.from({ length: 20 }, (_, n) => `r${n}`);
    for (const id of ids) await keyed(cluster.router, "mixed", id, sentAt);
    await limit(1);
    const { router } = cluster;
    const replies = await Promise.all(
      ids.map((id) =>
        Promise.all([
          keyed(router, "mixed", `new ${id}`),
          router.rpc("mixed", "mutate.delete", { ids: [id], idempotencyKey: `delete ${id}` }),
          router.rpc("mixed", "rows.get", { ids: [id] }),
          keyed(router, "mixed", id, sentAt),
        ]),
      ),
    );
    expect(replies.map((group) => group.map(({ body }) => body.error?.message ?? "ok"))).toEqual(
      ids.map(() => ["the journal is full", "ok", "ok", "ok"]),
    );
  });

  test("holds a board to its share of the reserve, which leaves it its drop and the others theirs", async () => {
    await limit(0);
    for (const board of ["greedy", "modest"]) await keyed(cluster.router, board, "a");
    await limit(1);
    await expectSharesHeld(cluster);
    expect(await redis.command("KEYS", "*unborn*")).toEqual([]);
  });
});

test.skipIf(lacksRedis)(
  "a full Redis whose objects lie in a folder gets a log's whole tail back",
  async () => {
    const redis = await startRedis();
    const cluster = await startCluster({ nodes: 1, journal: redis.url, objects: "folder" });
    const stored = async (name: string) => JSON.stringify(await redis.contents(`*${name}*`)).length;
    const [[first, ...others]] = [await fill(cluster, "thinned", 8), await fill(cluster, "hog", 8)];
    expect(Math.min(await stored("thinned"), await stored("hog"))).toBeGreaterThan(800_000);
    await redis.command("CONFIG", "SET", "maxmemory", 1);
    expect((await put(cluster, "other", "a")).body.error.message).toBe("the journal is full");

    await cluster.router.value("hog", "board.drop", { idempotencyKey: "drop" });
    expect(await stored("hog")).toBeLessThan(2000);
    await cluster.router.value("thinned", "mutate.delete", { ids: [first], idempotencyKey: "delete" });
    await until("the tail has left Redis", async () => (await stored("thinned")) < 2000);
    await cluster.nodes[0].restart();
    const { rows } = await cluster.nodes[0].value("thinned", "rows.get", { ids: [first, ...others] });
    expect(rows).toHaveLength(others.length);
    await cluster.kill();
  },
);

/** These need Linux, with user namespaces open to ordinary users. Under CI=true they fail where they cannot run. */
function cannotRun(command: string, ...args: string[]) {
  if (process.env.CI === "true" || spawnSync(command, args).status === 0) return false;
  process.stderr.write(`Skipping tests of a full disk: \`${command} ${args.join(" ")}\` fails here\n`);
  return true;
}

/** A tmpfs that is mounted in a namespace of its own, and reached through the process that holds it. */
async function smallDisk(bytes: number) {
  const folder = scratchFolder();
  const script = `mount -t tmpfs -o size=${bytes} tmpfs "$0" && echo mounted && exec sleep 600`;
  const holder = new Program("unshare", ["-Urm", "sh", "-c", script, folder]);
  await holder.ready("the disk is mounted", () => holder.stdout.includes("mounted"));
  return `/proc/${holder.pid}/root${folder}`;
}

const writerOf = ({ nodes: [{ program }] }: Cluster) =>
  readFileSync(`/proc/${program.pid}/task/${program.pid}/children`, "utf8")
    .split(" ")
    .find((pid) => pid && readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("journal-writer"));

describe.skipIf(cannotRun("unshare", "-Urm", "mount", "-t", "tmpfs", "tmpfs", scratchFolder()))(
  "a disk that is full",
  () => {
    test("is named in a folder's refusals, crashes no writer, and has room again after a drop", async () => {
      const disk = await smallDisk(24 * MiB);
      const cluster = await startCluster({ nodes: 1, journal: `file:${disk}/journal` });
      const root = await newRealm(cluster);
      const writer = writerOf(cluster);
      for (const board of ["greedy", "modest"]) await keyed(cluster.router, board, "a");
      const { outcome, body } = await writeUntilRefused(cluster, "hog");
      expect([outcome, body.error.message]).toEqual(["refused", "the journal's disk is full"]);

      // Another program takes all that is left.
      const other = join(disk, "other");
      expect(() => writeFileSync(other, Buffer.alloc(24 * MiB))).toThrow(/ENOSPC/);
      await expectNamed(cluster, root, "journal_disk_full");
      expect((await cluster.router.value("hog", "rows.get", { ids: ["r0"] })).rows).toHaveLength(1);
      // It gives back less than the reserve.
      truncateSync(other, 8 * MiB);
      await expectSharesHeld(cluster);
      rmSync(other);

      await cluster.router.value("hog", "board.drop", { idempotencyKey: "drop" });
      await fill(cluster, "next", 8);
      await expectEnded(cluster, "journal_disk_full");
      expect([writer, writerOf(cluster)]).toEqual([expect.any(String), writer]);
    });

    test.skipIf(lacksRedis)("under Redis's append-only file is named, where Redis outlives it", async () => {
      const disk = await smallDisk(2 * MiB);
      const redis = await startRedis([`dir "${disk}"`, "appendfsync everysec"]);
      const weak = { journalFlags: ["--allow-weak-durability"], nodes: 1, journal: redis.url };
      const cluster = await startCluster(weak);
      await writeUntilRefused(cluster, "hog");
      expect((await put(cluster, "hog", "late")).body.error.message).toBe(
        "the journal cannot write to its disk",
      );
      await until("the node reports it", async () =>
        (await cluster.nodes[0].health()).conditions?.includes("journal_disk_failing"),
      );
    });
  },
);

test.skipIf(cannotRun("prlimit", "--version"))(
  "a folder whose file may not grow is named, and a write that it left in doubt applies once",
  async () => {
    const cluster = await startCluster({ nodes: 1, nodeFlags: ["--append-ms-max", "200"] });
    const root = await newRealm(cluster);
    const writer = writerOf(cluster);
    const limitFiles = async (bytes: number | string) => {
      for (const pid of [writer, cluster.nodes[0].program.pid])
        await succeed("prlimit", [`--pid=${pid}`, `--fsize=${bytes}:`]);
    };
    await limitFiles(statSync(join(cluster.journal.slice("file:".length), "data.mdb")).size + 50_000);
    const input = { rows: [{ id: "a", text: text(200_000) }], idempotencyKey: "a" };
    const { outcome, body } = await cluster.nodes[0].rpc("b", "mutate.insert", input);
    expect([outcome, body.error.message]).toEqual([
      "uncertain",
      expect.stringContaining("cannot write to its disk"),
    ]);
    // The limit is these processes' own, so doctor learns of it only from the node.
    await expectNamed(cluster, root, "journal_disk_failing", null);

    await limitFiles("unlimited");
    await expectEnded(cluster, "journal_disk_failing");
    await cluster.router.value("b", "mutate.insert", input);
    expect(await cluster.router.changes("b")).toHaveLength(1);
    expect(writerOf(cluster)).toBe(writer);
  },
);
