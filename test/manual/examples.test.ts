import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { transform } from "esbuild";
import { beforeAll, expect } from "vitest";
import { builtClone } from "#harness/clone";
import { routerOfDev } from "#harness/dev";
import { startLakefront } from "#harness/program";
import { succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { provide } from "../../infra/tools/provide.mjs";

const test = await testWith("curl");
const root = join(import.meta.dirname, "../..");
const cwd = builtClone();
let url: string;

beforeAll(async () => {
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  const dev = startLakefront(["dev", "--port", "0", "--nodes", "1"], { cwd });
  url = (await routerOfDev(dev)).url;
  return () => dev.stop();
});

/** A page's blocks of code in one language, aimed at the cluster under test. */
function blocksOf(page: string, language: string) {
  const text = readFileSync(join(root, page), "utf8").replaceAll("http://127.0.0.1:8080", url);
  const blocks = Array.from(
    text.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\`$`, "gms")),
    ([, code]) => code,
  );
  expect(blocks.length).toBeGreaterThan(0);
  return blocks;
}

async function runShell(script: string) {
  const curl = `curl() { command ${JSON.stringify(await provide("curl"))} --fail-with-body "$@"; }`;
  const printed = await succeed("bash", ["-ec", `${curl}\n${script}`], {
    cwd,
    env: { ...process.env, LAKEFRONT_URL: url },
  });
  expect(printed).not.toContain('"status":"error"');
  return printed;
}

async function runProgram(code: string) {
  writeFileSync(join(cwd, "example.mjs"), (await transform(code, { loader: "ts" })).code);
  return succeed(process.execPath, ["example.mjs"], { cwd, env: { ...process.env, FORCE_COLOR: "0" } });
}

test.each(["README.md", "docs/boards.md"])("the commands of %s print what it says", async (page) => {
  const script = blocksOf(page, "sh").join("\n");
  const promised = Array.from(script.matchAll(/^# (\{.*?)…?$/gm), ([, start]) => start);
  const printed = await runShell(script);
  expect(promised.length).toBeGreaterThan(0);
  for (const start of promised) expect(printed).toContain(start);
});

test("the query of docs/sql.md runs", async () => {
  expect(await runShell(blocksOf("docs/sql.md", "sh").join("\n"))).toContain('"status":"ok"');
});

test("the commands of docs/realms.md run in order", async () => {
  const [node, program] = [process.execPath, join(cwd, "dist/lakefront.js")].map((path) =>
    JSON.stringify(path),
  );
  const lakefront = `lakefront() { ${node} ${program} "$@"; }`;
  const printed = await runShell([lakefront, ...blocksOf("docs/realms.md", "sh")].join("\n"));
  expect(printed).toContain("Created realm staging");
  expect(printed).toContain("Revoked the key of till");
  expect(printed).toContain('"deposit": 5');
}, 120_000);

test("the programs of the README print what it says", async () => {
  for (const code of blocksOf("README.md", "js")) {
    expect((await runProgram(code)).trim()).toBe(/^console\.log\(.*\); \/\/ (.*)$/m.exec(code)?.[1]);
  }
});

test("the examples of docs/client.md run as one program", async () => {
  const [first, outbox, streams] = blocksOf("docs/client.md", "ts");
  const [watching, querying] = streams.split("\n\n");
  const printed = await runProgram(`
    ${first.replace('"acme"', '"tasks"')}
    const localStorage = { setItem() {} };
    ${outbox}
    const stop = new AbortController(), { signal } = stop, watermark = 1;
    const apply = (change) => (console.log(change.kind), stop.abort());
    ${watching}
    const render = (rows) => (console.log(rows[0].votes), process.exit());
    ${querying}`);
  expect(printed.trim().split("\n")).toEqual(["accepted", "update", "1"]);
});
