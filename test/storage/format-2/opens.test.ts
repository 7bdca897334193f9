import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { recover } from "#archive/recover";
import { restore } from "#archive/restore";
import { connect, memoryStorage } from "#client/node";
import { postgresUrl, startPostgres } from "#harness/postgres";
import { startRedis } from "#harness/redis";
import { lacks } from "#harness/tools";
import { skewClock, withControlledTime } from "#harness/transit-time";
import { until } from "#harness/until";
import { workersOfEachTest } from "../../transit/workers/realms.ts";
import { completed } from "../../transit/workflows/stage.ts";
import { newFolder, newObjects, reading, settingsFor, soundLogs } from "../sample.ts";
import { loadFolder, loadObjects, loadRedis, storedFile, storedLines } from "../stores.ts";
import {
  objectsPlace,
  observe,
  observeFeeds,
  observeTail,
  orderWorkflow,
  raceWorkflow,
  realmAt,
  type Served,
  serve,
} from "./questions.ts";

const linesOf = (name: string) => storedLines(2, name);
/**
 * Answers are matched as subsets, so that a later release may add a field. An entity that is `{}` there has rows in the tail.
 * The backup and the objects are those of the installation in Redis. PostgreSQL's was moved there from the folder.
 */
const [inFolder, inRedis] = linesOf("expected.jsonl");
const work = workersOfEachTest();

async function storedFolder() {
  const url = newFolder();
  await loadFolder(url, linesOf("folder.jsonl"));
  return url;
}

function storedObjects() {
  const url = newObjects();
  loadObjects(url, linesOf("objects.jsonl"));
  return url;
}

async function restoredBackup() {
  const url = newFolder();
  await restore(storedFile(2, "sample.backup"), { ...settingsFor(url), objects: newObjects() });
  return url;
}

async function served(...args: Parameters<typeof serve>) {
  const node = await serve(...args);
  onTestFinished(() => node.kill());
  return node;
}

/** The stored rules, indexes, sequence and cursor still decide new writes. */
async function expectRulesHold(node: Served) {
  const insert = async (entity: string, row: object, more = {}, token?: string) => {
    const { body } = await node.rpc("acme", "mutate.insert", { entity, rows: [row], ...more }, { token });
    return body.error?._tag ?? body.value;
  };
  expect(await insert("users", { id: "eve", email: "ann@example.com" })).toBe("UniqueViolation");
  expect(await insert("users", { id: "eve" })).toBe("MissingValue");
  expect(await insert("issues", { id: "new", owner: "nobody" })).toBe("ReferenceViolation");
  expect(await insert("issues", { id: "new", legacy: "x" })).toBe("UnknownColumn");
  expect(await insert("issues", { id: "new", owner: "ann" }, {}, await node.userToken("bob"))).toBe(
    "PolicyDenied",
  );
  const cursor = { source: "import", position: 9, previous: 8 };
  expect(await insert("issues", { id: "new" }, { cursor })).toBe("CursorGap");
  const numbered = { next: { new: { number: "issues" } }, returning: true };
  expect((await insert("issues", { id: "new" }, numbered)).values).toEqual({ new: { number: 2 } });

  await node.value("acme", "mutate.delete", { entity: "users", ids: ["ann", "bob"] });
  expect((await node.value("acme", "rows.find", { entity: "issues" })).rows).toMatchObject([
    { id: "new", state: "open" },
  ]);
}

async function expectRunGoesOn(node: Served, { wasRestored }: { wasRestored: boolean }) {
  const [realm, ran] = [realmAt(node), []];
  const run = realm.workflow("order", "waiting");
  if (wasRestored) {
    expect((await run.info()).status).toBe("suspended");
    expect(await run.retry()).toMatchObject({ outcome: "accepted" });
  }
  const worker = await work(realm, [], { workflows: [orderWorkflow(ran)] });
  expect(await run.signal("approval", { by: "bob" })).toMatchObject({ outcome: "accepted" });
  expect(await completed(run)).toEqual({ shelf: "é7", charged: 700, by: "bob" });
  expect(ran).toEqual(["ship"]);
  await worker.stop();
}

async function expectServed(url: string, stored, { wasRestored = false, hasTail = true } = {}) {
  const { facts, seen, tail, feeds } = stored;
  const logs = stored.logs.filter((name: string) => hasTail || name !== "unflushed");
  expect((await soundLogs(url)).sort()).toEqual(logs);
  // It flushes after each write, so that the stored segments are merged with new ones.
  const node = await served(url, ["--checkpoint-bytes-min", "1"]);
  expect(await observe(node, facts)).toMatchObject(seen);
  if (hasTail) expect(await observeTail(node)).toMatchObject(tail);
  if (!wasRestored) expect(await observeFeeds(node, facts)).toMatchObject(feeds);
  await expectRulesHold(node);
  await expectRunGoesOn(node, { wasRestored });
  if (facts.past) {
    await node.value("past", "board.restore", { at: facts.past.moments[1] });
    expect((await node.value("past", "rows.find", {})).rows).toEqual(seen.past.states[1].rows);
  }
  await node.kill();
  expect((await soundLogs(url)).sort()).toEqual(logs);
}

test("a folder of format 2 with its objects in the journal is served, written and verified", async () => {
  await expectServed(await storedFolder(), inFolder);
});

test.skipIf(await lacks("redis-server"))(
  "a Redis of format 2 with its objects in a folder is served, written and verified",
  async () => {
    const [redis, objects] = [await startRedis(), storedObjects()];
    // A marker names the folder by its absolute path, and nothing else does. This is as if it were mounted there again.
    const place = Buffer.from(JSON.stringify(objects).slice(1, -1)).toString("latin1");
    const commands = linesOf("redis.jsonl").map((command) =>
      command.map((text: string) => text.replace(objectsPlace, () => place)),
    );
    await loadRedis(redis, commands);
    await expectServed(redis.url, inRedis);
  },
);

test.skipIf(await lacks("postgres"))("a PostgreSQL of format 2 is served, written and verified", async () => {
  const server = await startPostgres();
  await server.sql(`SET ROLE lakefront; ${readFileSync(storedFile(2, "postgres.sql"), "utf8")}`);
  await expectServed(postgresUrl([server]), inFolder);
});

test("a backup of version 2 is restored, served, written and verified", async () => {
  await expectServed(await restoredBackup(), inRedis, { wasRestored: true });
});

test("objects of format 2 are recovered without their journal, served, written and verified", async () => {
  const url = newFolder();
  await recover(storedObjects(), { ...settingsFor(url), objects: newObjects() });
  await expectServed(url, inRedis, { wasRestored: true, hasTail: false });
});

test.each([
  ["folder", storedFolder, inFolder],
  ["backup", restoredBackup, inRedis],
])("nothing that is asked of the %s has expired in thirty years", async (_, load, { facts, seen }) => {
  const [url, env] = [await load(), withControlledTime()];
  skewClock({ id: "n1" } as Served, 30 * 365 * 86_400_000);
  const node = await served(url, ["--checkpoint-bytes-min", "1"], env);
  // Keys expire with a write, and the past with a flush.
  for (const name of facts.past ? ["acme", "past"] : ["acme"]) {
    const input = { entity: name === "past" ? "noise" : "notes", rows: [{ id: "new" }] };
    const { seq } = await node.value(name, "mutate.insert", { ...input, idempotencyKey: "new" });
    await reading(url, ({ journal }) =>
      until(
        `${name} is flushed`,
        async () => (await journal.read({ kind: "board", name }, 0, 0)).checkpointPosition >= seq,
      ),
    );
  }
  expect(await observe(node, facts)).toMatchObject(seen);
});

test("a realm that was restored still knows what it lost, and its run that outlived a deploy goes on", async () => {
  const [{ kept, lost, revision }, ...rows] = linesOf("restored.jsonl");
  const url = newFolder();
  await loadFolder(url, rows);
  expect(await soundLogs(url)).toEqual(["shop"]);
  const realm = realmAt(await served(url));
  const { replies } = (await realm.query("replies", { sends: [kept, lost] })).body;
  expect(replies.flatMap(Object.keys)).toEqual(["queued", "forgotten"]);
  expect(await realm.process("till", "a").info()).toMatchObject({ revision, queued: 2 });
  expect((await realm.workflow("refund", "r").info()).shielded).toBe(true);
  await work(realm, [], { workflows: [raceWorkflow({ audits: true })] });
  await realm.workflow("race", "a").signal("shipped");
  expect(await completed(realm.workflow("race", "a"))).toBe("paid");
});

test("an outbox of version 1 sends its pending writes in order, and still has its failed one", async () => {
  const storage = memoryStorage();
  for (const [name, text] of linesOf("outbox.jsonl")) await storage.update(name, () => text);
  const { url, token } = await served(await storedFolder());
  const board = connect({ url, token }).board("acme");
  const outbox = board.outbox(storage, { subject: "test" });
  onTestFinished(() => outbox.close());
  const { failed } = await until(
    "the outbox is read and sent",
    () => outbox.status.failed.length > 0 && outbox.status.pending.length === 0 && outbox.status,
  );
  expect(failed).toMatchObject([{ outcome: "rejected", error: { _tag: "UniqueViolation" } }]);
  expect((await board.entity("notes").get(["offline"])).rows).toMatchObject([{ text: "edited" }]);
});
