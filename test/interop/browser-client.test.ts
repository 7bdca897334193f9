import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { build } from "esbuild";
import type { Browser, Page } from "playwright-core";
import { afterAll, beforeAll, expect } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { testWith } from "#harness/tools";
import { launchChromium } from "./chromium.ts";

const test = await testWith("chromium");
let cluster: Cluster;
let browser: Browser;
let page: Page;
let script: string;

/** An application on an origin of its own, which bundles the built library as a user's build would. */
const application = createServer(({ url }, response) => {
  const [type, body] =
    url === "/app.js" ? ["text/javascript", script] : ["text/html", '<script src="app.js"></script>'];
  response.writeHead(200, { "content-type": `${type}; charset=utf-8` }).end(body);
});

beforeAll(async () => {
  const port = await reservePort();
  const origin = `http://127.0.0.1:${port}`;
  const entryPoints = [join(process.env.LAKEFRONT_TEST_DIST as string, "client.js")];
  script = (await build({ entryPoints, bundle: true, globalName: "lakefront", write: false })).outputFiles[0]
    .text;
  await once(application.listen(port, "127.0.0.1"), "listening");
  [cluster, browser] = await Promise.all([
    startCluster({ nodes: 1, auth: true, nodeFlags: ["--cors-origin", origin] }),
    launchChromium(),
  ]);
  page = await browser.newPage();
  await page.goto(origin);
  await page.evaluate((options) => (window.client = lakefront.connect(options)), {
    url: cluster.url,
    token: cluster.router.token,
  });
});
afterAll(async () => {
  await browser?.close();
  application.close();
});

test("from another origin, the client writes, is rejected, queries, watches and exports", async () => {
  const seen = await page.evaluate(async () => {
    const board = client.board("shop");
    const written = await Promise.all(["a", "b", "é"].map((id) => board.insert([{ id, n: 2 }])));
    const again = await board.insert([{ id: "a" }]);
    const { rows, watermark } = await board.query("SELECT sum(n) AS n FROM {{items}}");
    const feed = board.watch({ after: watermark });
    const next = feed.next();
    await board.delete(["é"]);
    const change = (await next).value;
    await feed.return();
    const exported = [];
    for await (const { kind } of board.export()) exported.push(kind);
    return { outcomes: written.map(({ outcome }) => outcome), again, rows, change, exported };
  });
  expect(seen).toMatchObject({
    outcomes: ["accepted", "accepted", "accepted"],
    again: { outcome: "rejected", error: { _tag: "DuplicateId" } },
    rows: [{ n: 6 }],
    change: { kind: "delete", payload: { ids: ["é"] } },
    exported: ["begin", "entity", "row", "row", "end"],
  });
});

test("fifty watches share the page's one socket with its writes, and resume when the router is killed", async () => {
  await page.evaluate(() => {
    window.feeds = Array.from({ length: 50 }, () => client.board("crowd").watch({ after: 0 }));
  });
  const writeAndHear = (id: string) =>
    page.evaluate(async (id) => {
      const next = feeds.map((feed) => feed.next());
      await client.board("crowd").transaction((tx) => tx.insert([{ id }]));
      return (await Promise.all(next)).map(({ value }) => value.payload.steps[0].rows[0].id);
    }, id);
  expect(await writeAndHear("a")).toEqual(Array(50).fill("a"));
  await cluster.router.restart();
  expect(await writeAndHear("語")).toEqual(Array(50).fill("語"));
  expect(await cluster.router.metric("lakefront_router_sockets")).toBe(1);
});

test("when the browser goes offline, a call on the socket fails without waiting out its time", async () => {
  await page.evaluate(
    async (options) => {
      window.patient = lakefront.connect(options).board("offline");
      await patient.get([]);
    },
    { url: cluster.url, token: cluster.router.token, retry: { retryForMs: 0, attemptMsMax: 3_600_000 } },
  );
  await page.context().setOffline(true);
  try {
    await page.waitForFunction(() => !navigator.onLine);
    expect(await page.evaluate(() => patient.insert([{ id: "a" }]))).toMatchObject({ outcome: "uncertain" });
  } finally {
    await page.context().setOffline(false);
  }
  expect(await page.evaluate(() => patient.insert([{ id: "b" }]))).toMatchObject({ outcome: "accepted" });
});

test("a write whose reply the browser loses is sent again with the same bytes, and applied once", async () => {
  const bodies: string[] = [];
  await page.route("**/rpc/mutate.insert", async (route) => {
    if (bodies.push(route.request().postData()) > 1) return route.continue();
    expect((await route.fetch()).headers()["x-lakefront-outcome"]).toBe("settled");
    return route.abort("connectionreset");
  });
  const written = await page.evaluate(
    (options) =>
      lakefront
        .connect({ ...options, runtime: { transport: lakefront.fetchTransport } })
        .board("lossy")
        .insert([{ id: "a" }]),
    { url: cluster.url, token: cluster.router.token },
  );
  expect(written).toMatchObject({ outcome: "accepted", value: { affected: 1 } });
  expect(bodies).toEqual([bodies[0], bodies[0]]);
  expect(await cluster.router.changes("lossy")).toHaveLength(1);
});
