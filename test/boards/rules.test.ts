import { beforeAll, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { startRedis } from "#harness/redis";
import { until } from "#harness/until";

let cluster: Cluster;
beforeAll(async () => {
  const nodeFlags = ["--idle-ms", "500", "--checkpoint-bytes-min", "65536"];
  cluster = await startCluster({
    journal: (await startRedis()).url,
    objects: "folder",
    nodes: 2,
    auth: true,
    nodeFlags,
  });
});

const idOf = (n: number) => `${n}`.padStart(5, "0");
const tagOf = ({ body }) => body.error?._tag ?? "ok";

async function fill(board: string, count: number, columnsOf: (n: number) => object, entity = "items") {
  for (let from = 0; from < count; from += 2500) {
    const rows = Array.from({ length: Math.min(2500, count - from) }, (_, n) => ({
      id: idOf(from + n),
      ...columnsOf(from + n),
    }));
    await cluster.nodes[0].value(board, "mutate.insert", { entity, rows });
  }
}

test("a search that no index serves names the one that it needs, which then serves it from cold", async () => {
  const [a, b] = cluster.nodes;
  await fill("pages", 21_000, (n) => ({ team: `t${n % 3}`, rank: n % 100 }));
  const input = { where: { team: "t1" }, orderBy: [{ rank: "desc" }], limit: 3, count: true };
  const { error } = (await a.rpc("pages", "rows.find", input)).body;
  expect(error).toMatchObject({ _tag: "IndexNeeded", details: { columns: ["team", "rank"] } });

  const steps = [{ kind: "createIndex", name: "byTeam", columns: error.details.columns }];
  await until("the index is built", () =>
    a.value("pages", "schema.change", { steps, idempotencyKey: "index" }),
  );
  await b.restart();
  const first = await b.value("pages", "rows.find", input);
  expect(first).toMatchObject({ index: "byTeam", count: 7000 });
  const second = await b.value("pages", "rows.find", { ...input, count: false, cursor: first.cursor });
  expect([...first.rows, ...second.rows].map(({ id }) => id)).toEqual(
    [199, 499, 799, 1099, 1399, 1699].map(idOf),
  );
  expect(second.scanned).toBe(4);
});

test("a job whose node has died is finished by another, although nobody asks", async () => {
  const [a, b] = cluster.nodes;
  await fill("orphaned", 30_000, (n) => ({ n, pad: "x".repeat(200) }));
  const change = { steps: [{ kind: "retypeColumn", column: "n", to: "text" }], idempotencyKey: "retype" };
  const sent = a.rpc("orphaned", "schema.change", change).catch(() => {});
  // Frozen, it cannot finish the job between the look and the kill.
  await until("the job is under way", async () => {
    a.freeze();
    if ((await b.value("orphaned", "schema.read", {})).job) return true;
    a.thaw();
  });
  await a.kill();
  await sent;
  await until("the job has ended", async () => !(await b.value("orphaned", "schema.read", {})).job);
  expect((await b.value("orphaned", "rows.get", { ids: [idOf(29_999)] })).rows).toMatchObject([
    { n: "29999" },
  ]);
  const { seq } = await b.value("orphaned", "schema.change", change);
  expect(await b.changes("orphaned", seq - 1)).toMatchObject([{ seq, kind: "schema" }]);
  await a.start();
});

test("a cascade on a cold board deletes every child, and a unique index still knows every value", async () => {
  const [a, b] = cluster.nodes;
  const parent = { type: "text", references: { entity: "parents", onDelete: "cascade" } };
  const steps = [
    { kind: "declare", entity: "parents", columns: {} },
    { kind: "declare", columns: { parent, code: "integer" } },
    { kind: "createIndex", name: "code", columns: ["code"], unique: true },
  ];
  await a.value("family", "schema.change", { steps });
  await fill("family", 1000, () => ({}), "parents");
  await fill("family", 10_000, (n) => ({ parent: idOf(n % 1000), code: n }));
  await b.restart();
  const ids = Array.from({ length: 500 }, (_, n) => idOf(2 * n));
  await b.value("family", "mutate.delete", { entity: "parents", ids });
  expect((await b.value("family", "rows.find", { limit: 0, count: true })).count).toBe(5000);
  const insert = (code: number) => b.rpc("family", "mutate.insert", { rows: [{ id: `new ${code}`, code }] });
  expect([tagOf(await insert(1)), tagOf(await insert(2))]).toEqual(["UniqueViolation", "ok"]);
});

test("a node tells from history that a row has left a range, although another node wrote that", async () => {
  const [a, b] = cluster.nodes;
  await fill("ranges", 4, (n) => ({ n }));
  await a.value("ranges", "mutate.delete", { ids: [idOf(3)] });
  const check = (where: object) =>
    b.rpc("ranges", "mutate.batch", { steps: [{ kind: "check", where, unchangedSince: 1 }] });
  expect([tagOf(await check({ n: { lt: 3 } })), tagOf(await check({ n: { gt: 1 } }))]).toEqual([
    "ok",
    "CheckFailed",
  ]);
});

test("a where reads the token's claims, and a large one is read like a small one", async () => {
  const [a] = cluster.nodes;
  await fill("claims", 3, (n) => ({ owner: ["ann", "bob", "cy"][n] }));
  const token = await cluster.token({ sub: "bob", boards: ["claims"] });
  const others = Array.from({ length: 999 }, (_, n) => `somebody whose number is ${n}`);
  const { rows } = await a.value(
    "claims",
    "rows.find",
    { where: { owner: { in: [...others, { $claim: "sub" }] } } },
    { token },
  );
  expect(rows).toMatchObject([{ owner: "bob" }]);
});

test.each([
  [{ where: { n: { equals: 1 } } }, "where.n.equals: expected one of eq, ne"],
  [{ where: { n: [1] } }, "where.n: expected text"],
  [{ where: { $or: { n: 1 } } }, "expected a list of conditions"],
  [{ where: { n: { $row: "m" } } }, "$row belongs inside $exists"],
  [{ where: { $or: Array(101).fill({ n: 1 }) } }, "at most 100 conditions"],
  [{ where: { n: "1" } }, 'column "n" of "items" holds number, but is compared with text'],
  [{ orderBy: [{ n: "asc", id: "asc" }] }, "each item names one column"],
  [{ cursor: "nonsense" }, "the cursor was not given for this orderBy"],
  [{ schemaVersion: 1 }, "needs schema version 1, but the board is at 0"],
])("rows.find of %j names the cause", async (input, message) => {
  const [a] = cluster.nodes;
  await a.value("faults", "mutate.insert", { rows: [{ id: "a", n: 1 }], onConflict: "skip" });
  expect((await a.rpc("faults", "rows.find", input)).body.error.message).toContain(message);
});

test.each([
  ["schema.change", { kind: "createIndex", name: "n", columns: ["n", "n"] }, "names each column once"],
  ["mutate.batch", { kind: "check", where: { n: 1 } }, "needs `count` or `unchangedSince`"],
  ["mutate.batch", { kind: "check", where: { n: 1 }, count: {} }, "needs `eq`, `lte` or `gte`"],
  ["mutate.batch", { kind: "deleteWhere" }, "steps[0].where"],
  ["mutate.batch", { kind: "updateWhere", where: {}, set: { id: "b" } }, "id cannot be set"],
  ["mutate.batch", { kind: "insert", rows: [], next: { b: { id: "ids" } } }, "cannot set an id"],
])("%s of %j is refused, since it would not do what it says", async (procedure, step, message) => {
  const { error } = (await cluster.nodes[0].rpc("faults", procedure, { steps: [step] })).body;
  expect(error).toMatchObject({ _tag: "InvalidInput", message: expect.stringContaining(message) });
});
