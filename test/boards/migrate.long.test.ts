import { once } from "node:events";
import { symlinkSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import pLimit from "p-limit";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { type Client, connect, defineSchema } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { distFolder, runLakefront, scratchFolder, startLakefront } from "#harness/program";
import { until } from "#harness/until";
import { root } from "../../scripts/project.mjs";
import { firstVersion, lastVersion } from "./tracker-schema.ts";

const [v1, v3] = [defineSchema(firstVersion), defineSchema(lastVersion)];
const cwd = scratchFolder();
let cluster: Cluster;
let client: Client;
let env: NodeJS.ProcessEnv;

function moduleOf(definition, prelude = "export default") {
  const library = JSON.stringify(pathToFileURL(join(distFolder(), "client-node.js")));
  return `import { defineSchema } from ${library};\n${prelude} defineSchema(${JSON.stringify(definition)});\n`;
}

beforeAll(async () => {
  cluster = await startCluster({ auth: true });
  const token = await cluster.token();
  client = connect({ url: cluster.url, token, retry: { retryForMs: 120_000 } });
  env = { ...process.env, LAKEFRONT_URL: cluster.url, LAKEFRONT_TOKEN: token };
  writeFileSync(join(cwd, "schema.mjs"), moduleOf(lastVersion));
});

const run = (...args: string[]) => runLakefront(args, { cwd, env });
const linesOf = (text: string) =>
  text
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));
const user = (id: string) => ({ id, name: `Name ${id}`, email: `${id}@x`, age: "30" });

async function create(id: string, rows) {
  const board = client.board(id, { schema: v1 });
  expect(await board.migrate()).toMatchObject({ outcome: "accepted" });
  expect(await board.entity("users").insert(rows)).toMatchObject({ outcome: "accepted" });
}

test("500 boards take a rename, a retype and a unique index under writes, though migrate is killed", async () => {
  const ids = Array.from({ length: 500 }, (_, n) => `team_${String(n).padStart(3, "0")}`);
  // The large one takes a job of many steps, during which the kill comes.
  const [large, duplicated] = [ids[200], ids[400]];
  const expected = new Map(
    ids.map((id) => [id, Array.from({ length: id === large ? 10_000 : 3 }, (_, n) => `u${n}`)]),
  );
  const each = (work) => pLimit(16).map(ids, work);
  await each((id) => create(id, expected.get(id).map(user)));
  await client
    .board(duplicated)
    .entity("users")
    .insert([{ ...user("twin"), email: "u0@x" }]);
  expected.get(duplicated).push("twin");
  const shapeBefore = (await client.board(duplicated).schema()).entities[0].columns;

  // Most writes go to the boards whose turn is near.
  let front = 0;
  let writes = 0;
  let isWriting = true;
  const seen = new Set<string>();
  const writer = async (age: "old" | "new") => {
    while (isWriting) {
      const number = writes++;
      const board = ids[[front + (number % 24) - 8, 200, (number * 37) % 500][number % 3]] ?? ids[0];
      const { name, ...row } = user(`w${number}`);
      const users = client.board(board, { schema: age === "old" ? v1 : v3 }).entity("users");
      const result = await users.insert([
        age === "old" ? { ...row, name } : { ...row, fullName: name, age: 30 },
      ]);
      seen.add(`${age} ${result.outcome === "rejected" ? result.error._tag : result.outcome}`);
      if (result.outcome === "accepted") expected.get(board).push(row.id);
    }
  };
  const writers = Promise.all([writer("old"), writer("old"), writer("new"), writer("new")]);

  const killed = startLakefront(["migrate", "schema.mjs", "--prefix", "team_", "--json"], { cwd, env });
  killed.child.stdout.on("data", () => (front = killed.stdout.split("\n").length));
  const hasBegun = ({ job, version }) => job || version === 3;
  await killed.ready(
    "the large board's turn comes",
    async () => front > 150 && hasBegun(await client.board(large).schema()),
    240_000,
  );
  expect(await killed.kill()).toBeNull();
  const doneBefore = linesOf(killed.stdout).length;
  expect(doneBefore).toBeLessThan(500);

  const resumed = await run("migrate", "schema.mjs", "--prefix", "team_", "--json");
  isWriting = false;
  await writers;
  const reports = linesOf(resumed.stdout);
  expect(resumed.code, resumed.stderr).toBe(1);
  expect(reports.map(({ board }) => board).sort()).toEqual(ids);
  expect(reports.filter(({ value }) => value?.from === 3).length).toBeGreaterThanOrEqual(doneBefore - 1);
  expect(reports.filter(({ outcome }) => outcome !== "accepted")).toMatchObject([
    { board: duplicated, outcome: "rejected", error: { _tag: "UniqueViolation" } },
  ]);
  expect([...seen].sort()).toEqual(["new SchemaBehind", "new accepted", "old UnknownColumn", "old accepted"]);

  await each(async (id) => {
    const board = client.board(id);
    const rows = [];
    for await (const page of board.entity("users").findPages({ limit: 10_000 }))
      rows.push(...page.rows.map(({ _seq, ...row }) => row));
    const before = expected
      .get(id)
      .sort()
      .map((own) => (own === "twin" ? { ...user(own), email: "u0@x" } : user(own)));
    const { version, job, entities } = await board.schema();
    const [{ columns, indexes }] = entities;
    if (id === duplicated)
      return expect([version, job, columns, indexes, rows]).toEqual([
        1,
        undefined,
        shapeBefore,
        undefined,
        before,
      ]);
    expect([version, job, indexes]).toEqual([
      3,
      undefined,
      [{ name: "byEmail", columns: ["email"], unique: true }],
    ]);
    expect(rows).toEqual(before.map(({ name, ...row }) => ({ ...row, fullName: name, age: 30 })));
  });
  for (const id of expected
    .get(large)
    .filter((own) => own.startsWith("w"))
    .slice(-50)) {
    const twin = await client
      .board(large)
      .entity("users")
      .insert([{ id: "twin", email: `${id}@x` }]);
    expect(twin).toMatchObject({ error: { _tag: "UniqueViolation" } });
  }
}, 480_000);

test("a dry run, a failure and its mending each have their report and exit status", async () => {
  await create("few_a", [user("a")]);
  await create("few_b", [{ ...user("b"), age: "old" }]);
  await create("few_dropped", []);
  await client.board("few_dropped").drop();
  const migrate = (...flags: string[]) => run("migrate", "schema.mjs", "--prefix", "few_", ...flags);
  const reason =
    'TypeMismatch: column "age" of row "b" of "users" holds "old", which cannot become a whole number';
  expect(await migrate("--dry-run")).toMatchObject({
    code: 1,
    stdout: `few_b: would fail: ${reason}\n2 boards: 1 would be migrated to version 3, 1 would fail. Nothing was changed.\n`,
  });
  expect(await migrate()).toMatchObject({
    code: 1,
    stdout: `few_b: failed: ${reason}\n2 boards: 1 migrated to version 3, 1 failed and unchanged.\n`,
  });
  await client
    .board("few_b")
    .entity("users")
    .update([{ id: "b", age: "80" }]);
  expect(await migrate()).toMatchObject({
    code: 0,
    stdout: "2 boards: 1 migrated to version 3, 1 already there.\n",
  });
});

test("a board whose reply is lost is uncertain, not failed, and the next run settles it", async () => {
  await create("lost_a", [user("a")]);
  const proxy = createServer((incoming, response) => {
    const forwarded = request(
      cluster.url + incoming.url,
      { method: incoming.method, headers: incoming.headers },
      (reply) => {
        if (incoming.url === "/rpc/schema.change") reply.resume().on("end", () => response.destroy());
        else reply.pipe(response.writeHead(reply.statusCode, reply.headers));
      },
    );
    incoming.pipe(forwarded);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const through = ["--url", `http://127.0.0.1:${proxy.address().port}`, "--retry-for-ms", "1000"];
  const lost = await run("migrate", "schema.mjs", "--prefix", "lost_", ...through);
  expect(lost).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(/^lost_a: uncertain: .*\n1 board: 0 migrated to version 3, 1 uncertain/),
  });
  await until("it has been applied", async () => (await client.board("lost_a").schema()).version === 3);
  expect(await run("migrate", "schema.mjs", "--prefix", "lost_")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("1 already there"),
  });
});

test("a schema may be in TypeScript, and a module that will not do is named in one line", async () => {
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  writeFileSync(join(cwd, "typed.mts"), moduleOf(lastVersion, "export const schema: object ="));
  expect(await run("migrate", "typed.mts", "--prefix", "none_")).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("can read no board"),
  });
  writeFileSync(join(cwd, "empty.mjs"), "export const version = 1;");
  writeFileSync(join(cwd, "wrong.mjs"), moduleOf({ ...lastVersion, migrations: firstVersion.migrations }));
  const mistakes = [
    [["absent.mjs"], "there is no file"],
    [["empty.mjs"], "exports no schema"],
    [["wrong.mjs"], "the migrations do not lead to the entities"],
    [["schema.mjs", "--to", "4"], "last version is 3"],
    [["schema.mjs", "--prefix", "a-b"], "--prefix must be"],
  ];
  for (const [args, message] of mistakes)
    expect(await run("migrate", ...args)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(`^lakefront: .*${message}.*\n$`),
    });
});

test("query --prefix puts each board's id before its rows, and says when the result is incomplete", async () => {
  await create("bill_a", [user("a"), user("b")]);
  await create("bill_b", [{ ...user("c"), age: "old" }]);
  await client.board("bill_c").insert([{ id: "a" }]);
  const counts = await run(
    "query",
    "SELECT count(*) AS board FROM users",
    "--prefix",
    "bill_",
    "--concurrency",
    "2",
  );
  expect(counts.code).toBe(0);
  expect(counts.stdout).toBe("_board  board\n------  -----\nbill_a      2\nbill_b      1\nbill_c      0\n");
  expect(counts.stderr).toContain('on 1 board, nothing has written the entity "users"');

  const ages = await run(
    "query",
    "SELECT sum(age::INTEGER) AS total FROM users",
    "--prefix",
    "bill_",
    "--json",
  );
  expect(linesOf(ages.stdout)).toMatchObject([
    { board: "bill_a", rows: [{ total: 60 }] },
    { board: "bill_b", error: { _tag: "InvalidQuery" } },
    { board: "bill_c", rows: [{ total: null }] },
  ]);
  expect(ages).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("incomplete: the query failed on 1 board"),
  });
});
