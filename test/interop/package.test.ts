import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { loadedWith } from "#harness/bundled";
import { copyWorkingTree } from "#harness/clone";
import { descendantsOf, interrupt, routerOfDev, survivorsOf } from "#harness/dev";
import type { Endpoint } from "#harness/endpoint";
import { Program, scratchFolder } from "#harness/program";
import { npmEnvironment, succeed } from "#harness/succeed";
import { until } from "#harness/until";
import { readJson, root } from "../../scripts/project.mjs";
import { runMainJob } from "./main-job.ts";

const env = npmEnvironment();
const installMsMax = 500_000;
const clone = scratchFolder();

const libraries = ["client", "worker"];

// A repository of the working tree as it stands, so that uncommitted changes are tested too.
beforeAll(async () => {
  await copyWorkingTree(clone);
  const author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], [...author, "commit", "-m", "Snapshot"]]) {
    await succeed("git", args, { cwd: clone });
  }
});

test("npm start alone installs, builds and runs three nodes in a fresh clone", async () => {
  const start = new Program("npm", ["start", "--", "--port", "0"], { cwd: clone, env, detached: true });
  try {
    const router = await routerOfDev(start, installMsMax);
    expect(start.stdout).toMatch(/n1 .* n2 .* n3 /);
    await router.value("shop", "mutate.insert", { rows: [{ id: "a" }] });
    expect(await router.query("shop", "SELECT id FROM {{items}}")).toEqual([{ id: "a" }]);

    const family = descendantsOf(start.pid);
    start.child.kill("SIGTERM");
    await until("SIGTERM to npm alone has ended every process", () => survivorsOf(family).length === 0);
    expect(await start.exited).toBe(0);
  } finally {
    if (start.alive) await interrupt(start);
  }
  expect(await succeed("git", ["status", "--porcelain"], { cwd: clone })).toBe("");
});

async function tarball() {
  await succeed(process.execPath, ["scripts/install.mjs"], { cwd: clone, env });
  const folder = scratchFolder();
  await succeed("npm", ["pack", "--pack-destination", folder], { cwd: clone, env });
  return join(folder, readdirSync(folder)[0]);
}

const program = (url: string) => `
import { connect } from "lakefront/client";
import { connectWithKeyFile, defineKind, startWorker } from "lakefront/worker";

const written = await connect({ url: "${url}" }).board("shop").insert([{ id: "a" }]);
console.log(written.outcome === "accepted" ? written.value.affected : written.error.message);

const counter = defineKind({
  name: "counter",
  initial: () => ({ count: 6 }),
  onMessage: (turn) => ++turn.state.count,
});
const realm = await connectWithKeyFile({ url: "${url}", keyFile: ".lakefront/dev.key" });
const worker = await startWorker(realm, { kinds: [counter] });
const called = await realm.process(counter, "a").call(null);
console.log(called.outcome === "replied" ? called.reply : called.outcome);
await worker.stop();
`;

const unitTest = `
import { createTestCluster } from "lakefront/testing";
import { defineKind, startWorker } from "lakefront/worker";

const cluster = await createTestCluster();
const board = cluster.client.board("shop");
await board.insert([{ id: "a" }]);
console.log((await board.query("SELECT id FROM items")).rows[0]?.id);

const alarm = defineKind({ name: "alarm", initial: () => ({ rings: 0 }), onMessage: (turn) => ++turn.state.rings });
const realm = await cluster.realm();
const worker = await startWorker(realm, { kinds: [alarm] });
await realm.process(alarm, "a").sendLater(null, { name: "ring", afterMs: 2_592_000_000 });
await cluster.advance(2_592_000_000);
console.log(String((await realm.process(alarm, "a").state())?.rings));
await worker.stop();
await cluster.close();
`;

describe.each([
  ["npm pack", tarball],
  ["a git URL", async () => `git+file://${clone}`],
])("installed in an empty folder from %s", (_, source) => {
  const cwd = scratchFolder();
  const installed = join(cwd, "node_modules/lakefront");
  const dist = join(installed, "dist");
  const npx = (args: string[], options = {}) =>
    new Program("npx", ["--no", "--", "lakefront", ...args], { cwd, env, ...options });
  let install: Program;
  let dev: Program;
  let router: Endpoint;

  beforeAll(async () => {
    writeFileSync(join(cwd, "package.json"), '{ "type": "module" }');
    install = new Program("npm", ["install", await source()], { cwd, env });
    expect(await install.exited, install.output).toBe(0);
    dev = npx(["dev", "--port", "0", "--nodes", "1"], { detached: true });
    router = await routerOfDev(dev);
  });
  afterAll(() => dev?.alive && interrupt(dev));

  // The package asks for light-my-request 6.6 only for this: fastify would take a later one, whose cookie wants Node 22.
  test("npm gives no warning about engines", () => {
    expect(install.output).toMatch(/^added \d+ packages/m);
    expect(install.output).not.toContain("EBADENGINE");
  });

  test("the command and the router give the package's version, which is not the first release's", async () => {
    const { version } = readJson(join(installed, "package.json"));
    const command = npx(["--version"]);
    await command.exited;
    expect(command.stdout).toBe(`${version}\n`);
    expect((await fetch(`${router.url}/health`)).headers.get("x-lakefront-version")).toBe(version);
    expect(version).not.toBe("0.1.0");
  });

  test("it carries the manual, whose links all lead somewhere, but for those to the source and its tests", () => {
    const pagesIn = (folder: string) =>
      readdirSync(join(folder, "docs"), { recursive: true, encoding: "utf8" })
        .filter((file) => file.endsWith(".md"))
        .map((file) => join("docs", file))
        .sort();
    expect(pagesIn(installed)).toEqual(pagesIn(clone));
    const targets = ["README.md", ...pagesIn(installed)].flatMap((page) => {
      const prose = readFileSync(join(installed, page), "utf8").replace(/^```.*?^```$/gms, "");
      return Array.from(prose.matchAll(/\]\((?!https?:)([^)#]+)/g), ([, file]) => join(dirname(page), file));
    });
    expect(targets).toEqual(expect.arrayContaining(["docs/tutorial.md", "docs/console.png"]));
    const ofTheSource = /^(apps|libs|test|bench|scripts|\.ci|\.github|infra\/(tools|Dockerfile))\b/;
    expect(targets.filter((file) => !ofTheSource.test(file) && !existsSync(join(installed, file)))).toEqual(
      [],
    );
  });

  test("it carries the deployment files, with all that they mount and copy", () => {
    const infra = join(installed, "infra");
    const named = (file: string, pattern: RegExp, base: string) =>
      Array.from(readFileSync(join(infra, file), "utf8").matchAll(pattern), ([, path]) =>
        relative(installed, join(base, path)),
      );
    const needed = [
      ...["compose.yaml", "compose.postgres.yaml"].flatMap((file) =>
        named(file, /[ "](\.\/[^:\s]+):/g, infra),
      ),
      ...named("package.Dockerfile", /^COPY (\S+)/gm, installed),
    ];
    expect(needed).toEqual(expect.arrayContaining(["infra/prometheus/alerts.yaml", "dist"]));
    expect(needed.filter((file) => !existsSync(join(installed, file)))).toEqual([]);
  });

  test("npx lakefront runs the main job", () =>
    runMainJob(router, async (args) => {
      const command = npx(args);
      return { code: await command.exited, stdout: command.stdout, stderr: command.stderr };
    }));

  test("the libraries import, the client writes and a worker takes a turn", async () => {
    writeFileSync(join(cwd, "use.js"), program(router.url));
    expect(await succeed(process.execPath, ["use.js"], { cwd })).toBe("1\n7\n");
  });

  test("a test cluster runs SQL and a timer, and lets its program end", async () => {
    writeFileSync(join(cwd, "unit.js"), unitTest);
    expect(await succeed(process.execPath, ["unit.js"], { cwd })).toBe("a\n1\n");
  });

  test("the router serves the console", async () => {
    expect(await (await fetch(`${router.url}/console`)).text()).toContain("<title>Lakefront console</title>");
  });

  test("the declarations check, and catch a wrong use", async () => {
    writeFileSync(join(cwd, "right.ts"), program(router.url));
    writeFileSync(join(cwd, "unit.ts"), unitTest);
    writeFileSync(
      join(cwd, "wrong.ts"),
      program(router.url).replace("value.affected", "value.afected").replace("state.count", "state.cuont"),
    );
    const flags = ["--noEmit", "--strict", "--module", "nodenext", "--target", "es2023", "--pretty", "false"];
    const nodeTypes = ["--typeRoots", join(root, "node_modules/@types"), "--types", "node"];
    const tsc = join(root, "node_modules/.bin/tsc");
    const check = new Program(tsc, [...flags, ...nodeTypes, "right.ts", "unit.ts", "wrong.ts"], { cwd });
    await check.exited;
    expect(check.output.trim().split("\n")).toEqual([
      expect.stringMatching(/^wrong\.ts.*'afected'/),
      expect.stringMatching(/^wrong\.ts.*'cuont'/),
    ]);
  });

  test("the libraries hold no server code, but for the gateway's checks of tokens and connections", () => {
    const entries = libraries.flatMap((name) => [`${name}.js`, `${name}-node.js`]);
    const loaded = entries
      .filter((file) => existsSync(join(dist, file)))
      .map((file) => loadedWith(dist, file));
    const declared = readdirSync(join(dist, "types"), { recursive: true, encoding: "utf8" });
    const files = [...loaded.flatMap(({ sources }) => sources), ...declared].filter((f) => f.endsWith(".ts"));
    expect(files).toEqual(expect.arrayContaining(["libs/client/src/index.ts", "libs/worker/src/worker.ts"]));
    const ofLibraries = /^libs\/(protocol|client|react|worker)\//;
    const ofGateway =
      /^libs\/(server\/src\/(tokens\/|connections\.|fair-share\.)|operator\/src\/(settings|messages)\.)/;
    expect(files.filter((file) => !ofLibraries.test(file) && !ofGateway.test(file))).toEqual([
      "apps/testing/src/api.d.ts",
    ]);
    const packages = loaded.flatMap((library) => library.packages);
    expect(packages.filter((name) => /duckdb|lmdb|ioredis|fastify/.test(name))).toEqual([]);
  });
});
