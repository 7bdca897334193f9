import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { builtClone } from "#harness/clone";
import { routerOfDev } from "#harness/dev";
import { Program, scratchFolder, startLakefront } from "#harness/program";
import { succeed } from "#harness/succeed";
import { connectWithKeyFile } from "#worker/index";

const root = join(import.meta.dirname, "../../..");
const cwd = builtClone();
const env = { ...process.env, FORCE_COLOR: "0" };

beforeAll(async () => {
  const dev = startLakefront(["dev", "--port", "0", "--nodes", "1"], { cwd });
  env.LAKEFRONT_URL = (await routerOfDev(dev)).url;
  return () => dev.stop();
});

test("the bank runs by one command against dev, and ends with the money that it began with", async () => {
  const printed = await succeed(process.execPath, ["examples/bank/main.mjs"], { cwd, env });
  const balances = [...printed.matchAll(/^ {2}\S+ {2}(\d+)$/gm)].map(([, balance]) => Number(balance));
  expect(balances).toHaveLength(5);
  expect(balances.reduce((sum, balance) => sum + balance)).toBe(5000);
  expect(new Set(balances).size).toBeGreaterThan(1);
});

test("the bank's worker refuses bad requests without blocking, and ends on SIGTERM", async () => {
  const worker = new Program(process.execPath, ["examples/bank/worker.mjs"], { cwd, env });
  const realm = await connectWithKeyFile({
    url: env.LAKEFRONT_URL,
    keyFile: join(cwd, ".lakefront/dev.key"),
  });
  const ask = async (message) => (await realm.process("account", "a").call(message)).reply;
  expect(await ask({ type: "deposit", amount: 5 })).toEqual({ balance: 5 });
  for (const message of [
    null,
    { type: "credit", amount: 5 },
    { type: "transfer", to: "b", amount: -1 },
    { type: "transfer", to: "b", amount: 6 },
    { type: "transfer", to: "", amount: 1 },
  ]) {
    expect(await ask(message)).toHaveProperty("refused");
  }
  expect(await ask({ type: "transfer", to: "b", amount: 2 })).toEqual({ balance: 3 });
  expect(await worker.stop()).toBe(0);
  expect(worker.stderr).toBe("");
});

test("the workflows run by one command against dev", async () => {
  const printed = await succeed(process.execPath, ["examples/workflows/main.mjs"], { cwd, env });
  expect(printed.replace(/flows_\w+-/g, "").match(/^(\w+\/| {2}Still).*/gm)).toEqual([
    "trip/Paris completed: booked",
    "trip/Atlantis failed: no flight goes there",
    "  Still booked: Paris hotel, Paris car, Paris flight",
    "expense/taxi completed: approved by ann",
    "invoice/first completed: paid",
    "agent/report completed: I have read 8 pages",
  ]);
  expect(printed.match(/^ {2}(user|model|tool): /gm)).toHaveLength(18);
});

test.each(["bank", "orders", "workflows"])(
  "without a cluster's key the %s example says what to do",
  async (name) => {
    const example = new Program(process.execPath, [join(cwd, `examples/${name}/main.mjs`)], {
      cwd: scratchFolder(),
      env,
    });
    expect(await example.exited).toBe(1);
    expect(example.stderr).toMatch(/^.*dev\.key.* Run `npm start` first.*\n$/);
  },
);

test("the examples of the guide to processes print what it says", async () => {
  const guide = readFileSync(join(root, "docs/processes.md"), "utf8");
  const code = [...guide.matchAll(/^```js\n([\s\S]*?)^```$/gm)].map(([, block]) => block).join("\n");
  const promised = [...code.matchAll(/^console\.log\(.*\); \/\/ (.*)$/gm)].map(([, line]) => line);
  writeFileSync(join(cwd, "guide.mjs"), code);
  expect(promised.length).toBeGreaterThan(5);
  expect((await succeed(process.execPath, ["guide.mjs"], { cwd, env })).trim().split("\n")).toEqual(promised);
});

test("a kind's types reach its senders and its effects' handler", async () => {
  const project = scratchFolder();
  const files = [join(import.meta.dirname, "typed.ts")];
  const compilerOptions = { typeRoots: [join(root, "node_modules/@types")] };
  const config = { extends: join(root, "tsconfig.json"), compilerOptions, include: [], files };
  writeFileSync(join(project, "tsconfig.json"), JSON.stringify(config));
  expect(await succeed(join(root, "node_modules/.bin/tsc"), ["-p", project])).toBe("");
});
