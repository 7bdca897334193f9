import type { Page } from "playwright-core";
import { expect } from "vitest";
import { until } from "#harness/until";
import { act, button, fill, link, look, shows, textsOf } from "./console-page.ts";
import { cluster, insert, open, testOnStage } from "./console-stage.ts";

const test = await testOnStage();

const rowsOf = async (board: string) => (await cluster.router.value(board, "rows.find", {})).rows;
const idsOn = (page: Page) => textsOf(page, ".grid td a");

test("rows are paged, filtered, sorted and viewed as a user, each under a URL of its own", async () => {
  const rows = Array.from({ length: 130 }, (_, n) => ({
    id: `t${100 + n}`,
    title: `Ticket ${n}`,
    owner: ["ann", "bob"][n % 2],
    rank: n,
    due: n % 3 ? null : "Friday",
  }));
  await insert("acme", rows, { entity: "issues" });
  await insert("acme", [{ id: "ann" }], { entity: "members" });
  await cluster.router.value("acme", "schema.change", {
    steps: [
      { kind: "createIndex", entity: "issues", name: "byOwner", columns: ["owner", "rank"] },
      { kind: "policy", entity: "issues", read: { owner: { $claim: "sub" } } },
    ],
  });
  const { page } = await open("board=acme");
  await shows(page, ".pager", "100 rows");
  await look(page, "rows");
  await button(page, "Next page").click();
  await shows(page, ".pager", "30 rows");
  await fill(page, "Filter", "rank >= 126, title ^ Ticket");
  await expect.poll(() => idsOn(page)).toEqual(["t226", "t227", "t228", "t229"]);
  await fill(page, "View as user", "bob");
  await link(page, "rank").click();
  await link(page, "rank ↑").click();
  await page.reload();
  await expect.poll(() => idsOn(page)).toEqual(["t229", "t227"]);
  expect(page.url()).not.toContain("token");
  await fill(page, "Filter", "rnak = 1");
  await shows(page, "[role=alert]", "There is no column rnak");
  await link(page, "Schema").click();
  await shows(page, "td", "byOwner");
  await shows(page, "pre", "$claim");
  await look(page, "schema");
});

test("the keyboard reaches a row, and keeps its place while rows arrive", async () => {
  await insert("keys", [{ id: "m" }]);
  const { page } = await open("board=keys");
  await link(page, "m").waitFor();
  const focused = () => page.evaluate(() => document.activeElement?.textContent);
  await until("Tab reaches the row", async () => {
    await page.keyboard.press("Tab");
    return (await focused()) === "m";
  });
  await insert("keys", [{ id: "a" }]);
  await link(page, "a").waitFor();
  expect(await focused()).toBe("m");
  await page.keyboard.press("Enter");
  await button(page, "Edit").press("Enter");
  await page.getByRole("dialog").waitFor();
  await page.keyboard.press("Escape");
  await expect.poll(focused).toBe("Edit");
});

test("an edit is accepted, and one over a change that nobody saw is rejected", async () => {
  const { page } = await open("board=shop", { sub: "ann" });
  await act(page, "New row", "Insert", { "Row, as JSON": '{"id": "tea", "price": 4}' });
  await link(page, "tea").click();
  await act(page, "Edit", "Save", { "Row, as JSON": '{"id": "tea", "price": 5}' });
  await shows(page, ".tray article", /accepted.*Update tea.*seq 2/);
  await shows(page, ".difference", "price45");
  await look(page, "row");

  await button(page, "Edit").click();
  await cluster.router.value("shop", "mutate.update", { rows: [{ id: "tea", price: 6 }] });
  await shows(page, ".difference", "price56");
  await page.getByRole("dialog").getByLabel("Row, as JSON").fill('{"id": "tea", "price": 7}');
  await button(page, "Save").click();
  await shows(page, "dialog [role=alert]", "Rejected, and never applied");
  expect(await rowsOf("shop")).toMatchObject([{ price: 6 }]);
  await button(page, "Close").click();
  await act(page, "Delete…", "Delete");
  await shows(page, ".events", "deleted");
  expect(await rowsOf("shop")).toEqual([]);
});

test("a token that only reads can neither write nor view as a user", async () => {
  await insert("sealed", [{ id: "a" }]);
  const { page } = await open("board=sealed&as=ann", { verbs: ["read"] });
  await shows(page, "[role=alert]", "Forbidden");
  await fill(page, "View as user", "");
  await act(page, "New row", "Insert", { "Row, as JSON": '{"id": "b"}' });
  await shows(page, ".tray article", /rejected.*Forbidden/);
  expect(await rowsOf("sealed")).toHaveLength(1);
});

test("a user's token sees its own rows, and no entity without a policy", async () => {
  await insert("own", [{ id: "ann" }, { id: "bob" }]);
  await insert("own", [{ id: "x" }], { entity: "audit" });
  await cluster.router.value("own", "schema.change", {
    steps: [{ kind: "policy", read: { id: { $claim: "sub" } } }],
  });
  const { page } = await open("board=own", { sub: "ann", verbs: ["user"] });
  await link(page, "ann").waitFor();
  expect(await idsOn(page)).toEqual(["ann"]);
  expect(await textsOf(page, ".entities a")).toEqual(["items"]);
});

test.for([
  { lost: "reply", settle: "Send the same again", outcome: /accepted.*seq 2/, rows: 2 },
  { lost: "request", settle: "Resolve", outcome: /rejected.*KeyClosed/, rows: 1 },
])(
  "a write whose $lost is lost stays uncertain through a reload, until $settle",
  async ({ lost, settle, outcome, rows }) => {
    const board = `lost_${lost}`;
    await insert(board, [{ id: "a" }]);
    const { page } = await open(`board=${board}`, {}, async (page) => {
      await page.routeWebSocket(/./, (socket) => socket.close());
      await page.route("**/rpc/mutate.*", async (route) => {
        if (lost === "reply") await route.fetch();
        await route.abort();
      });
    });
    await act(page, "New row", "Insert", { "Row, as JSON": '{"id": "b"}' });
    await shows(page, ".tray .badge", "uncertain");
    await page.unrouteAll({ behavior: "wait" });
    await page.reload();
    await link(page, "a").waitFor();
    expect(await button(page, "New row").isDisabled()).toBe(true);
    await look(page, "uncertain");
    await button(page, settle).click();
    await shows(page, ".tray article", outcome);
    expect(await rowsOf(board)).toHaveLength(rows);
    expect(await button(page, "New row").isDisabled()).toBe(false);
  },
);

test("the past is read, and restored after a confirmation that shows what will change", async () => {
  await insert("past", [
    { id: "tea", price: 4 },
    { id: "jam", price: 2 },
  ]);
  await cluster.router.value("past", "mutate.update", { rows: [{ id: "tea", price: 0 }] });
  await cluster.router.value("past", "mutate.delete", { ids: ["jam"] });
  await insert("past", [{ id: "oil", price: 9 }]);
  const { page } = await open("board=past&entity=items");
  await fill(page, "Read at", "1");
  await expect.poll(() => idsOn(page)).toEqual(["jam", "tea"]);
  await button(page, "Restore to here…").click();
  for (const row of ["teachangeprice04", "jamcome back", "oilgo"]) await shows(page, "dialog tr", row);
  expect(await button(page, "Restore").isDisabled()).toBe(true);
  await page.getByLabel("Type the board's id").fill("past");
  await look(page, "restore");
  await button(page, "Restore").click();
  await shows(page, ".tray article", /accepted.*Restore past/);
  expect(await rowsOf("past")).toMatchObject([{ id: "jam" }, { id: "tea", price: 4 }]);
});
