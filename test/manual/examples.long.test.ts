import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { transform } from "esbuild";
import { beforeAll, expect } from "vitest";
import { builtClone } from "#harness/clone";
import { routerOfDev } from "#harness/dev";
import { startLakefront } from "#harness/program";
import { succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { root } from "../../scripts/project.mjs";
import { examplesOf, promisedBy, runScript } from "./pages.ts";

const test = await testWith("curl");
const cwd = builtClone();
let url: string;

beforeAll(async () => {
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  const dev = startLakefront(["dev", "--port", "0", "--nodes", "1"], { cwd });
  url = (await routerOfDev(dev)).url;
  return () => dev.stop();
});

const blocksOf = (page: string, language: string) => examplesOf(page, language, url);
const runShell = (script: string) => runScript(script, cwd, url);

async function runProgram(code: string) {
  writeFileSync(join(cwd, "example.mjs"), (await transform(code, { loader: "ts" })).code);
  return succeed(process.execPath, ["example.mjs"], { cwd, env: { ...process.env, FORCE_COLOR: "0" } });
}

test.each(["README.md", "docs/boards.md", "docs/rules.md", "docs/finding.md", "docs/history.md"])(
  "the commands of %s print what it says",
  async (page) => {
    const script = blocksOf(page, "sh").join("\n");
    const promised = Array.from(script.matchAll(/^# (\{.*?)…?$/gm), ([, start]) => start);
    const printed = await runShell(script);
    expect(promised.length).toBeGreaterThan(0);
    for (const start of promised) expect(printed).toContain(start);
  },
);

test("the query of docs/sql.md runs", async () => {
  expect(await runShell(blocksOf("docs/sql.md", "sh").join("\n"))).toContain('"status":"ok"');
});

test("the commands of docs/realms.md run in order", async () => {
  const printed = await runShell(blocksOf("docs/realms.md", "sh").join("\n"));
  expect(printed).toContain("Created realm staging");
  expect(printed).toContain("Revoked the key of till");
  expect(printed).toContain('"deposit": 5');
}, 120_000);

test("the commands of docs/files.md load, query and save a file, and watch its board", async () => {
  symlinkSync(join(root, "node_modules/vega-datasets/data/zipcodes.csv"), join(cwd, "zipcodes.csv"));
  // The README has a board geo of its own, and a watch with no limit never ends.
  const script = blocksOf("docs/files.md", "sh")[0]
    .replaceAll("--board geo", "--board zips")
    .replace("lakefront watch", "$& --after 0 --limit 1");
  const printed = await runShell(script);
  expect(printed).toContain("Imported 42,049 rows");
  expect(printed).toMatch(/^TX +2670$/m);
  expect(printed).toContain('"kind":"insert"');
  expect(existsSync(join(cwd, "zipcodes.parquet"))).toBe(true);
});

test("the commands of docs/api.md give one list of routes", async () => {
  const served = JSON.parse(await runShell(blocksOf("docs/api.md", "sh").join("\n")));
  const saved = JSON.parse(readFileSync(join(cwd, "openapi.json"), "utf8"));
  expect(saved.paths).toHaveProperty(["/rpc/mutate.insert"]);
  expect(served.paths).toEqual(saved.paths);
});

test("the subscription commands of docs/bridges.md run in order", async () => {
  const blocks = blocksOf("docs/bridges.md", "sh").filter((code) =>
    code.startsWith("lakefront subscription"),
  );
  expect(await runShell(blocks.join("\n"))).toMatch(/^audit\b.*auditor/m);
});

test("the programs of the README print what it says", async () => {
  for (const code of blocksOf("README.md", "js")) {
    expect((await runProgram(code)).trim()).toBe(/^console\.log\(.*\); \/\/ (.*)$/m.exec(code)?.[1]);
  }
});

test.each(["choosing-a-journal", "upgrading"])(
  "the program of docs/%s.md prints what it says",
  async (page) => {
    const [code] = blocksOf(`docs/${page}.md`, "ts");
    expect((await runProgram(code)).trim().split("\n")).toEqual(promisedBy(code));
  },
);

test("the examples of the guide to workflows and of its reference run as one program", async () => {
  const code = ["workflows", "workflow-reference"]
    .flatMap((page) => blocksOf(`docs/${page}.md`, "ts"))
    .join("");
  const printed = await runProgram(code.replace("process.env.LAKEFRONT_URL ?? ", ""));
  expect(printed.trim().split("\n")).toEqual(promisedBy(code));
});

test("the program of docs/permissions.md passes its own assertions", async () => {
  expect(await runProgram(`${blocksOf("docs/permissions.md", "ts")[0]}console.log("done");`)).toBe("done\n");
});

test("the examples of docs/client.md run as one program", async () => {
  const [first, outbox, paging, transfer, bulk, streams] = blocksOf("docs/client.md", "ts");
  const [watching, querying] = streams.split("\n\n");
  const printed = await runProgram(`
    ${first.replace('"acme"', '"tasks"')}
    const localStorage = { setItem() {}, getItem: () => null, removeItem() {} };
    ${outbox}${paging}${transfer}${bulk}
    const stop = new AbortController(), { signal } = stop, watermark = 1;
    const apply = (change) => (console.log(change.kind), stop.abort());
    ${watching}
    const render = (rows) => (console.log(rows[0].votes), process.exit());
    ${querying}`);
  expect(printed.trim().split("\n")).toEqual(["accepted", "[ 'Ship it' ]", "70", "2", "update", "1"]);
});

test("the program of docs/live.md prints what it says", async () => {
  expect(await runProgram(blocksOf("docs/live.md", "ts")[0])).toBe("a\nb,a\n");
});

test("the examples of docs/offline.md run as one program", async () => {
  const [first, failures] = blocksOf("docs/offline.md", "ts");
  const printed = await runProgram(`
    const token = undefined, showNotice = ({ text }) => (console.log(text), outbox.close());
    const render = (rows) => rows[0].likes === 1 && rows[0]._seq > 0 && shown(), { promise, shown } = later();
    function later() { let shown; return { promise: new Promise((resolve) => (shown = resolve)), shown }; }
    ${first.replaceAll("indexedDbStorage", "memoryStorage").replace(/^for await.*/m, "(async () => { $& })();")}
    await promise;
    ${failures}`);
  expect(printed.trim().split("\n")).toEqual(["accepted", expect.stringMatching(/^Undone: .*"gone"/)]);
});

test("the schema of docs/schemas.md serves its program and its commands", async () => {
  const [schema, program] = blocksOf("docs/schemas.md", "ts");
  writeFileSync(join(cwd, "schema.ts"), schema);
  expect((await runProgram(schema + program.replace(/^import \{ schema.*$/m, ""))).trim()).toBe("1");
  await runProgram(`import { connect } from "lakefront/client";
    await connect({ url: "${url}" }).board("team_b").entity("users").insert([{ id: "a", email: "a@x" }]);`);
  const printed = await runShell(blocksOf("docs/schemas.md", "sh").join("\n"));
  expect(printed).toContain("2 boards: 1 would be migrated to version 2, 1 already there.");
  expect(printed).toContain("2 boards: 1 migrated to version 2, 1 already there.");
});
