import type { Page } from "playwright-core";
import { expect } from "vitest";
import { allNodesHealthy, servingNode } from "#harness/standing";
import { until } from "#harness/until";
import { act, button, fill, link, look, openConsole, phone, shows, textsOf } from "./console-page.ts";
import { browser, cluster, insert, open, testOnStage } from "./console-stage.ts";

const test = await testOnStage();

const useToken = (page: Page, token: string) =>
  act(page, "Access", "Use these", { "Token, for boards": token });

async function run(page: Page, sql: string): Promise<void> {
  await page.getByRole("textbox", { name: "SQL" }).press("Control+a");
  await page.keyboard.insertText(sql);
  await page.getByRole("textbox", { name: "SQL" }).press("Control+Enter");
}

test("it shows a board only to a token that may read it, and keeps a typed token nowhere", async () => {
  await insert("ours", [{ id: "our-row" }]);
  await insert("theirs", [{ id: "their-row" }]);
  const { page, urls } = await openConsole(browser, `${cluster.url}/console/#board=ours`);
  await page.setViewportSize(phone);
  await useToken(page, "wrong");
  await shows(page, "[role=alert]", "Unauthenticated");
  expect((await page.getByRole("alert").boundingBox())?.y).toBeLessThan(phone.height / 2);

  const token = await cluster.token({ boards: ["ours"], verbs: ["read"] });
  await useToken(page, token);
  await shows(page, ".grid", "our-row");
  await link(page, "Boards").first().click();
  await link(page, "ours").waitFor();
  expect(await page.content()).not.toContain("theirs");
  await fill(page, "Search by the start of an id", "theirs");
  await shows(page, "[role=alert]", "Forbidden");
  expect(await page.content()).not.toMatch(/our-row|their-row/);

  await page.evaluate(() => (location.hash = "board=ours"));
  await shows(page, ".grid", "our-row");
  expect([...urls, page.url()].join()).not.toContain(token);
  expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);
  await button(page, "Sign out").click();
  await shows(page, "[role=alert]", "Unauthenticated");
  expect(await page.content()).not.toContain("our-row");
});

test("a token that expires takes the board off the page", async () => {
  await insert("brief", [{ id: "brief-row" }]);
  const { page } = await open("board=brief", { exp: Math.ceil(Date.now() / 1000) + 3 });
  await shows(page, ".grid", "brief-row");
  await shows(page, "[role=alert]", /Unauthenticated.*expired/s);
  expect(await page.content()).not.toContain("brief-row");
});

test("the list of boards follows the cluster, and offers no dropped board", async () => {
  const { page } = await open("view=boards&prefix=list_");
  await shows(page, ".empty", "No board's id starts");
  for (const board of ["list_a", "list_b"]) await insert(board, [{ id: "a" }]);
  await cluster.router.value("list_a", "board.drop", { idempotencyKey: "drop" });
  await shows(page, "td", "dropped");
  expect(await textsOf(page, "td a")).toEqual(["list_b"]);
});

test("SQL shows exact values, the place of an error, and every page of a long result", async () => {
  await insert("sums", [
    { id: "a", amount: 2 },
    { id: "b", amount: 3 },
  ]);
  const { page } = await open("board=sums&tab=sql");
  await run(
    page,
    "SELECT sum(amount) AS total, 9007199254740993 AS big, NULL AS nil, [1, 2] AS list FROM items",
  );
  await shows(page, ".grid th", "total");
  expect(await textsOf(page, ".grid td")).toEqual(["5", "9007199254740993", "NULL", "[1,2]"]);
  await look(page, "sql");

  await run(page, "SELECT 1 FROM items\nWHERE FROM 2 FROM");
  await shows(page, "[role=alert]", "(line 2, column 7)");
  await run(page, "SELECT nn FROM {{items}}");
  await shows(page, ".notice", "Never written, so NULL: nn");
  await run(page, "SELECT * FROM itmes");
  await shows(page, ".notice", "Never written, so empty: itmes");
  await run(page, " ");
  await shows(page, ".empty", "Type a query");
  await run(page, "SELECT * FROM range(650)");
  for (let n = 0; n < 6; n++) await button(page, "Next page").click();
  await shows(page, ".pager", "601 to 650 of 650 rows");
  await page.locator(".tall").evaluate((box) => box.scrollTo(0, 9999));
  await run(page, "SELECT * FROM range(700)");
  await shows(page, ".pager", "1 to 100 of 700 rows");
  expect(await page.locator(".tall").evaluate((box) => box.scrollTop)).toBe(0);
});

test("the editor completes, and what was typed outlasts a reload and a click on an entity", async () => {
  await insert("typed", [{ id: "a", amount: 2 }]);
  const { page } = await open("board=typed&tab=sql");
  const editor = page.getByRole("textbox", { name: "SQL" });
  await editor.pressSequentially("SELECT amou");
  await page.getByRole("option", { name: "amount" }).click();
  await page.reload();
  expect(await editor.textContent()).toBe("SELECT amount");
  await button(page, 'SELECT * FROM "items" LIMIT 100').click();
  await button(page, "SELECT amount").waitFor();
  await editor.press("Control+z");
  expect(await editor.textContent()).toBe("SELECT amount");

  await page.getByLabel("Run on each change").check();
  await run(page, "SELECT sum(amount) FROM items");
  await shows(page, ".grid td", /^2$/);
  await insert("typed", [{ id: "b", amount: 5 }]);
  await shows(page, ".grid td", /^7$/);
});

test("users' text stays text, in every place where it is shown", async () => {
  const markup = `<img src=x onerror="document.title='run'"><b>&amp;`;
  const entity = `${markup}}}; --`;
  const row = { id: markup, [markup]: markup, ["__proto__"]: "own", constructor: "own too" };
  await cluster.router.value(
    "marked",
    "mutate.insert",
    { entity, rows: [row] },
    { token: await cluster.token({ sub: markup }) },
  );
  const { page } = await open("board=marked");
  await shows(page, ".grid th", markup);
  expect((await textsOf(page, ".grid td")).sort()).toEqual([markup, markup, "own", "own too"]);
  await page.locator(".grid td a").click();
  await shows(page, ".events", `by ${markup}`);
  await link(page, "Schema").click();
  await shows(page, "code", markup);
  await link(page, "Changes").click();
  await shows(page, "#feed .subject", `${entity} · ${markup}`);
  await link(page, "SQL").click();
  await page.getByRole("region", { name: "Entities" }).getByRole("button").click();
  await button(page, "Run").click();
  await shows(page, ".grid td", markup);
  expect(await page.locator("main img, main b").count()).toBe(0);
  expect(await page.title()).toBe("Lakefront console");
});

test("the browser enforces the page's policy: no markup from text, and no call to another origin", async () => {
  const { page, faults, urls } = await open("");
  const refused = await page.evaluate(async (elsewhere) => {
    const attempts = [
      async () => (document.body.innerHTML = "<b>"),
      () => fetch(elsewhere, { mode: "no-cors" }),
    ];
    return (await Promise.allSettled(attempts.map((attempt) => attempt()))).map(({ status }) => status);
  }, `${cluster.nodes[0].url}/health`);
  expect(refused).toEqual(["rejected", "rejected"]);
  await until("both are reported", () => faults.length === 2);
  expect(faults.splice(0).sort()).toEqual(["connect-src", "require-trusted-types-for"]);
  expect(urls).toContain(`${cluster.url}/console/console.js`);
});

test("the feed keeps the latest changes in order, and stands still while one is read", async () => {
  const { page } = await open("board=live&tab=changes");
  await shows(page, "#feed-state", "Live");
  const ids = Array.from({ length: 120 }, (_, n) => `r${n}`);
  const mutations = ids.map((id) => ({
    procedure: "mutate.insert",
    input: { rows: [{ id }], idempotencyKey: id },
  }));
  await cluster.router.value("live", "mutate.many", { mutations });
  await shows(page, "#feed .subject", "r119");
  expect(await textsOf(page, "#feed .subject")).toEqual(
    ids
      .slice(20)
      .reverse()
      .map((id) => `items · ${id}`),
  );

  await page.locator("#feed button").first().click();
  await insert("live", [{ id: "later" }]);
  await shows(page, ".faint", "There are newer changes");
  expect(await page.locator("#feed .subject").first().textContent()).toBe("items · r119");
  await page.locator("#feed button").first().click();
  await shows(page, "#feed .subject", "later");
});

test("seven tabs of one browser each follow a feed, and still reach the router", async () => {
  const context = await browser.newContext();
  const pages = await Promise.all(Array.from({ length: 7 }, () => context.newPage()));
  for (const page of pages) {
    await page.goto(`${cluster.url}/console#board=tabs&tab=changes&token=${await cluster.token()}`);
    await shows(page, "#feed-state", "Live");
  }
  await insert("tabs", [{ id: "for-all" }]);
  for (const page of pages) await shows(page, "#feed", "for-all");
  expect(await pages[6].evaluate(async () => (await fetch("/status")).status)).toBe(200);
  await context.close();
});

test("the cluster's page has the stores' health, and the costliest of the token's boards", async () => {
  for (const board of ["dear", "hidden"]) await insert(board, [{ id: "a" }]);
  const { page } = await open("view=cluster", { boards: ["dear"] });
  await link(page, "dear").waitFor();
  await shows(page, "td", /of .* allowed/);
  expect(await page.content()).not.toMatch(/>hidden</);
  await look(page, "cluster");
});

test("the first page lists what nodes report as quarantined, behind or at fault", async () => {
  const { page } = await open("", {}, (page) =>
    page.route("**/status", async (route) => {
      const status = await (await route.fetch()).json();
      const vitals = { journalMs: 1, stoppedLogs: 2, archive: { lagMs: 120_000, lagMsMax: 60_000 } };
      Object.assign(status.nodes[0], { conditions: ["journal_full"], vitals });
      await route.fulfill({ json: status });
    }),
  );
  for (const text of [/quarantined.*realms: 2/, /behind.*by 2 min/, /journal_full.*maxmemory/])
    await shows(page, ".concerns li", text);
  expect(await page.content()).not.toContain("Nothing is blocked");
  await page.unrouteAll({ behavior: "wait" });
});

test("frozen nodes show on the first page and in the feed, and the page outlives the router", async () => {
  await allNodesHealthy(cluster);
  const { page } = await open("");
  await shows(page, ".empty", "Nothing is blocked");
  const victim = await servingNode(cluster, "steady");
  victim.freeze();
  await insert("steady", [{ id: "while-frozen" }], { idempotencyKey: "k" });
  await shows(page, ".concerns li", `silentNode ${victim.id}`);
  await shows(page, "#health", "1 of 2 nodes healthy");
  await shows(page, ".u-series", /p99.*\d/);
  await page.evaluate(() => (location.hash = "board=steady&tab=changes"));
  await shows(page, "#feed", "while-frozen");
  for (const node of cluster.nodes) node.freeze();
  await shows(page, "#feed-state", "Reconnecting");
  for (const node of cluster.nodes) node.thaw();
  await shows(page, "#feed-state", "Live");

  await cluster.router.kill();
  await shows(page, "#health", "The router does not answer");
  await page.evaluate(() => (location.hash = "board=away&tab=changes"));
  await shows(page, "[role=alert]", "NodeUnavailable");
  await victim.value("away", "mutate.insert", { rows: [{ id: "while-away" }] });
  await cluster.router.start();
  await shows(page, "#feed", "while-away");
  expect(await textsOf(page, "#feed .subject")).toEqual(["items · while-away"]);
});
