import { createHash } from "node:crypto";
import { beforeAll, expect, test } from "vitest";
import { type Cluster, type Member, startCluster } from "#harness/cluster";
import { runLakefront } from "#harness/program";
import { startRedis } from "#harness/redis";
import { sealEntry } from "#journal/entry";
import { journalSettings, openStore } from "#journal/open";
import { defaultsOf } from "#operator/settings";

const boardBytesMax = 1_000_000;
let cluster: Cluster;
let node: Member;

beforeAll(async () => {
  const nodeFlags = ["--board-bytes-max", `${boardBytesMax}`];
  cluster = await startCluster({ journal: (await startRedis()).url, nodes: 2, nodeFlags });
  [node] = cluster.nodes;
});

/** Appends a record as another release would have written it. */
async function appendRecord(board: string, record: object) {
  const store = await openStore({ ...defaultsOf(journalSettings), journal: cluster.journal });
  const log = { kind: "board", name: board } as const;
  const { head } = await store.journal.read(log, 0, 0);
  const text = JSON.stringify({ v: 1, procedure: "schema.change", at: Date.now(), ...record });
  await store.journal.append(log, head, sealEntry(head, "other", [text]), { writer: "other" });
  await store.close();
}

const missingRow = { rows: [{ id: "x".repeat(1000) }] };

test.each([
  ["new cursors", (name: string) => ({ cursor: { source: name, position: 1 } })],
  ["new keys", (name: string) => ({ idempotencyKey: name })],
])(
  "rejected writes with ever %s neither grow a board past its limit nor fill it for good",
  async (what, identity) => {
    const board = what.replace(" ", "_");
    const tags = new Set();
    for (let round = 0; round < 30; round++) {
      const input = (n: number) => ({ ...missingRow, ...identity(`${round}.${n}`.padEnd(250)) });
      const mutations = Array.from({ length: 100 }, (_, n) => ({
        procedure: "mutate.update",
        input: input(n),
      }));
      for (const { outcome, error } of (await node.value(board, "mutate.many", { mutations })).outcomes) {
        tags.add(`${outcome} ${error._tag}`);
      }
    }
    expect([...tags]).toEqual([
      "rejected RowNotFound",
      ...(what === "new cursors" ? ["uncertain BoardFull"] : []),
    ]);
    expect((await node.value(board, "node.stats", {})).board.bytes).toBeLessThan(boardBytesMax);

    if (what === "new cursors")
      expect(await node.metric("lakefront_node_condition", { cause: "cursors_full" })).toBe(1);

    await node.value(board, "board.drop", { idempotencyKey: "drop" });
    await node.value(board, "board.reopen", { idempotencyKey: "reopen" });
    await node.value(board, "mutate.insert", { rows: [{ id: "a" }], idempotencyKey: "a" });
    const cursor = { source: "0.0".padEnd(250), position: 2 };
    await node.value(board, "mutate.insert", { rows: [{ id: "b" }], cursor });
  },
);

const schema = (step: object) => ({ verdict: { kind: "schema", steps: [{ entity: "items", ...step }] } });

test.each([
  ["step", schema({ kind: "splitEntity", to: "other" }), 'a step is of the kind "splitEntity"'],
  [
    "row_step",
    { verdict: { kind: "rows", steps: [{ kind: "merge", entity: "items", rows: [] }] } },
    '"merge"',
  ],
  ["field", schema({ kind: "declare", columns: {}, frozen: true }), 'a step has the field "frozen"'],
  ["type", schema({ kind: "declare", columns: { d: "vector" } }), 'a column is of the type "vector"'],
  ["version", { v: 9, ...schema({ kind: "dropEntity" }) }, "its version is 9"],
])(
  "a record with an unknown %s stops its log on each node, and the router moves on",
  async (board, record, cause) => {
    await node.value(board, "mutate.insert", { rows: [{ id: "a" }] });
    await appendRecord(board, record);
    expect(await cluster.router.rpc(board, "rows.get", { ids: ["a"] })).toMatchObject({
      status: 503,
      outcome: "refused",
      body: { error: { _tag: "NodeUnavailable", message: expect.stringContaining(cause) } },
    });
    for (const each of cluster.nodes) {
      expect(await each.metric("lakefront_node_condition", { cause: "log_unsupported" })).toBe(1);
      const logged = new RegExp(`"condition":"log_unsupported","detail":"board ${board}\\b`, "g");
      expect(each.program.stdout.match(logged)).toHaveLength(1);
    }
  },
);

test("doctor names a node that has met another release's records", async () => {
  const doctor = await runLakefront(["doctor", "--journal", cluster.journal, "--url", cluster.url]);
  expect(doctor.stdout).toContain("holds records of another release");
});

const priced = (key: string, pad = "") =>
  `{"rows":[{"id":"a",${pad}"price":99999999999999.99}],"idempotencyKey":"${key}"}`;

test("a number that a double would round is refused, in a write of any size and in a query", async () => {
  const error = {
    _tag: "InvalidInput",
    message: expect.stringContaining("99999999999999.99 would be rounded to 99999999999999.98"),
  };
  for (const [procedure, body] of [
    ["mutate.insert", priced("small")],
    ["mutate.insert", priced("large", " ".repeat(20_000))],
    ["mutate.insert", '{"rows":[{"id":"a","j":[{"price":99999999999999.99}]}]}'],
    ["mutate.many", `{"mutations":[{"procedure":"mutate.insert","input":${priced("many")}}]}`],
    ["query.execute", '{"sql":"SELECT $1","params":[99999999999999.99]}'],
  ]) {
    expect(await node.rpc("prices", procedure, body)).toMatchObject({ status: 400, body: { error } });
  }
  expect(await node.changes("prices")).toEqual([]);
});

test("a retry of such a write that the first release accepted still gets its receipt", async () => {
  const content = '{"entity":"items","onConflict":"reject","rows":[{"id":"a","price":99999999999999.98}]}';
  const digest = createHash("sha256").update(`mutate.insert\n${content}`).digest("hex").slice(0, 32);
  const identity = { key: "old", sentAt: Date.now(), digest };
  await appendRecord("old_prices", {
    procedure: "mutate.insert",
    identity,
    verdict: { kind: "rows", steps: [], affected: 1 },
  });
  for (const pad of ["", " ".repeat(20_000)]) {
    expect((await node.rpc("old_prices", "mutate.insert", priced("old", pad))).body.value).toEqual({
      seq: 1,
      affected: 1,
    });
  }
});

test("large values come back whole from the node that wrote them, from another, and by SQL", async () => {
  const j = { list: Array.from({ length: 9000 }, (_, n) => ({ n, t: '語"\\' })), 7: null };
  const row = { id: "a", 3: "a column named by a number", j, n: 1 };
  await node.value("large", "mutate.insert", { rows: [row], meta: j });
  await cluster.nodes[1].value("large", "mutate.update", {
    rows: [{ id: "a", j }],
    increment: { a: { n: 1 } },
  });
  for (const each of cluster.nodes) {
    expect((await each.value("large", "rows.get", { ids: ["a"] })).rows).toEqual([{ ...row, n: 2, _seq: 2 }]);
    const [inserted, updated] = await each.changes("large");
    expect(inserted.payload).toMatchObject({ rows: [row], meta: j });
    expect(updated.payload.before).toEqual([{ id: "a", n: 1, _seq: 1 }]);
  }
  const query = { sql: "SELECT json_array_length($1::JSON, 'list') AS n", params: [j] };
  expect((await node.value("large", "query.execute", query)).rows).toEqual([{ n: 9000 }]);
});
