import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { beforeAll, expect, test } from "vitest";
import { verifyLog } from "#archive/verify";
import { connect } from "#client/node";
import { runLakefront } from "#harness/program";
import { placesHolding } from "#harness/stored-text";
import { until } from "#harness/until";
import { all, boardLog, churn, Stage, seqOf } from "./stage.ts";

let stage: Stage;
beforeAll(async () => {
  stage = await Stage.start({ auth: true });
  return stage.stop;
});

const people = Array.from({ length: 200 }, (_, n) => ({ id: `p${n}`, email: `${n}@example.com`, age: n }));
const byEmail = {
  kind: "createIndex",
  entity: "items",
  name: "byEmail",
  columns: ["email"],
  unique: true,
} as const;

async function filled(name: string) {
  const board = stage.board(name);
  await seqOf(board.insert(people));
  await seqOf(board.changeSchema([{ ...byEmail, columns: ["email"] }], { migration: { from: 0, to: 1 } }));
  await churn(board, 10);
  return { board, good: (await board.schema()).watermark, rows: (await board.find()).rows };
}

test("a restore brings back rows, schema and indexes as one change, keeps the keys, and can be undone", async () => {
  const { board, good, rows } = await filled("undo");
  const { write: bad } = (await board.prepare("mutate.batch", {
    steps: [{ kind: "deleteWhere", where: { age: { gte: 1 } } }],
  })) as never;
  const receipt = await board.send(bad);
  await seqOf(
    board.changeSchema([{ kind: "dropColumn", entity: "items", column: "email" }], {
      migration: { from: 1, to: 2 },
    }),
  );
  const before = await seqOf(board.entity("later").insert([{ id: "x" }]));
  expect((await board.query("SELECT count(*)::INT AS n FROM items")).rows).toEqual([{ n: 1 }]);
  const feed = board.watch({ after: before });

  const seq = await seqOf(board.restore({ at: good }));
  expect(seq).toBeGreaterThan(before);
  expect((await feed.next()).value).toMatchObject({ kind: "resync" });
  await feed.return(undefined);
  expect(await board.send(bad)).toEqual(receipt);
  for (const node of stage.cluster.nodes) {
    const there = stage.board("undo", node);
    expect((await there.find()).rows).toEqual(rows);
    expect(await there.schema()).toMatchObject({
      version: 1,
      entities: [{ name: "items" }, { name: "noise" }],
    });
    expect(await there.find({ where: { email: "7@example.com" } })).toMatchObject({
      index: "byEmail",
      rows: [{ id: "p7" }],
    });
    expect((await there.query("SELECT count(email)::INT AS n FROM items")).rows).toEqual([{ n: 200 }]);
  }
  expect(await board.insert([{ id: "twin", email: "7@example.com" }])).toMatchObject({
    error: { _tag: "UniqueViolation" },
  });

  await churn(board);
  await stage.rest("undo");
  await seqOf(board.restore({ at: seq - 1 }));
  expect((await board.find()).rows).toEqual([{ id: "p0", age: 0, _seq: 1 }]);
  expect((await board.find({ at: seq })).rows).toEqual(rows);
  expect(await verifyLog(stage.store, boardLog("undo"))).toHaveProperty("tally");
});

test("a fork has none of its source's keys, goes on above its seqs, and outlives it", async () => {
  const { board, good, rows } = await filled("source");
  await seqOf(board.insert([{ id: "late" }], { idempotencyKey: "a key of the source" }));
  await churn(board);
  const fork = stage.board("fork");
  const seq = await seqOf(fork.restore({ from: "source", at: good }));
  expect(seq).toBeGreaterThan(good);
  await seqOf(stage.board("whole").restore({ from: "source" }));
  expect(await placesHolding(stage.store, boardLog("whole"), "a key of the source")).toEqual([]);
  await seqOf(board.drop());
  await stage.cluster.restart();

  expect((await fork.find()).rows).toEqual(rows);
  const check = { kind: "check", where: { age: 3 }, unchangedSince: seq } as const;
  const next = await seqOf(fork.batch([check, { kind: "update", rows: [{ id: "p3", age: 33 }] }]));
  expect((await fork.changes(seq)).changes).toMatchObject([{ seq: next }]);
  expect((await all(fork.history("p3"))).map((version) => version.seq)).toEqual([next, seq]);
  await seqOf(fork.changeSchema([{ kind: "dropColumn", entity: "items", column: "age" }]));
  await stage.rest("fork");
  expect((await fork.get(["p4"])).rows).toEqual([{ id: "p4", email: "4@example.com", _seq: 1 }]);
  expect(await verifyLog(stage.store, boardLog("fork"))).toHaveProperty("tally");
});

test("a restore in place keeps today's policies and moves live queries, a fork takes its source's, and a user has no past", async () => {
  const board = stage.board("guarded");
  const token = await stage.cluster.token({ sub: "ann", verbs: ["user"] });
  const [ann, annOnFork] = ["guarded", "guarded_fork"].map((name) =>
    connect({ url: stage.cluster.url, token }).board(name),
  );
  const idsOf = ({ rows }: { rows: { id: string }[] }) => rows.map(({ id }) => id);
  await seqOf(
    board.insert([
      { id: "hers", owner: "ann" },
      { id: "his", owner: "bob" },
    ]),
  );
  const open = await seqOf(board.changeSchema([{ kind: "policy", entity: "items", read: {} }]));
  await seqOf(board.changeSchema([{ kind: "policy", entity: "items", read: { owner: { $claim: "sub" } } }]));
  await seqOf(board.delete(["hers", "his"]));
  const queries = [ann, ...stage.cluster.nodes.map((node) => stage.board("guarded", node))].map((each) =>
    each.live()[Symbol.asyncIterator](),
  );
  const results = () => Promise.all(queries.map(async (query) => idsOf((await query.next()).value)));
  expect(await results()).toEqual([[], [], []]);

  await seqOf(board.restore({ at: open }));
  expect(await results()).toEqual([["hers"], ["hers", "his"], ["hers", "his"]]);
  await Promise.all(queries.map((query) => query.return(undefined)));
  expect(idsOf(await ann.find())).toEqual(["hers"]);
  await seqOf(stage.board("guarded_fork").restore({ from: "guarded", at: open }));
  expect(idsOf(await annOnFork.find())).toEqual(["hers", "his"]);

  const forbidden = { _tag: "Forbidden" };
  await expect(ann.find({ at: open })).rejects.toMatchObject(forbidden);
  await expect(ann.get(["his"], { at: open })).rejects.toMatchObject(forbidden);
  await expect(all(ann.history("hers"))).rejects.toMatchObject(forbidden);
  await expect(all(ann.export({ at: open }))).rejects.toMatchObject(forbidden);
  for (const writing of [ann.restore({ at: open }), ann.eraseHistory(open), ann.retainHistory(0)])
    expect(await writing).toMatchObject({ error: forbidden });
  const headers = {
    "x-lakefront-board": "guarded",
    authorization: `Bearer ${stage.cluster.router.token}`,
    "content-type": "application/json",
  };
  const livePast = await fetch(`${stage.cluster.url}/live`, {
    method: "POST",
    headers,
    body: JSON.stringify({ at: open }),
  });
  expect(await livePast.text()).toContain("takes no `at`");
});

async function withUser(name: string) {
  const token = await stage.cluster.token({ sub: "ann", verbs: ["user"] });
  const user = connect({ url: stage.cluster.url, token }).board(name);
  const seen = async (entity: string) => (await user.entity(entity).find()).rows.map(({ id }) => id);
  return { board: stage.board(name), seen };
}

const retypes = [{ kind: "retypeColumn", entity: "things", column: "n", to: "text" }] as const;

test.for([
  { name: "renames", more: [] },
  { name: "renames_and_a_retype", more: retypes },
])("a restore across $name takes today's policies back to the old names", async ({ name, more }) => {
  const { board, seen } = await withUser(name);
  const at = await seqOf(
    board.insert([
      { id: "open", n: 1 },
      { id: "secret", hidden: true },
    ]),
  );
  await seqOf(
    board.changeSchema([
      { kind: "renameColumn", entity: "items", column: "hidden", to: "private" },
      { kind: "renameEntity", entity: "items", to: "things" },
      { kind: "policy", entity: "things", read: { private: { isNull: true } } },
    ]),
  );
  if (more.length > 0) await seqOf(board.changeSchema(more));
  const today = (await board.schema()).entities;

  const seq = await seqOf(board.restore({ at }));
  await seqOf(board.insert([{ id: "new", private: true }]));
  expect(await seen("items")).toEqual(["new", "open"]);
  await seqOf(board.restore({ at: seq - 1 }));
  expect((await board.schema()).entities).toEqual(today);
  expect(await seen("things")).toEqual(["open"]);
});

test.for([
  { name: "reused", more: [] },
  { name: "reused_and_retyped", more: retypes },
])(
  "a restore that would put hidden rows under another's policy is rejected: $name",
  async ({ name, more }) => {
    const { board, seen } = await withUser(name);
    const at = await seqOf(board.insert([{ id: "secret", n: 1 }]));
    await seqOf(board.changeSchema([{ kind: "renameEntity", entity: "items", to: "things" }]));
    if (more.length > 0) await seqOf(board.changeSchema(more));
    await seqOf(board.insert([{ id: "public" }]));
    await seqOf(board.changeSchema([{ kind: "policy", entity: "items", read: {} }]));
    expect(await board.restore({ at })).toMatchObject({
      outcome: "rejected",
      error: { _tag: "NameConflict", details: { policy: "items" } },
    });
    expect(await seen("items")).toEqual(["public"]);
    await seqOf(board.changeSchema([{ kind: "policy", entity: "items" }]));
    await seqOf(board.restore({ at }));
    expect(await seen("items")).toEqual([]);
  },
);

test("a restore that cannot be done changes nothing, and says why", async () => {
  const board = stage.board("careful");
  await seqOf(board.insert([{ id: "a" }]));
  const tagOf = async (options: object, from = board) =>
    ((await from.restore(options)) as { error?: { _tag: string } }).error?._tag;
  expect(await tagOf({})).toBe("InvalidInput");
  expect(await tagOf({ at: 2 })).toBe("InvalidWatermark");
  expect(await tagOf({ at: "2999-01-01T00:00:00Z" })).toBe("InvalidWatermark");
  expect(await tagOf({ from: "misspelt" })).toBe("HistoryUnavailable");
  expect(await tagOf({ from: "source" })).toBe("BoardDeleted");
  const narrow = connect({
    url: stage.cluster.url,
    token: await stage.cluster.token({ boards: ["careful"] }),
  });
  expect(await tagOf({ from: "fork" }, narrow.board("careful"))).toBe("Forbidden");
  const writer = connect({
    url: stage.cluster.url,
    token: await stage.cluster.token({ verbs: ["read", "write"] }),
  });
  expect(await tagOf({ at: 0 }, writer.board("careful"))).toBe("Forbidden");
  expect((await board.find()).rows).toHaveLength(1);
});

test("the commands say what they will do, and do it only with --yes", async () => {
  const { board, good } = await filled("shell");
  await seqOf(board.deleteWhere({ age: { gte: 50 } }));
  const env = {
    ...process.env,
    LAKEFRONT_TOKEN: stage.cluster.router.token,
    LAKEFRONT_URL: stage.cluster.url,
    LAKEFRONT_BOARD: "shell",
  };
  const run = async (...words: string[]) => {
    const { code, stdout, stderr } = await runLakefront(words, { env });
    expect(code, stderr).toBe(0);
    return stdout;
  };
  const count = async () => (await board.find({ count: true, limit: 0 })).count;
  expect(await run("history", "show", "p60")).toMatch(/test +deleted\n.*60@example.com/);
  expect(await run("query", "SELECT count(*) FROM items", "--at", `${good}`)).toContain("200");
  expect((await run("export", "-", "--at", `${good}`)).trim().split("\n")).toHaveLength(200);
  expect(await run("history", "restore", "--at", `${good}`)).toMatch(
    /items +50 +200\n.*Nothing was changed/s,
  );
  expect(await count()).toBe(50);
  expect(await run("history", "restore", "--at", `${good}`, "--yes")).toContain("To undo that");
  expect(await count()).toBe(200);
  expect(await run("history", "retain", "30", "--yes")).toMatch(/keeps 7 days.*now keeps 30 days/s);
  expect(await run("history", "erase")).toContain("Nothing was changed");
  expect((await board.get(["p0"], { at: 1 })).rows).toHaveLength(1);
  expect(await run("history", "erase", "--yes")).toContain("Erased through");
  await expect(board.get(["p0"], { at: 1 })).rejects.toMatchObject({ _tag: "HistoryUnavailable" });
});

const history = (board: string, url: string, ...words: string[]) =>
  runLakefront(["history", ...words, "--board", board, "--url", url], {
    env: { ...process.env, LAKEFRONT_TOKEN: stage.cluster.router.token },
  });

test("a restore command whose reply is lost says how to repeat it, and that undoes no later write", async () => {
  const board = stage.board("doubt");
  await seqOf(board.insert([{ id: "a" }]));
  await seqOf(board.delete(["a"]));
  const lossy = createServer((asked, reply) => {
    const { method, headers, url } = asked;
    const passed = request(stage.cluster.url + url, { method, headers }, (answer) => {
      if (url.endsWith("board.restore")) reply.destroy();
      else reply.writeHead(answer.statusCode, answer.headers);
      answer.pipe(reply);
    });
    asked.pipe(passed);
  }).listen(0, "127.0.0.1");
  await once(lossy, "listening");
  const url = `http://127.0.0.1:${(lossy.address() as AddressInfo).port}`;
  const lost = await history("doubt", url, "restore", "--at", "1", "--yes", "--retry-for-ms", "0");
  lossy.close();
  expect(lost.code, lost.stderr).toBe(3);

  await until("it has happened", async () => (await board.get(["a"])).rows.length === 1);
  await seqOf(board.insert([{ id: "later" }]));
  const flags = /again with (.*)/.exec(lost.stderr)[1].split(" ");
  expect(await history("doubt", stage.cluster.url, "restore", "--yes", ...flags)).toMatchObject({ code: 0 });
  expect((await board.find()).rows).toHaveLength(2);
});

test("the restore command warns where it cannot be undone", async () => {
  await seqOf(stage.board("template").insert([{ id: "a" }]));
  await seqOf(stage.board("pastless").retainHistory(0));
  const { stdout } = await history("pastless", stage.cluster.url, "restore", "--from", "template", "--yes");
  expect(stdout).toMatch(/policies are replaced.*cannot be undone.*Restored/s);
  expect(stdout).not.toContain("To undo");
});
