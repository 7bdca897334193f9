import { join } from "node:path";
import { expect, test } from "vitest";
import { Program, runLakefront, scratchFolder } from "#harness/program";
import { readJson, root } from "../../scripts/project.mjs";

/** An environment in which Node first runs `code`, to pose as another machine. */
const posing = (code: string) => ({
  ...process.env,
  NODE_OPTIONS: `--import data:text/javascript,${encodeURIComponent(code)}`,
});

test.each([
  ["Windows", 'Object.defineProperty(process, "platform", { value: "win32" })', /WSL 2/],
  [
    "Node 20.9",
    'Object.defineProperty(process.versions, "node", { value: "20.9.0" })',
    /Node 20.20 or later/,
  ],
])("npm start on %s stops at once with the remedy", async (_, code, remedy) => {
  // cmd.exe has no `exec`, so the remedy must come from the first command.
  const [, first] = /^node (\S+) && /.exec(readJson(join(root, "package.json")).scripts.start);
  const start = new Program(process.execPath, [first], { cwd: root, env: posing(code) });
  expect([await start.exited, start.stderr.trim().split("\n")]).toEqual([1, [expect.stringMatching(remedy)]]);
});

test("npm start passes its flags on", async () => {
  const env = posing(`if (process.argv[1].endsWith("start.mjs")) {
    console.log(process.argv.slice(2).join());
    process.exit();
  }`);
  const start = new Program("npm", ["start", "--silent", "--", "--port", "0"], { cwd: root, env });
  expect([await start.exited, start.stdout]).toEqual([0, "--port,0\n"]);
});

test("where native modules do not load, an old glibc is named, and no other is blamed", async () => {
  const run = (glibcVersionRuntime: string) => {
    const env = posing(`
      process.report.getReport = () => (${JSON.stringify({ header: { glibcVersionRuntime } })});
      process.dlopen = () => { throw new Error("version GLIBC_2.34 not found"); };`);
    return runLakefront(["init", "--journal", `file:${scratchFolder()}`], { env });
  };
  const [old, recent] = await Promise.all([run("2.31"), run("2.34")]);
  expect([old.code, recent.code]).toEqual([1, 1]);
  expect(old.stderr).toMatch(/^lakefront: .*glibc 2\.31.*Debian 12/m);
  expect(recent.stderr).not.toContain("Debian 12");
});
