import { randomBytes } from "node:crypto";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { connect, connectRealm, type SavedWrite } from "#client/node";
import { Cluster, startCluster } from "#harness/cluster";
import { startLoad } from "#harness/load";
import { runLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { keysOf } from "#journal/redis/format";
import { openObjects } from "#objects/open";
import { newFolder, newObjects, withStore } from "../storage/sample.ts";
import { freshRealm } from "../transit/workers/realms.ts";
import { started } from "../transit/workflows/stage.ts";
import { seqOf } from "./stage.ts";

const test = await testWith("redis-server");
const lagMs = 2000;
const nodeFlags = ["--archive-lag-ms", `${lagMs}`, "--collect-after-ms", "500"];
const names = ["acme", "Mixed_Case", "third"];
const lagOf = async ({ nodes }: Cluster) =>
  1000 *
  Math.min(...(await Promise.all(nodes.map((node) => node.metric("lakefront_node_archive_lag_seconds")))));

test("with Redis destroyed under load, recover has every write older than the lag, and no retry is doubled or rejected", async () => {
  const redis = await startRedis();
  const cluster = await startCluster({ journal: redis.url, objects: "folder", nodes: 2, nodeFlags });
  const client = connect({ url: cluster.url, retry: { retryForMs: 0 } });
  const patient = connect({ url: cluster.url });
  const { access, realm } = await freshRealm(cluster);
  await started(realm);
  await seqOf(patient.board("gone").insert([{ id: "a" }]));
  await seqOf(patient.board("erased").insert([{ id: "a", secret: true }]));
  const through = await seqOf(patient.board("erased").delete(["a"]));

  const writes: { write: SavedWrite; id: string; seq?: number; answeredAt: number }[] = [];
  const load = startLoad(6, async (n) => {
    const board = client.board(names[n % names.length]);
    const input = { rows: [{ id: `${n}` }], idempotencyKey: `${n}`, sentAt: Date.now() };
    const { write } = (await board.prepare("mutate.insert", input)) as { write: SavedWrite<"mutate.insert"> };
    const result = await board.send(write);
    writes.push({
      write,
      id: `${n}`,
      seq: result.outcome === "accepted" ? result.value.seq : undefined,
      answeredAt: Date.now(),
    });
  });
  const begunAt = Date.now();
  await until("the load has outlasted the lag twice", () => Date.now() > begunAt + 2 * lagMs);
  // On a busy machine the nodes may miss their lag, but then their metric must say so.
  const { archivedBy } = await until("the metric is within the lag", async () => {
    const [askedAt, lag] = [Date.now(), await lagOf(cluster)];
    return lag <= lagMs && { archivedBy: askedAt - lag };
  });
  await seqOf(patient.board("gone").drop());
  await seqOf(patient.board("erased").eraseHistory(through));
  await load.advance(20);
  await redis.kill();
  await load.stop();
  await until("the metric shows that the archive is behind", async () => (await lagOf(cluster)) > lagMs);
  await cluster.kill();

  const journal = (await startRedis()).url;
  const recovered = await runLakefront([
    "recover",
    cluster.objects,
    "--journal",
    journal,
    "--objects",
    newObjects(),
  ]);
  expect(recovered).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^Recovered 5 boards, 1 realm.*revoked/s),
  });
  rmSync(join(cluster.folder, "objects"), { recursive: true });
  expect(await runLakefront(["verify", "--journal", journal])).toMatchObject({ code: 0 });
  const node = await new Cluster({ journal }).addNode("n1");
  const after = connect({ url: node.url });

  const idsIn = async (name: string) =>
    (await node.query(name, "SELECT id FROM items")).map(({ id }) => id).sort();
  const kept = new Set((await Promise.all(names.map(idsIn))).flat());
  const old = writes.filter(({ seq, answeredAt }) => seq && answeredAt < archivedBy);
  expect(old.length).toBeGreaterThan(0);
  expect(old.filter(({ id }) => !kept.has(id))).toEqual([]);
  expect(writes.filter(({ id, seq }) => seq && !kept.has(id))).not.toEqual([]);
  await Promise.all(
    writes.slice(-1000).map(async ({ write, id, seq }) => {
      expect(await after.board(write.board).send(write)).toMatchObject(
        kept.has(id)
          ? { outcome: "accepted", value: { seq: seq ?? expect.any(Number) } }
          : { outcome: "uncertain", error: { _tag: "HistoryReclaimed" } },
      );
    }),
  );
  expect(new Set((await Promise.all(names.map(idsIn))).flat())).toEqual(kept);

  expect(await seqOf(after.board("acme").insert([{ id: "new" }]))).toBeGreaterThan(writes.length);
  expect(await after.board("acme").changes(1)).toHaveProperty("resync");
  expect((await after.board("acme").find({ at: 1 })).rows).toHaveLength(1);
  await expect(after.board("gone").get(["a"])).rejects.toMatchObject({ _tag: "BoardDeleted" });
  await expect(after.board("erased").get(["a"], { at: 1 })).rejects.toMatchObject({
    _tag: "HistoryUnavailable",
  });
  const run = connectRealm({ ...access, url: node.url }).workflow("flow", "a");
  expect(await run.info()).toMatchObject({ status: "suspended" });
});

test("another node archives what a dead one wrote, and recover names a log whose objects are damaged", async () => {
  const cluster = await startCluster({ objects: "folder", nodes: 2, nodeFlags });
  const [writer, other] = cluster.nodes;
  for (const name of names) await writer.value(name, "mutate.insert", { rows: [{ id: "a" }] });
  await writer.kill();
  const diedAt = Date.now();
  await until("the other says that those writes are archived", async () => {
    const askedAt = Date.now();
    return askedAt - 1000 * (await other.metric("lakefront_node_archive_lag_seconds")) > diedAt;
  });
  await cluster.kill();
  const [prefix] = await openObjects(cluster.objects).folders("");
  const objects = openObjects(`${cluster.objects}/${prefix}`);
  const log = { kind: "board", name: "third" };
  await objects.delete(
    log,
    (await objects.list(log)).filter((name) => name.endsWith(".root")),
  );

  const journal = newFolder();
  const recover = (...flags: string[]) =>
    runLakefront(["recover", cluster.objects, "--journal", journal, ...flags]);
  expect(await recover()).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/board third is damaged.*--skip-damaged/s),
  });
  expect(await recover("--skip-damaged")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/Recovered 2 boards.*Left out board third/s),
  });
  const node = await new Cluster({ journal }).addNode("n1");
  expect((await node.value("Mixed_Case", "rows.get", { ids: ["a"] })).rows).toHaveLength(1);
  expect(await recover("--skip-damaged")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("it is in use"),
  });
});

test("recover can leave out a log whose segments fail their checksum, even after it has stopped at that log", async () => {
  const cluster = await startCluster({ objects: "folder", nodes: 1, nodeFlags });
  const [writer] = cluster.nodes;
  // Too large for the root to hold.
  const rows = [{ id: "a", text: randomBytes(32 * 1024).toString("hex") }];
  for (const name of names) await writer.value(name, "mutate.insert", { rows });
  const writtenAt = Date.now();
  await until(
    "those writes are archived",
    async () => Date.now() - (await lagOf(cluster)) > writtenAt + lagMs,
  );
  await cluster.kill();
  const [prefix] = await openObjects(cluster.objects).folders("");
  const objects = openObjects(`${cluster.objects}/${prefix}`);
  const log = { kind: "board", name: "acme" } as const;
  const name = (await objects.list(log)).find((name) => name.endsWith(".segments")) as string;
  const bytes = (await objects.get(log, name)) as Buffer;
  await objects.delete(log, [name]);
  await objects.put(log, name, bytes.fill(0, 100, 200));
  await objects.put({ kind: "board", name: "unmarked" }, name, bytes);

  const journal = newFolder();
  const recover = (...flags: string[]) =>
    runLakefront(["recover", cluster.objects, "--journal", journal, "--objects", cluster.objects, ...flags]);
  expect(await recover()).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/board acme is damaged.*checksum.*--skip-damaged/s),
  });
  const copy = (await openObjects(cluster.objects).folders("")).find((folder) => folder !== prefix);
  const recoverCopy = () => runLakefront(["recover", `${cluster.objects}/${copy}`, "--journal", newFolder()]);
  expect(await recoverCopy()).toMatchObject({ code: 1, stderr: expect.stringContaining("unfinished") });
  expect(await recover("--skip-damaged")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      /Recovered 2 boards.*Left out board acme.*checksum.*Left out board unmarked.*no marker/s,
    ),
  });
  expect(await runLakefront(["verify", "--journal", journal])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Verified 2 boards"),
  });
  expect(await recoverCopy()).toMatchObject({ code: 0, stdout: expect.stringContaining("2 boards") });
  const node = await new Cluster({ journal }).addNode("n1");
  for (const board of ["Mixed_Case", "third"])
    expect((await node.value(board, "rows.get", { ids: ["a"] })).rows).toMatchObject(rows);
});

test("recover has a board as it was last mended, and none of the histories that it lost before", async () => {
  const redis = await startRedis();
  const cluster = await startCluster({ journal: redis.url, objects: "folder", nodes: 1, nodeFlags });
  const [writer] = cluster.nodes;
  const mend = async () =>
    expect((await runLakefront(["accept-loss", "--all", "--journal", redis.url])).code).toBe(0);
  const log = { kind: "board", name: "acme" } as const;
  const write = async (id: string) => {
    await writer.value("acme", "mutate.insert", { rows: [{ id }] });
    const writtenAt = Date.now();
    await until("it is archived", async () => Date.now() - (await lagOf(cluster)) > writtenAt + lagMs);
  };
  await writer.value("acme", "mutate.insert", { rows: [{ id: "first" }] });
  for (const _ of [1, 2]) {
    await withStore(redis.url, async ({ journal }) =>
      journal.quarantine(log, (await journal.read(log, 0, 0)).head, "a failover"),
    );
    await mend();
  }
  await write("lost");
  await redis.command("DEL", keysOf(log).log, keysOf(log).index);
  await mend();
  await write("kept");
  await cluster.kill();

  const journal = newFolder();
  expect((await runLakefront(["recover", cluster.objects, "--journal", journal])).code).toBe(0);
  const node = await new Cluster({ journal }).addNode("n1");
  expect((await node.value("acme", "rows.find", {})).rows).toMatchObject([{ id: "kept" }]);
});
