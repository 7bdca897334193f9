import { beforeAll, expect, onTestFinished, test } from "vitest";
import { connect, defineSchema } from "#client/node";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { openWatch } from "#harness/event-stream";
import { until } from "#harness/until";

let cluster: Cluster;
let node: Member;

beforeAll(async () => {
  cluster = await startCluster({ auth: true, nodes: 1 });
  [node] = cluster.nodes;
});

const boardOf = (name: string, token = cluster.router.token) =>
  connect({ url: cluster.url, token }).board(name);
const userOf = async (name: string, sub: string, claims = {}) =>
  boardOf(name, await cluster.token({ sub, verbs: ["user"], ...claims }));
const refreshes = (kind: string) => node.metric("lakefront_node_live_refreshes_total", { kind });
const distinct = () => node.metric("lakefront_node_live_queries");

function following(entity, options = {}) {
  const live = entity.live(options);
  onTestFinished(() => live.return());
  const next = async () => (await live.next()).value;
  return { live, next, ids: async () => (await next()).rows.map(({ id }) => id) };
}

async function raw(board: string, input: object, query = "") {
  const headers = { "x-lakefront-board": board, authorization: `Bearer ${cluster.router.token}` };
  const stream = await openWatch(`${cluster.url}/live${query}`, headers, JSON.stringify(input));
  onTestFinished(stream.close);
  return stream;
}

const allClosed = () => until("no live query is left", async () => (await distinct()) === 0);

test("the node sends a first result, then only differences, and nothing for a write that changes nothing", async () => {
  const board = boardOf("wire");
  await board.insert(["a", "b", "c", "d"].map((id, rank) => ({ id, rank, open: true })));
  const input = { where: { open: true }, orderBy: [{ rank: "asc" }], limit: 3, select: [] };
  const stream = await raw("wire", input);
  await stream.reach(1);
  await board.insert([{ id: "closed", rank: 0, open: false }]);
  await board.insert([{ id: "beyond", rank: 9, open: true }]);
  await board.delete(["a"]);

  const [first, second] = await stream.reach(2);
  const rows = (...ids) => ids.map((id) => ({ id, _seq: 1 }));
  expect(first).toMatchObject({ event: "result", data: { watermark: 1, rows: rows("a", "b", "c") } });
  expect(second).toMatchObject({ event: "diff", data: { watermark: 4 } });
  expect(second.data.edits).toEqual([
    { at: 0, remove: 1, rows: [] },
    { at: 2, remove: 0, rows: rows("d") },
  ]);

  const [same] = await (await raw("wire", input, `?have=${second.data.digest}`)).reach(1);
  expect(same).toMatchObject({ event: "diff", data: { ...second.data, edits: [] } });
  const [stale] = await (await raw("wire", input, `?have=${first.data.digest}`)).reach(1);
  expect(stale).toMatchObject({ event: "result", data: { rows: rows("b", "c", "d") } });
});

test("a row that has not changed stays the same object, and reach yields a watermark with the same rows", async () => {
  const board = boardOf("reach");
  await board.insert([{ id: "a", n: 1 }]);
  const { live, next } = following(board, { where: { n: 1 } });
  const first = await next();
  await board.insert([{ id: "b", n: 1 }]);
  const second = await next();
  expect(second.rows[0]).toBe(first.rows[0]);

  const { value } = await board.insert([{ id: "elsewhere", n: 2 }]);
  live.reach(value.seq);
  const third = await next();
  expect(third.watermark).toBe(value.seq);
  expect(third.rows).toBe(second.rows);
});

test("a live query ends at once by its signal or by return, with a next pending", async () => {
  const board = boardOf("ending");
  const stop = new AbortController();
  const [aborted, returned] = [board.live({ signal: stop.signal }), board.live()];
  await Promise.all([aborted.next(), returned.next()]);
  const pending = Promise.all([aborted.next(), returned.next()]);
  stop.abort();
  await returned.return();
  expect((await pending).map(({ done }) => done)).toEqual([true, true]);
  await allClosed();
  await until("nothing is held", async () => (await node.metric("lakefront_node_in_flight_bytes")) === 0);
});

test("it fails as rows.find does, at first or later", async () => {
  const board = boardOf("failing");
  await board.insert([{ id: "a", n: 1 }]);
  const failure = (live) => live.next().catch((error) => error._tag);
  expect(await failure(board.live({ where: { n: "text" } }))).toBe("TypeMismatch");
  expect(await failure(board.live({ limit: -1 }))).toBe("InvalidInput");
  expect(await failure(board.live({ where: { n: Number.NaN } }))).toBe("InvalidInput");
  expect(await failure(boardOf("failing", await cluster.token({ verbs: ["write"] })).live())).toBe(
    "Forbidden",
  );
  expect(() => board.live({ limt: 1 })).toThrow("limt");

  const [retyped, dropped] = [following(board, { where: { n: 1 } }), following(board, { select: [] })];
  await Promise.all([retyped.next(), dropped.next()]);
  await board.changeSchema([{ kind: "retypeColumn", column: "n", to: "text" }]);
  expect(await failure(retyped.live)).toBe("TypeMismatch");
  await board.drop();
  expect(await failure(dropped.live)).toBe("BoardDeleted");
});

test("a program whose entity a later migration has renamed gets UnknownColumn, and not an empty result", async () => {
  const columns = { title: "text" } as const;
  const schema = defineSchema({
    entities: { items: { columns } },
    migrations: { 1: [{ kind: "declare", columns }] },
  });
  const board = connect({ url: cluster.url, token: cluster.router.token }).board("renamed", { schema });
  await board.migrate();
  await board.insert([{ id: "a" }]);
  const open = following(board);
  expect(await open.ids()).toEqual(["a"]);
  const rename = { kind: "renameEntity", entity: "items", to: "tasks" } as const;
  expect((await board.changeSchema([rename], { migration: { from: 1, to: 2 } })).outcome).toBe("accepted");
  for (const { next } of [open, following(board)])
    await expect(next()).rejects.toMatchObject({ _tag: "UnknownColumn" });
});

test("it goes on with a new token when its own expires, and while the token function fails", async () => {
  const board = boardOf("expiring");
  let calls = 0;
  const token = async () => {
    if (++calls > 1 && calls < 5) throw new Error("offline");
    return cluster.token(calls === 1 ? { exp: Math.ceil(Date.now() / 1000) + 2 } : {});
  };
  const { ids } = following(boardOf("expiring", token));
  expect(await ids()).toEqual([]);
  await until("it has a second token", () => calls >= 5);
  await board.insert([{ id: "a" }]);
  expect(await ids()).toEqual(["a"]);
});

const member = {
  $exists: { entity: "members", where: { project: { $row: "project" }, user: { $claim: "sub" } } },
};

async function tracker(name: string) {
  const board = boardOf(name);
  await board.changeSchema([
    { kind: "declare", entity: "members", columns: { project: "text", user: "text", note: "text" } },
    { kind: "declare", columns: { project: "text", team: "text", n: "integer", tags: "json" } },
    { kind: "createIndex", entity: "members", name: "byUser", columns: ["user"] },
    { kind: "createIndex", name: "byProject", columns: ["project"] },
    { kind: "policy", entity: "items", read: member },
  ]);
  return board;
}

test("a change of membership or of policy applies to open queries", async () => {
  const board = await tracker("members");
  await board.insert([
    { id: "a", project: "p" },
    { id: "b", project: "q" },
  ]);
  const { ids } = following(await userOf("members", "ann"));
  expect(await ids()).toEqual([]);
  for (const [project, expected] of [
    ["p", ["a"]],
    ["q", ["a", "b"]],
  ]) {
    await board.entity("members").insert([{ id: project, project, user: "ann" }]);
    expect(await ids()).toEqual(expected);
  }
  await board.entity("members").delete(["p"]);
  expect(await ids()).toEqual(["b"]);
  await board.changeSchema([{ kind: "policy", entity: "items", read: { project: "p" } }]);
  expect(await ids()).toEqual(["a"]);
});

test("queries that are equal once claims are filled in are one, until a policy parts them", async () => {
  await allClosed();
  const board = await tracker("shared");
  await board.changeSchema([{ kind: "policy", entity: "items", read: { team: { $claim: "team" } } }]);
  await board.entity("members").insert([{ id: "m", project: "p", user: "ann" }]);
  const ann = following(await userOf("shared", "ann", { team: "red", n: 1 }), {
    where: { n: { $claim: "n" }, project: "p" },
  });
  const bob = following(await userOf("shared", "bob", { team: "red" }), {
    where: { project: "p", n: { eq: 1 } },
  });
  const cy = following(await userOf("shared", "cy", { team: "blue" }), { where: { project: "p", n: 1 } });
  await Promise.all([ann.next(), bob.next(), cy.next()]);
  expect(await distinct()).toBe(2);

  const before = await refreshes("patch");
  await board.insert([{ id: "a", team: "red", project: "p", n: 1 }]);
  expect([await ann.ids(), await bob.ids()]).toEqual([["a"], ["a"]]);
  expect(await refreshes("patch")).toBe(before + 1);

  await board.changeSchema([{ kind: "policy", entity: "items", read: member }]);
  expect(await bob.ids()).toEqual([]);
  await until("each has its own", async () => (await distinct()) === 3);
});

test("a write refreshes only the queries that it concerns, and reruns none", async () => {
  const board = await tracker("concerned");
  const numbers = Array.from({ length: 20 }, (_, n) => n);
  await board.entity("members").insert(numbers.map((n) => ({ id: `${n}`, project: `p${n}`, user: `u${n}` })));
  const queries = await Promise.all(numbers.map(async (n) => following(await userOf("concerned", `u${n}`))));
  await Promise.all(queries.map(({ next }) => next()));
  const counts = async () => [await refreshes("run"), await refreshes("patch")];
  const [runs, patches] = await counts();

  await board.entity("members").update([{ id: "7", note: "no policy reads this" }]);
  await board.insert([{ id: "a", project: "p7" }]);
  expect(await queries[7].ids()).toEqual(["a"]);
  expect(await counts()).toEqual([runs, patches + 1]);
});

test("a write of more rows than a patch takes, and a cascade, arrive whole", async () => {
  const board = boardOf("bulk");
  const parent = { type: "text", references: { entity: "parents", onDelete: "cascade" } };
  await board.changeSchema([
    { kind: "declare", entity: "parents", columns: {} },
    { kind: "declare", columns: { parent } },
  ]);
  await board.entity("parents").insert([{ id: "p" }]);
  const { next } = following(board, { limit: 400, count: true });
  await next();
  await board.insert(Array.from({ length: 500 }, (_, n) => ({ id: `${n}`, parent: "p" })));
  const { rows, count, cursor } = await board.find({ limit: 400, count: true });
  expect(await next()).toMatchObject({ rows, count, cursor });
  await board.entity("parents").delete(["p"]);
  expect(await next()).toEqual({ rows: [], count: 0, watermark: 4 });
});
