import { randomBytes } from "node:crypto";
import { beforeAll, expect, test } from "vitest";
import { verifyLog } from "#archive/verify";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { openWatch } from "#harness/event-stream";
import { runLakefront } from "#harness/program";
import { type RedisServer, startRedis } from "#harness/redis";
import { placesHolding } from "#harness/stored-text";
import { newRealm } from "#harness/transit-realm";
import { until } from "#harness/until";
import type { LogId } from "#journal/journal";
import { openStore } from "#journal/open";
import type { Store } from "#journal/store";
import { conditions } from "#protocol/conditions";
import { header } from "#protocol/headers";
import { pointerOf } from "#storage/checkpoint";
import { rootOf } from "./damage.ts";
import { keyed, settingsFor } from "./sample.ts";

const secret = "4111-1111-1111-1111";
const leadMs = 1000;
let redis: RedisServer;
let cluster: Cluster;
let store: Store;
/** Only `warm` is asked for a log before it is damaged. */
let warm: Member;
let cold: Member;

beforeAll(async () => {
  redis = await startRedis();
  const nodeFlags = ["--block-cache-bytes-max", "4096", "--sent-at-ahead-ms-max", `${leadMs}`];
  cluster = await startCluster({
    journal: redis.url,
    objects: "folder",
    nodes: 2,
    nodeFlags: (id) => [...nodeFlags, ...(id === "n1" ? ["--idle-ms", "200"] : [])],
  });
  [warm, cold] = cluster.nodes;
  store = await openStore(settingsFor(redis.url));
  return () => store.close();
});

const board = (name: string): LogId => ({ kind: "board", name });
const command = (...args: string[]) => runLakefront([...args, "--journal", redis.url]);
const sent = (at: number) => ({ headers: { [header.sentAt]: `${at}` } });
const tagOf = async (reply: ReturnType<Member["rpc"]>) => (await reply).body.error?._tag;
const linesOf = ({ program }: Member, text: string) =>
  program.stdout
    .split("\n")
    .flatMap((line) => (line.includes(text) && line.endsWith("}") ? JSON.parse(line) : []));

function atRest(log: LogId) {
  return until("it has left the journal", async () => {
    const { head, trimmedThrough } = await store.journal.read(log, 0, 0);
    return trimmedThrough === head.position;
  });
}

/** One row, whose write has the key `k`. */
async function fill(name: string, sentAt = Date.now()) {
  expect((await keyed(warm, name, "k", sentAt, { id: "a", secret })).body.status).toBe("ok");
  await atRest(board(name));
}

/** Until the checkpoint names none that is left, since a merge may be under way. */
function lose(log: LogId, kind: "root" | "segments" | "history") {
  return until(`it has lost its ${kind}`, async () => {
    const before = (await store.journal.read(log, 0, 0)).checkpoint;
    const names = (await store.objects.list(log)).filter((name) => name.endsWith(kind));
    await store.objects.delete(log, names);
    return pointerOf((await store.journal.read(log, 0, 0)).checkpoint).root[0] === pointerOf(before).root[0];
  });
}

test.for(["root", "segments"] as const)(
  "a board that has lost its %s can be discarded, and none of its keys or cursors then looks new",
  async (kind) => {
    const [name, sentAt] = [`lost_${kind}`, Date.now()];
    const fromSource = { rows: [{ id: "b", secret }], cursor: { source: "s", position: 1 } };
    await warm.value(name, "mutate.insert", fromSource, sent(sentAt));
    await fill(name, sentAt + leadMs);
    await lose(board(name), kind);
    expect(await tagOf(cold.rpc(name, "board.drop", { idempotencyKey: "k" }))).toBe("NodeUnavailable");

    const { code, stdout } = await command("discard", "--board", name);
    expect([code, stdout]).toEqual([0, expect.stringMatching(/^Discarded and erased .* is missing\n/)]);
    expect(await placesHolding(store, board(name), secret)).toEqual([]);
    expect(await verifyLog(store, board(name))).toHaveProperty("tally");
    expect((await command("discard", "--board", name)).stdout).toMatch(/^Nothing of /);

    const expectForgotten = async (node: Member) => {
      expect(await tagOf(keyed(node, name, "k", sentAt + leadMs, { id: "a", secret }))).toBe(
        "HistoryReclaimed",
      );
      expect(await tagOf(node.rpc(name, "mutate.insert", fromSource, sent(sentAt)))).toBe("HistoryReclaimed");
    };
    for (const node of [warm, cold]) {
      expect(await tagOf(node.rpc(name, "rows.get", { ids: ["a"] }))).toBe("BoardDeleted");
      await expectForgotten(node);
    }
    await until("it takes new keys", () => cold.value(name, "board.reopen", { idempotencyKey: "reopen" }));
    await expectForgotten(warm);
    await warm.value(name, "mutate.insert", { rows: [{ id: "c" }], cursor: { source: "new", position: 1 } });
    expect((await cold.value(name, "rows.get", { ids: ["a", "b", "c"] })).rows).toMatchObject([{ id: "c" }]);
  },
);

test("a sound board is not discarded", async () => {
  await fill("sound");
  expect(await command("discard", "--board", "sound")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("is not damaged, and is left as it is; use board.drop"),
  });
  expect((await cold.value("sound", "rows.get", { ids: ["a"] })).rows).toHaveLength(1);
});

test("a realm that has lost its root can be discarded, and its commands cannot run in the next of its name", async () => {
  const root = await newRealm({ journal: redis.url, url: warm.url });
  const log: LogId = { kind: "realm", name: root.realm };
  const signed = root.signCommand({ spawn: { kind: "card", key: secret, state: "" } });
  expect((await root.submit(signed)).body).toHaveProperty("position");
  await atRest(log);
  await lose(log, "root");
  expect((await command("realm", "delete", "--realm", log.name)).code).toBe(1);

  expect((await command("discard", "--realm", log.name)).code).toBe(0);
  expect(await placesHolding(store, log, secret)).toEqual([]);
  expect((await command("realm", "init", "--realm", log.name, "--root-key", root.key.publicKey)).code).toBe(
    0,
  );
  expect((await root.post("command", signed)).body).toEqual({ err: "HistoryReclaimed" });
  expect((await root.read({ inspection: { realm: {} } })).realm.processes).toBe(0);
});

test("a drop that a failover takes back has still erased the rows, and discarding finishes it", async () => {
  const [name, sentAt] = ["undone", Date.now()];
  await fill(name, sentAt);
  const [key] = (await redis.command("KEYS", `*:log:board:${name}`)) as string[];
  await redis.command("COPY", key, "on the replica");
  await warm.value(name, "board.drop", { idempotencyKey: "drop" });
  await redis.command("RENAME", "on the replica", key);

  expect(await tagOf(cold.rpc(name, "rows.get", { ids: ["a"] }))).toBe("NodeUnavailable");
  expect(await tagOf(warm.rpc(name, "rows.get", { ids: ["a"] }))).toBe("LogQuarantined");
  expect((await command("discard", "--board", name)).stderr).toContain("accept-loss");
  expect((await command("accept-loss", "--board", name)).code).toBe(0);
  expect((await command("discard", "--board", name)).code).toBe(0);
  for (const node of [warm, cold]) {
    expect(await tagOf(node.rpc(name, "rows.get", { ids: ["a"] }))).toBe("BoardDeleted");
    expect(await tagOf(keyed(node, name, "k", sentAt, { id: "a", secret }))).toBe("HistoryReclaimed");
  }
});

test("a watcher that needs a lost page of history is told to resync, and the log names each such board", async () => {
  for (const name of ["first", "second"]) {
    await fill(name);
    await lose(board(name), "history");
    const stream = await openWatch(`${cold.url}/watch?board=${name}&after=0`);
    await until("it has an event", () => stream.events.length > 0);
    expect(stream.events).toMatchObject([{ event: "resync", data: { from: 1 } }]);
    expect(await cold.value(name, "changes.read", { after: 0 })).toMatchObject({ resync: { from: 1 } });
    await keyed(cold, name, "next");
    await until("the stream goes on", () => stream.events.at(-1).data.seq === 2);
    await until("the log names it", () => linesOf(cold, `board ${name}:`).length > 0);
    expect(linesOf(cold, `board ${name}:`)).toMatchObject([{ condition: "objects_damaged" }]);
  }
});

test("an export that fails after its first rows is cut off, and the log says why", async () => {
  const log = board("exported");
  for (const entity of ["early", "late"]) {
    const rows = [{ id: "a", text: randomBytes(4000).toString("hex") }];
    await warm.value(log.name, "mutate.insert", { entity, rows });
    await atRest(log);
  }
  const { root } = await rootOf(store, log);
  const late = root.manifest.runs
    .flatMap(({ segments }) => segments)
    .find(({ table }) => table === "rows:late");
  const bytes = await store.objects.get(log, late.object);
  await store.objects.delete(log, [late.object]);
  await store.objects.put(log, late.object, bytes.fill(0, late.offset, late.offset + late.length));

  const exported = fetch(`${cold.url}/export`, { headers: { [header.board]: log.name } });
  await expect(exported.then((response) => response.text())).rejects.toThrow();
  await until("the log names the damage", () => linesOf(cold, "board exported:").length > 0);
  expect(linesOf(cold, "an export was cut off")).toMatchObject([
    {
      board: log.name,
      reason: conditions.objects_damaged.problem,
      cause: expect.stringContaining(late.object),
    },
  ]);
});
