import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "#harness/program";
import { createCallbacks } from "#worker/index";
import { range } from "../workers/realms.ts";
import { clusterWithWorkflows, completed, flow, started, stepOf } from "../workflows/stage.ts";
import { accepted, gatewayOn, refused, rejected, replyOf, secretFile, uncertain } from "./stage.ts";

const { stage, work } = clusterWithWorkflows();
const callbacks = createCallbacks({ url: "http://gateway.invalid", secretFile });
const day = 86_400_000;
const digestOf = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** Hands out a URL, and reads what came to it only after the signal `go`. */
function hooked(urls: string[]) {
  return flow(async (ctx) => {
    const callback = callbacks.create(ctx, "hook");
    urls.push(callback.url);
    await ctx.waitFor("go");
    const hooks = [await callback.wait({ timeoutMs: 0 }), await callback.wait({ timeoutMs: 0 })];
    return hooks.map((hook) =>
      hook ? { ...hook, bytes: digestOf(hook.bytes), text: hook.text.slice(0, 20) } : null,
    );
  });
}

async function waitingRun(realm, urls, id) {
  const run = await started(realm, undefined, { id });
  await stepOf(run, "go");
  const finish = () => run.signal("go").then(() => completed(run));
  return { url: urls.at(-1), finish, run };
}

const post = (gateway, url, init = {}) =>
  gateway(new Request(url, { method: "POST", ...init })).then(replyOf);

test("a webhook reaches the run as it came, whatever its type", async () => {
  const urls = [];
  const { realm } = await stage(hooked(urls));
  const { gateway } = await gatewayOn(realm);
  for (const [type, bytes] of [
    ["application/json", Buffer.from('\ufeff{ "n": 1.0, "n": 9007199254740993 }')],
    ["application/x-www-form-urlencoded", Buffer.from("a=%C3%A9&b=é")],
    ["application/octet-stream", Buffer.from([0xff, 0, 0xfe])],
    ["text/plain", Buffer.alloc(512 * 1024)],
    ["text/xml", Buffer.alloc(0)],
  ]) {
    const { url, finish } = await waitingRun(realm, urls, type);
    const headers = { "content-type": type, "x-signature": "s" };
    const init = {
      method: "PUT",
      body: bytes,
      headers: { ...headers, cookie: "c", authorization: "Basic a" },
    };
    expect(await post(gateway, `${url}?a=1&a=2`, init)).toEqual(accepted);
    const [hook] = await finish();
    const text = new TextDecoder().decode(bytes).slice(0, 20);
    expect(hook).toEqual({ method: "PUT", query: "a=1&a=2", headers, bytes: digestOf(bytes), text });
  }
});

test("one request takes a callback, and each repeat gets its answer, on any gateway and after the run", async () => {
  const urls = [];
  const { realm, worker } = await stage(hooked(urls));
  const gateways = [(await gatewayOn(realm)).gateway, (await gatewayOn(realm)).gateway];
  const { url, finish, run } = await waitingRun(realm, urls, "a");
  await worker.stop();
  await work(realm, [hooked(urls)]);
  const responses = await Promise.all(
    range(6).map((n) => gateways[n % 2](new Request(url, { method: "POST", body: `try ${n}` }))),
  );
  const firsts = range(6).filter((n) => responses[n].headers.get("x-lakefront-callback") !== "taken-earlier");
  expect(firsts).toHaveLength(1);
  expect(await Promise.all(responses.map(replyOf))).toEqual(range(6).map(() => accepted));
  expect((await finish()).map(({ text }) => text)).toEqual([`try ${firsts[0]}`, `try ${firsts[0]}`]);
  expect(await post(gateways[0], url, { body: "again" })).toEqual(accepted);
  expect(urls).toEqual([url, url]);
  expect(JSON.stringify(await run.history())).not.toContain(url.split(".").at(-1));
});

test("a refused request leaves the callback unused, and one that comes after the run is rejected", async () => {
  const urls = [];
  const { realm } = await stage(hooked(urls));
  const newer = join(scratchFolder(), "newer");
  writeFileSync(newer, "n".repeat(32));
  const { gateway } = await gatewayOn(realm, { callbackSecretFile: [newer, secretFile] });
  const { gateway: rotated } = await gatewayOn(realm, { callbackSecretFile: newer });
  const other = await waitingRun(realm, urls, "b");
  const { url, finish } = await waitingRun(realm, urls, "a");
  expect(await post(gateway, url, { method: "GET" })).toMatchObject(refused(405, "MethodNotAllowed"));
  expect(await post(gateway, url, { body: Buffer.alloc(512 * 1024 + 1) })).toMatchObject(
    refused(413, "RequestTooLarge"),
  );
  for (const wrong of [url.slice(0, -1), url.slice(0, -43) + other.url.slice(-43)])
    expect(await post(gateway, wrong)).toMatchObject(refused(403, "Forbidden"));
  expect(await post(rotated, url)).toMatchObject(refused(403, "Forbidden"));
  expect(await finish()).toEqual([null, null]);
  expect(await post(gateway, url)).toMatchObject(rejected(410, "ProcessRetired"));
});

test("weeks later a callback still counts once, and what may be forgotten is never rejected", async () => {
  const dist = process.env.LAKEFRONT_TEST_DIST;
  const { createTestCluster } = await import(join(dist, "testing.js"));
  const { createGateway, startWorker } = await import(join(dist, "worker.js"));
  const cluster = await createTestCluster();
  onTestFinished(() => cluster.close());
  const realm = await cluster.realm();
  const urls = [];
  const worker = await startWorker(realm, { workflows: [hooked(urls)] });
  onTestFinished(() => worker.stop());
  const { gateway, ask } = await gatewayOn(realm, {}, createGateway);
  const { url, finish } = await waitingRun(realm, urls, "a");
  const sent = { key: "k", headers: { "x-lakefront-sent-at": String(await realm.time()) } };
  expect(await ask("POST processes/counter/a/messages", sent)).toEqual(accepted);

  await cluster.advance(14 * day);
  expect(await ask("POST processes/counter/a/messages", sent)).toMatchObject(uncertain("HistoryReclaimed"));
  expect(await post(gateway, url, { body: "first" })).toEqual(accepted);
  await cluster.advance(3 * day);
  expect(await post(gateway, url, { body: "second" })).toEqual(accepted);
  expect((await finish()).map(({ text }) => text)).toEqual(["first", "first"]);
  await cluster.advance(3 * day);
  expect(await post(gateway, url, { body: "first" })).toMatchObject(uncertain("HistoryReclaimed"));
});

test("a wait gets the webhook that an earlier one took after it had lost a race", async () => {
  let url: string;
  const { realm } = await stage(
    flow(async (ctx) => {
      const callback = callbacks.create(ctx, "hook");
      url = callback.url;
      await Promise.race([callback.wait(), ctx.sleep(1)]);
      return (await Promise.all([callback.wait(), ctx.sleep("reminded", 1)]))[0].text;
    }),
  );
  const { gateway } = await gatewayOn(realm);
  const run = await started(realm);
  await stepOf(run, "reminded");
  expect(await post(gateway, url, { body: "late" })).toMatchObject(accepted);
  expect(await completed(run)).toBe("late");
});
