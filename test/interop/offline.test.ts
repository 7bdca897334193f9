// Live queries, the outbox and the React hooks in real tabs, on the tracker's schema, behind a link that can be cut.
import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { build } from "esbuild";
import type { Browser, BrowserContext, Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { connect } from "#client/node";
import { builtClone } from "#harness/clone";
import { type Cluster, startCluster } from "#harness/cluster";
import { reservePort } from "#harness/ports";
import { testWith } from "#harness/tools";
import { type Link, startToxiproxy } from "#harness/toxiproxy";
import { until } from "#harness/until";
import { root } from "../../scripts/project.mjs";
import { launchChromium } from "./chromium.ts";

const test = await testWith("chromium", "toxiproxy-server");
const errors: Error[] = [];
let cluster: Cluster;
let link: Link;
let browser: Browser;
let origin: string;
let script: string;

const application = createServer(({ url }, response) => {
  const [type, body] =
    url === "/app.js" ? ["text/javascript", script] : ["text/html", '<script src="app.js"></script><body>'];
  response.writeHead(200, { "content-type": `${type}; charset=utf-8` }).end(body);
});

const imports = `
  export * from "lakefront/client";
  export * from "lakefront/react";
  export { createElement, StrictMode } from "react";
  export { createRoot } from "react-dom/client";
  export { schema } from "./examples/tracker/schema.ts";
  export { sample } from "./examples/tracker/sample.ts";`;

beforeAll(async () => {
  const resolveDir = builtClone();
  symlinkSync(join(root, "node_modules"), join(resolveDir, "node_modules"));
  const built = await build({
    stdin: { contents: imports, resolveDir },
    bundle: true,
    globalName: "lib",
    logLevel: "error",
    write: false,
  });
  script = built.outputFiles[0].text;
  const port = await reservePort();
  origin = `http://127.0.0.1:${port}`;
  await once(application.listen(port, "127.0.0.1"), "listening");
  [cluster, browser] = await Promise.all([
    startCluster({ nodes: 2, auth: true, env: { LAKEFRONT_CORS_ORIGIN: origin } }),
    launchChromium(),
  ]);
  link = await (await startToxiproxy()).proxy(cluster.url);
});
afterEach(async () => {
  for (const context of browser.contexts()) await context.close();
  await link.heal();
  expect(errors.splice(0)).toEqual([]);
});
afterAll(async () => {
  await browser?.close();
  application.close();
});

/** Makes a board with the tracker's sample, and returns an administrator's way to it. */
async function newBoard(id: string) {
  const page = await browser.newPage();
  await page.goto(origin);
  const options = { url: cluster.url, token: cluster.router.token };
  const outcomes = await page.evaluate(
    async ({ id, options }) => {
      const board = lib.connect(options).board(id, { schema: lib.schema });
      return [await board.migrate(), await board.batch(lib.sample)];
    },
    { id, options },
  );
  expect(outcomes).toMatchObject([{ outcome: "accepted" }, { outcome: "accepted" }]);
  await page.close();
  return connect(options).board(id);
}

/** Each load of the tab opens `outbox`. `show(name, input)` keeps `shown[name]` as a live query of issues has it. */
async function openTab(context: BrowserContext, board: string, subject: string): Promise<Page> {
  const page = await context.newPage();
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => errors.push(error));
  const token = await cluster.token({ sub: subject, boards: [board], verbs: ["user"] });
  await page.addInitScript(
    ({ url, token, board, subject }) =>
      addEventListener("DOMContentLoaded", () => {
        window.board = lib.connect({ url, token }).board(board, { schema: lib.schema });
        window.outbox = window.board.outbox(lib.indexedDbStorage(), { subject });
        window.issues = outbox.entity("issues");
        window.shown = {};
        window.show = async (name, input) => {
          for await (const { rows } of issues.live(input)) shown[name] = rows;
        };
      }),
    { url: link.url, token, board, subject },
  );
  await page.goto(origin);
  return page;
}

/** Playwright polls with animation frames by default, and a tab in the background has none. */
const waitIn = (page: Page, check, given?) => page.waitForFunction(check, given, { polling: 50 });

/** The node that the router sends this board's requests to. */
async function homeOf(board: string) {
  return cluster.node((await cluster.router.rpc(board, "rows.get", { ids: [] })).servedBy);
}

test("50 live queries in each of eight tabs keep working, through writes from every tab and a killed node", async () => {
  const admin = await newBoard("tabs");
  const rows = Array.from({ length: 50 }, (_, at) => ({ id: `q${at}`, project: "web", title: `q${at}` }));
  await admin.entity("issues").insert(rows);
  const context = await browser.newContext();
  const tabs: Page[] = [];
  while (tabs.length < 8) tabs.push(await openTab(context, "tabs", "ann"));
  for (const tab of tabs)
    await tab.evaluate((rows) => {
      for (const { title } of rows) show(title, { where: { title } });
    }, rows);
  const allHave = async (votes: number) => {
    for (const tab of tabs) {
      const count = (votes) =>
        Object.values(shown).filter(([row]) => row._seq > 0 && row.votes === votes).length === 50;
      await waitIn(tab, count, votes);
    }
  };
  const voteInEach = (by: "board" | "outbox") =>
    Promise.all(
      tabs.map((tab) =>
        tab.evaluate(async (by) => {
          const edit = { increment: { votes: 1 } };
          const result = await window[by].entity("issues").updateWhere({ title: { startsWith: "q" } }, edit);
          return (await (result.settled ?? result)).outcome;
        }, by),
      ),
    );

  await allHave(0);
  expect(await voteInEach("board")).toEqual(Array(8).fill("accepted"));
  await allHave(8);
  const home = await homeOf("tabs");
  await home.kill();
  expect(await voteInEach("outbox")).toEqual(Array(8).fill("accepted"));
  await allHave(16);
  await home.start();
});

test("100 edits made offline in two tabs, with a reload and a killed node on the way, land once each and in order", async () => {
  const admin = await newBoard("offline");
  const context = await browser.newContext();
  const [first, second] = [
    await openTab(context, "offline", "gus"),
    await openTab(context, "offline", "gus"),
  ];
  const query = { where: { project: "app" }, orderBy: [{ number: "asc" }] };
  for (const tab of [first, second]) {
    await tab.evaluate((query) => void show("app", query), query);
    await waitIn(tab, () => shown.app?.length === 6);
  }
  const { watermark } = await admin.get([]);
  // A second copy of any of them would show, as a vote or as a gap in the numbers.
  const edit = (tab: Page, n: number) =>
    tab.evaluate(async (n) => {
      const id = `e${String(n).padStart(3, "0")}`;
      const next = { [id]: { number: "issues/app" } };
      const { outcome } = await (n % 2
        ? issues.update([], { increment: { sample0: { votes: 1 } }, meta: n })
        : issues.insert([{ id, project: "app", title: id }], { next, meta: n }));
      if (outcome !== "queued") throw new Error(outcome);
    }, n);

  await link.cut();
  for (let n = 1; n <= 60; n++) await edit(n % 3 ? first : second, n);
  await first.reload();
  await waitIn(first, () => outbox.status.pending.length === 60 && outbox.status.problem);
  await first.evaluate((query) => void show("app", query), query);
  for (let n = 61; n <= 100; n++) await edit(n % 3 ? first : second, n);
  await waitIn(second, () => shown.app.length === 56 && shown.app[0].votes === 51);
  expect((await admin.changes(watermark)).changes).toEqual([]);

  // Slow replies, so that the node dies and the tab reloads with writes in flight, and many still to come.
  const home = await homeOf("offline");
  await link.heal();
  const speedUp = await link.add("latency", "downstream", { latency: 150 });
  const landed = async () => (await admin.changes(watermark)).changes;
  await until("some have landed", async () => (await landed()).length >= 10);
  await home.kill();
  const beforeKill = (await landed()).length;
  await until("more have landed", async () => (await landed()).length >= beforeKill + 10);
  await first.reload();
  expect(beforeKill).toBeLessThan(90);
  await speedUp();

  await waitIn(second, () => outbox.status.pending.length === 0 && shown.app.every(({ _seq }) => _seq > 0));
  expect(await second.evaluate(() => outbox.status.failed)).toEqual([]);
  expect((await landed()).map(({ payload }) => payload.meta)).toEqual(
    Array.from({ length: 100 }, (_, at) => at + 1),
  );
  const { rows } = await admin.entity("issues").find(query);
  expect(rows[0].votes).toBe(51);
  expect(rows.map(({ number }) => number)).toEqual(Array.from({ length: 56 }, (_, at) => at + 1));
  expect(await second.evaluate(() => shown.app)).toEqual(rows);
  await home.start();
});

test("a guest's open query loses a project's rows, one with an edit in the outbox too, and the edit is rejected", async () => {
  const admin = await newBoard("guest");
  const gus = await openTab(await browser.newContext(), "guest", "gus");
  await gus.evaluate(() => void show("all", {}));
  await waitIn(gus, () => shown.all?.length === 6);
  await admin.entity("access").insert([{ id: "web/gus", project: "web", person: "gus" }]);
  await waitIn(gus, () => shown.all.length === 7);
  await admin.entity("access").delete(["app/gus"]);
  await waitIn(gus, () => shown.all.length === 1 && shown.all[0].project === "web");

  await link.cut();
  await gus.evaluate(() => issues.update([{ id: shown.all[0].id, title: "mine" }]));
  await waitIn(gus, () => shown.all[0].title === "mine");
  await admin.entity("access").delete(["web/gus"]);
  await link.heal();
  await waitIn(gus, () => shown.all.length === 0 && outbox.status.failed[0]?.error._tag === "RowNotFound");
});

test("components share a live query, which follows their input and ends with the last of them", async () => {
  await newBoard("hooks");
  const page = await openTab(await browser.newContext(), "hooks", "ann");
  await page.evaluate(() => {
    const { createElement: h, LakefrontProvider, StrictMode, useLive } = lib;
    window.signals = [];
    const entity = outbox.entity.bind(outbox);
    outbox.entity = (name) => ({ live: (input) => signals.push(input.signal) && entity(name).live(input) });
    const Count = ({ input }) => {
      const { status, rows, error } = useLive("issues", input && { ...input });
      return h("p", null, `${status} ${error?._tag ?? rows.length};`);
    };
    const root = lib.createRoot(document.body.appendChild(document.createElement("div")));
    const counts = (inputs) => inputs.map((input, key) => h(Count, { key, input }));
    window.render = (...inputs) =>
      root.render(h(StrictMode, null, h(LakefrontProvider, { outbox }, counts(inputs))));
  });
  const shows = async (inputs: unknown[], text: string, running: boolean[]) => {
    await page.evaluate((inputs) => render(...inputs), inputs);
    await waitIn(page, (text) => document.body.textContent === text, text);
    await waitIn(
      page,
      (running) => String(signals.map(({ aborted }) => !aborted)) === String(running),
      running,
    );
  };
  const [app, web] = ["app", "web"].map((project) => ({ where: { project } }));

  await shows([app, app, null], "ready 6;ready 6;loading 0;", [true]);
  await shows([web, app], "ready 1;ready 6;", [true, true]);
  await shows([web, { where: { project: undefined } }], "ready 1;failed InvalidInput;", [false, true, true]);
  await shows([], "", [false, false, false]);
});
