import { once } from "node:events";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, expect, onTestFinished } from "vitest";
import { builtClone } from "#harness/clone";
import { routerOfDev } from "#harness/dev";
import { Program, runLakefront, startLakefront } from "#harness/program";
import { succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { provide } from "../../infra/tools/provide.mjs";

const test = await testWith("lakefront-python");
const root = join(import.meta.dirname, "../..");
const vectorsFile = join(root, "docs/transit-vectors.json");
const cwd = builtClone();
const example = join(cwd, "examples/python");
const schemaFile = join(cwd, "schema.json");
let python: string;
let url: string;

beforeAll(async () => {
  python = await provide("lakefront-python");
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  writeFileSync(schemaFile, (await runLakefront(["schema"])).stdout);
  const dev = startLakefront(["dev", "--port", "0"], { cwd });
  url = (await routerOfDev(dev)).url;
  return () => dev.stop();
});

const environment = (variables = {}) => ({
  ...process.env,
  LAKEFRONT_URL: url,
  LAKEFRONT_KEY_FILE: undefined,
  ...variables,
});

async function counter(args: string, variables = {}) {
  const program = new Program(python, ["examples/python/counter.py", ...args.split(" ")], {
    cwd,
    env: environment(variables),
  });
  return { code: await program.exited, output: program.output.trim() };
}

async function lakefront(...args: string[]) {
  const { code, stdout, stderr } = await runLakefront(args, { cwd, env: environment() });
  expect(code, stderr).toBe(0);
  return stdout;
}

/** The total so far, so that no test depends on which others ran. */
async function total() {
  const { output } = await counter("zero.job 0 --schema schema.json");
  expect(output).toMatch(/^total \d+$/);
  return Number(output.split(" ")[1]);
}

const printed = (sum: number) => ({ code: 0, output: `total ${sum}` });

function withSigner(script: string) {
  const prelude = `
import json, sys
from signing import Signer
schema, vectors = (json.load(open(path, "rb")) for path in sys.argv[1:])
signer = Signer(schema, vectors["secret_key"])`;
  return succeed(python, ["-c", prelude + script, schemaFile, vectorsFile], { cwd: example });
}

/** What becomes of one copy of a command. Without a `status`, its connection is cut. */
interface Fault {
  arrives: boolean;
  status?: number;
  body?: string;
  outcome?: string;
  before?: () => Promise<unknown>;
}

/** A relay to the cluster that spends one fault on each command with this tag, and records those commands. */
async function relay(tag: string, faults: Fault[]) {
  const seen: string[] = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    const fault = JSON.parse(body).request?.command[tag] ? faults[seen.push(body) - 1] : undefined;
    const headers = Object.entries(request.headers).filter(([name]) => /^(x-|content-type)/.test(name));
    const forward = () => fetch(url + request.url, { method: "POST", headers, body });
    if (!fault) {
      const reply = await forward();
      const labels = [...reply.headers].filter(([name]) => name.startsWith("x-"));
      return response.writeHead(reply.status, Object.fromEntries(labels)).end(await reply.text());
    }
    await fault.before?.();
    if (fault.arrives) await (await forward()).text();
    if (!fault.status) return response.destroy();
    response.writeHead(fault.status, fault.outcome ? { "x-lakefront-outcome": fault.outcome } : {});
    response.end(fault.body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { seen, via: { LAKEFRONT_URL: `http://127.0.0.1:${server.address().port}` } };
}

const denied = { status: 403, body: '{"err":"AccessDenied"}', outcome: "refused" };

test("the Python signer agrees with every golden vector", async () => {
  const { requests, queries, blocks } = JSON.parse(readFileSync(vectorsFile, "utf8"));
  const computed = await withSigner(`
import base64
def signed(domain, group):
    return {name: {"message": v["message"], **signer.sign(domain, v["message"])._asdict()} for name, v in group.items()}
def described(data):
    return {"digest": signer.digest("block", data).hex(), "length": len(data), "base64": base64.b64encode(data).decode()}
print(json.dumps({
    "requests": signed("request", vectors["requests"]),
    "queries": signed("query", vectors["queries"]),
    "blocks": {data: described(bytes.fromhex(data)) for data in vectors["blocks"]},
}))`);
  for (const group of [requests, queries, blocks]) expect(Object.keys(group)).not.toEqual([]);
  expect(JSON.parse(computed)).toEqual({ requests, queries, blocks });
});

test.for([
  ['{"retire": {"pid": 7, "revison": 1}}', "request.command.retire has no field revison"],
  ['{"retire": {}}', "request.command.retire needs pid"],
])("it does not sign %s", async ([command, problem]) => {
  const script = `\nsigner.sign("request", {**vectors["requests"]["fence"]["message"], "command": ${command}})`;
  await expect(withSigner(script)).rejects.toThrow(`ValueError: ${problem}`);
});

test("a job counts once however often it runs, and a new job counts again", async () => {
  const before = await total();
  expect(await counter("first.job 1 2 3")).toEqual(printed(before + 6));
  expect(await counter("first.job 1 2 3")).toEqual(printed(before + 6));
  expect(await counter("second.job 1 2 3")).toEqual(printed(before + 12));
  const { state } = JSON.parse(await lakefront("process", "inspect", "python_counter/total"));
  expect(state).toEqual({ json: before + 12 });
});

test("runs that overlap and share a key count each job once", async () => {
  const before = await total();
  const jobs = ["same.job 1 2 3 4", "same.job 1 2 3 4", "other.job 100 200 300 400"];
  const runs = await Promise.all(jobs.map((job) => counter(`${job} --schema schema.json`)));
  expect(runs).toEqual(jobs.map(() => ({ code: 0, output: expect.stringMatching(/^total/) })));
  expect(await total()).toBe(before + 1010);
});

test.for(["send", "turn"])("a %s is repeated byte for byte until a reply proves something", async (tag) => {
  const before = await total();
  const faults = [
    { arrives: false, status: 200, body: "{}" },
    { arrives: false, status: 409, body: '{"err":"Conflict"}', outcome: "refused" },
    { arrives: true },
    { arrives: true, status: 503, body: '{"err":"AuthorityUnavailable"}', outcome: "uncertain" },
    { arrives: true, status: 422, body: '{"err":"ConflictingRetry"}' },
    { arrives: true, status: 422, body: "<html>", outcome: "settled" },
  ];
  const { seen, via } = await relay(tag, faults);
  expect(await counter(`lossy-${tag}.job 5`, via)).toEqual(printed(before + 5));
  expect(seen).toEqual(Array(faults.length + 1).fill(seen[0]));
});

test("a command whose sequence another program took is signed anew", async () => {
  const before = await total();
  const { seen, via } = await relay("send", [{ arrives: false, before: total }]);
  expect(await counter("overtaken.job 5", via)).toEqual(printed(before + 5));
  expect(seen).toEqual([seen[0], seen[0], expect.not.stringContaining(seen[0])]);
});

test.for([
  ["lost", { arrives: true }],
  ["forgotten", { arrives: true, status: 409, body: '{"err":"HistoryReclaimed"}', outcome: "uncertain" }],
])("a %s outcome is reported as uncertain, and the next run finishes the job", async ([name, fault]) => {
  const before = await total();
  const { via } = await relay("send", [fault]);
  const uncertain = { code: 3, output: expect.stringMatching(/^uncertain: sequence/) };
  expect(await counter(`${name}.job 5 6 --patience 0`, via)).toEqual(uncertain);
  expect(await counter(`${name}.job 5 6`)).toEqual(printed(before + 11));
});

test("a refusal is no rejection if another copy got through", async () => {
  const before = await total();
  const { via } = await relay("send", [{ arrives: true, ...denied }]);
  expect(await counter("through.job 5", via)).toEqual(printed(before + 5));
});

test("a refusal is a rejection once a fence keeps every late copy out", async () => {
  const { seen, via } = await relay("send", [{ arrives: false, ...denied }]);
  const rejected = { code: 1, output: expect.stringMatching(/^rejected: AccessDenied/) };
  expect(await counter("fenced.job 5", via)).toEqual(rejected);
  const headers = { "content-type": "application/json", "x-lakefront-realm": "dev" };
  const late = await fetch(`${url}/v1/command`, { method: "POST", headers, body: seen[0] });
  expect(await late.json()).toEqual({ err: "ConflictingRetry" });
});

test("a job that is run with other numbers is rejected, also when only the outcome says so", async () => {
  const before = await total();
  expect(await counter("changed.job 5")).toEqual(printed(before + 5));
  const rejected = { code: 1, output: expect.stringMatching(/^rejected: DeduplicationKeyReused/) };
  expect(await counter("changed.job 6")).toEqual(rejected);
  const { via } = await relay("send", [{ arrives: true, ...denied }]);
  expect(await counter("changed.job 6", via)).toEqual(rejected);
  expect(await total()).toBe(before + 5);
});

test("an input that is no number blocks the counter, and loses nothing behind it", async () => {
  const before = await total();
  await lakefront("send", "python_counter/total", '"five"');
  expect(await counter("blocked.job 5")).toEqual({ code: 1, output: expect.stringContaining("is failed") });
  await lakefront("process", "skip", "python_counter/total");
  expect(await counter("blocked.job 5")).toEqual(printed(before + 5));
});

test("it runs as a principal that has rights on the counter's kind alone", async () => {
  const before = await total();
  const rights = "send,execute,inspect@python_counter";
  await lakefront("principal", "enroll", "python", "--new-key-file", "python.key", "--allow", rights);
  expect(await counter("enrolled.job 5", { LAKEFRONT_KEY_FILE: "python.key" })).toEqual(printed(before + 5));
});
