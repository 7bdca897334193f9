import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { type Client, connect } from "#client/node";
import { type Cluster, startCluster } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { runLakefront, scratchFolder, startLakefront } from "#harness/program";

const folder = scratchFolder();
const datasets = join(import.meta.dirname, "../../node_modules/vega-datasets/data");
let cluster: Cluster;
let client: Client;
let env: NodeJS.ProcessEnv;

beforeAll(async () => {
  cluster = await startCluster({ nodes: 2, auth: true });
  const token = await cluster.token();
  client = connect({ url: cluster.url, token });
  env = { ...process.env, LAKEFRONT_URL: cluster.url, LAKEFRONT_TOKEN: token, TMPDIR: scratchFolder() };
});

const run = (board: string, ...args: string[]) => runLakefront([...args, "--board", board], { env });

async function succeed(board: string, ...args: string[]) {
  const result = await run(board, ...args);
  expect(result.code, result.stderr).toBe(0);
  return result;
}

const sql = async (board: string, text: string) => (await client.board(board).query(text)).rows;

function save(name: string, content: string) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

/** What `SELECT key, count(*) AS n, sum(value) AS total GROUP BY ALL` should give, by key. */
function grouped(records, key, value) {
  const groups = new Map();
  for (const record of records) {
    const { n = 0, total = 0 } = groups.get(record[key]) ?? {};
    groups.set(record[key], { n: n + 1, total: total + Number(record[value] ?? 0) });
  }
  return groups;
}

async function groupedBySql(board: string, key: string, value: string) {
  const rows = await sql(
    board,
    `SELECT "${key}" AS key, count(*) AS n, coalesce(sum("${value}"), 0) AS total FROM {{items}} GROUP BY ALL`,
  );
  return new Map(rows.map(({ key, n, total }) => [key, { n, total }]));
}

test("flights-200k.json, killed part of the way and run again, gives the file's counts and sums", async () => {
  const file = join(datasets, "flights-200k.json");
  const first = startLakefront(["import", file, "--board", "flights"], {
    env: { ...env, TMPDIR: scratchFolder() },
  });
  for await (const _ of client.board("flights").watch({ after: 0 })) break;
  await first.kill();
  expect((await succeed("flights", "import", file)).stdout).toMatch(
    /^Imported 200,000 rows .* already there/,
  );
  const flights = JSON.parse(readFileSync(file, "utf8"));
  expect(await groupedBySql("flights", "delay", "distance")).toEqual(grouped(flights, "delay", "distance"));
});

test("zipcodes.csv keeps 00501", async () => {
  const file = join(datasets, "zipcodes.csv");
  await succeed("zips", "import", file, "--id", "zip_code");
  const zips = readFileSync(file, "utf8")
    .trim()
    .split("\n")
    .slice(1)
    .map((line) => line.split(","));
  const groups = [...grouped(zips, 4, 1)].map(([state, { n, total }]) => [
    state,
    { n, total: expect.closeTo(total, 4) },
  ]);
  expect(Object.fromEntries(await groupedBySql("zips", "state", "latitude"))).toEqual(
    Object.fromEntries(groups),
  );
  const { stdout } = await succeed(
    "zips",
    "query",
    "SELECT id, zip_code, city FROM {{items}} WHERE id = ?",
    "--params",
    '["00501"]',
    "--json",
  );
  expect(JSON.parse(stdout).rows).toEqual([{ id: "00501", zip_code: "00501", city: "Holtsville" }]);
});

test("movies.json, whose titles are text and numbers, keeps every title", async () => {
  const file = join(datasets, "movies.json");
  expect((await succeed("movies", "import", file)).stderr).toContain('column "Title" holds 1776');
  const movies = JSON.parse(readFileSync(file, "utf8"));
  expect(await groupedBySql("movies", "Major Genre", "US Gross")).toEqual(
    grouped(movies, "Major Genre", "US Gross"),
  );
  expect(await sql("movies", "SELECT Title FROM {{items}} ORDER BY id")).toEqual(
    movies.map(({ Title }) => ({ Title: Title?.toString() ?? null })),
  );
});

const awkward = [
  {
    id: "=1+1",
    text: '=HYPERLINK("x")',
    zip: "10001",
    day: "1/2/2024",
    n: -5,
    x: 1e-7,
    ok: true,
    j: "plain",
    at: "2024-01-31T10:00:00Z",
  },
  {
    id: "007",
    text: ' a,"b";\r\n\té\x1b[2J ',
    zip: "10002",
    n: 2 ** 53 - 1,
    x: 1.234,
    ok: false,
    j: { a: [null, 1] },
  },
  { id: "c", text: "", '@it\'s "odd"': "'-x" },
];

async function contentOf(board: string) {
  const { rows } = await client.board(board).get(awkward.map(({ id }) => id));
  const columns = (await client.board(board).schema()).entities[0].columns;
  return {
    rows: rows.map(({ _seq, ...row }) => row),
    types: Object.fromEntries(columns.map(({ name, type }) => [name, type])),
  };
}

async function fill(board: string) {
  await client.board(board).changeSchema([{ kind: "declare", columns: { j: "json", at: "timestamp" } }]);
  expect((await client.board(board).insert(awkward)).outcome).toBe("accepted");
}

test.each(["csv", "tsv", "json", "jsonl", "parquet"])(
  "an export as %s imports to the same rows and types",
  async (format) => {
    const file = join(folder, `out.${format}`);
    await fill(`from_${format}`);
    const { stderr } = await succeed(`from_${format}`, "export", file);
    await succeed(
      `to_${format}`,
      "import",
      file,
      ...(/same types, add (.*)/.exec(stderr)?.[1].split(" ") ?? []),
    );
    expect(await contentOf(`to_${format}`)).toEqual(await contentOf(`from_${format}`));
  },
);

test("every entity is exported under a harmless name, and no CSV cell starts a formula", async () => {
  await client
    .board("sheets")
    .entity("../up")
    .insert([{ id: "-a", "+b": "@c", n: -1, list: "x;=1" }]);
  await client.board("sheets").insert([{ id: "a" }]);
  const target = join(folder, "all");
  await succeed("sheets", "export", target, "--all", "--format", "csv");
  expect(readdirSync(target)).toEqual(["___up.csv", "board.manifest", "items.csv"]);
  expect(readFileSync(join(target, "___up.csv"), "utf8")).toBe(`id,'+b,n,list\n'-a,'@c,-1,"x;=1"\n`);

  const kept = save("kept.csv", "old");
  expect(await run("sheets", "export", kept, "--entity", "typo")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no entity "typo"'),
  });
  expect(readFileSync(kept, "utf8")).toBe("old");
});

async function tracker(id: string) {
  const board = client.board(id);
  const to = (entity, onDelete?) => ({ type: "text", references: { entity, onDelete } });
  const issues = {
    owner: to("users", "setNull"),
    parent: to("issues", "cascade"),
    number: { type: "integer", required: true },
    cost: { type: "decimal", default: "1.50" },
    state: { type: "text", required: true, default: "open" },
    due: "date",
    weight: "float",
    zip: "text",
  };
  const steps = [
    { kind: "declare", entity: "users", columns: { email: "text", pinned: to("issues") } },
    { kind: "declare", entity: "issues", columns: issues, strict: true },
    { kind: "declare", entity: "unused", columns: { day: "date" } },
    { kind: "createIndex", entity: "users", name: "email", columns: ["email"], unique: true },
  ];
  const rows = [
    {
      id: "a",
      owner: "ann",
      parent: "b",
      cost: "-12345678901234567890.12",
      due: "2024-02-29",
      weight: 2,
      zip: "1,5",
    },
    { id: "b", cost: null, zip: "31/01/2024" },
  ];
  expect([
    await board.write("schema.change", { steps, migration: { from: 0, to: 3 } }),
    await board.batch([
      { kind: "insert", entity: "users", rows: [{ id: "ann", email: "ann@example.com", pinned: "a" }] },
      { kind: "insert", entity: "issues", rows, next: { a: { number: "issues" }, b: { number: "issues" } } },
    ]),
  ]).toMatchObject([{ outcome: "accepted" }, { outcome: "accepted" }]);
}

async function wholeBoard(id: string) {
  const lines = [];
  for await (const { board, watermark, row, ...line } of client.board(id).export({ sequences: true }))
    lines.push({ ...line, row: row && { ...row, _seq: undefined } });
  return lines;
}

test.each(["csv", "jsonl", "parquet"])(
  "a whole board goes through %s with its rules, sequences and version",
  async (format) => {
    const [from, to, target] = [`whole_${format}`, `copy_${format}`, join(folder, `whole-${format}`)];
    await tracker(from);
    await succeed(from, "export", target, "--all", "--format", format);
    await succeed(to, "import", target, "--all");
    expect(await wholeBoard(to)).toEqual(await wholeBoard(from));
    expect((await wholeBoard(to)).slice(0, 2)).toMatchObject([
      { schemaVersion: 3 },
      { name: "issues", last: 2 },
    ]);

    // A second run adds nothing, and does not set a sequence back.
    const next = { kind: "insert", entity: "issues", rows: [{ id: "c" }], next: { c: { number: "issues" } } };
    expect(await client.board(to).batch([next])).toMatchObject({ outcome: "accepted" });
    const before = await wholeBoard(to);
    expect((await succeed(to, "import", target, "--all")).stdout).toContain(
      "0 rows accepted, 2 already there",
    );
    expect(await wholeBoard(to)).toEqual(before);
  },
);

test("--all refuses a folder with no manifest, a flag for one file, and a board at another migration", async () => {
  const target = join(folder, "refused");
  await tracker("refused");
  await succeed("refused", "export", target, "--all");
  const steps = [{ kind: "dropEntity", entity: "unused" }];
  await client.board("refused").write("schema.change", { steps, migration: { from: 3, to: 4 } });
  for (const [args, message] of [
    [[folder], "--all takes a folder that `export --all` wrote"],
    [[target, "--generate-ids"], "--generate-ids is for one file"],
    [[target], "the export has had migration 3, and the board 4"],
  ])
    expect(await run("refused", "import", ...args, "--all")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(message),
    });
});

test("a row that breaks a rule is named by its line, and defaults do not stop a second run", async () => {
  await tracker("ruled");
  const into = (entity, content) => run("ruled", "import", save("ruled.csv", content), "--entity", entity);
  expect(
    (await into("users", "id,email\nbo,b@example.com\ncy,c@example.com\ndi,b@example.com\n")).stderr,
  ).toMatch(
    /UniqueViolation: .* same "email" .*\. Row "di" is on line 4\. Row "bo" is on line 2\. Stopped: 0 rows accepted/,
  );
  expect((await into("issues", "id,number,owner\nc,3,ann\nd,4,nobody\n")).stderr).toMatch(
    /ReferenceViolation: column "owner" .* "nobody" of "users", which does not exist\. Row "d" is on line 3\./,
  );
  expect(await into("issues", "id,number\nc,3\n")).toMatchObject({ code: 0 });
  expect((await into("issues", "id,number\nc,3\n")).stdout).toContain("1 already there");
  expect((await into("issues", "id,number,cost\nc,3,1.5\n")).stdout).toContain("1 already there");
});

test("query and watch print no control character", async () => {
  await client.board("shown").insert([{ id: "a", text: "\x1b[2J\x9b\u202e\n", n: 5 }]);
  const table = await succeed("shown", "query", "SELECT n, text, typo FROM {{items}}");
  const escaped = String.raw`\u001b[2J\u009b\u202e\n`;
  expect(table.stdout.split("\n")[2]).toBe(`5  ${escaped}  NULL`);
  expect(table.stderr).toContain('nothing has written "typo"');
  const feed = await succeed("shown", "watch", "--after", "0", "--limit", "1");
  expect(feed.stdout).toContain(escaped);
  expect(JSON.parse(feed.stdout)).toMatchObject({ kind: "insert", payload: { rows: [{ id: "a", n: 5 }] } });
});

test("a row that the board holds with other values is overwritten only on request", async () => {
  await client.board("held").insert([{ id: "a", n: 1 }]);
  const file = save("held.csv", "id,n\na,2\nb,3\n");
  const values = async () => (await client.board("held").get(["a", "b"])).rows.map(({ n }) => n);
  expect(await run("held", "import", file)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/rejected: DuplicateId.*0 rows accepted, 2 not written/),
  });
  await succeed("held", "import", file, "--on-conflict", "skip");
  expect(await values()).toEqual([1, 3]);
  await succeed("held", "import", file, "--on-conflict", "replace");
  expect(await values()).toEqual([2, 3]);
});

test("a write whose reply is lost exits 3, and the next run adds nothing twice", async () => {
  const proxy = createServer((incoming, response) => {
    const { method, headers } = incoming;
    const forwarded = request(cluster.url + incoming.url, { method, headers }, (reply) => {
      if (incoming.url === "/rpc/mutate.insert")
        return void reply.resume().on("end", () => response.destroy());
      reply.pipe(response.writeHead(reply.statusCode as number, reply.headers));
    });
    incoming.pipe(forwarded);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const file = save("lost.csv", "name\nx\nx\n");

  const lost = await run("lost", "import", file, "--url", url, "--retry-for-ms", "0");
  expect(lost).toMatchObject({ code: 3, stderr: expect.stringContaining("0 rows accepted, 2 uncertain") });
  expect((await succeed("lost", "import", file)).stdout).toContain("0 rows accepted, 2 already there");
  expect((await client.board("lost").changes(0)).changes).toHaveLength(1);
  expect(readdirSync(env.TMPDIR as string)).toEqual([]);
});

test("a refusal and a wrong URL exit 1 with one line", async () => {
  const file = save("one.csv", "id\na\n");
  const reader = await cluster.token({ verbs: ["read"] });
  expect(await run("denied", "import", file, "--token", reader)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^lakefront: rejected: Forbidden.*\n$/),
  });
  const nowhere = ["--url", `http://127.0.0.1:${await reservePort()}`, "--retry-for-ms", "0"];
  expect(await run("denied", "query", "SELECT 1", ...nowhere)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^lakefront: no cluster answers.*\n$/),
  });
});
