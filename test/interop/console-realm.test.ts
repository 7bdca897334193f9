import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Browser } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { connect, type Realm } from "#client/node";
import { routerOfDev } from "#harness/dev";
import { type Program, scratchFolder, startLakefront } from "#harness/program";
import { testWith } from "#harness/tools";
import {
  connectWithKeyFile,
  defineKind,
  defineWorkflow,
  RetryAfter,
  startBridge,
  startWorker,
} from "#worker/index";
import { launchChromium } from "./chromium.ts";
import { act, button, fill, link, look, openConsole, shows, textsOf } from "./console-page.ts";

const test = await testWith("chromium");
const data = scratchFolder();
let dev: Program;
let browser: Browser;
let realm: Realm;
let worker: Awaited<ReturnType<typeof startWorker>>;
let printed: string;
let isMended = false;

const account = defineKind({
  name: "account",
  tries: 1,
  initial: () => ({ balance: 0 }),
  onMessage(turn, amount: number | string) {
    if (amount === "poison" || (amount === 13 && !isMended)) throw new Error(`cannot book <b>${amount}</b>`);
    turn.state.balance += Number(amount);
    turn.setTimer("statement", { afterMs: 86_400_000 }, 0);
  },
});

const trip = defineWorkflow({
  name: "trip",
  async run(ctx) {
    const book = ({ attempt }: { attempt: number }): string => {
      if (attempt < 3) throw new RetryAfter(200, "429 Too Many Requests");
      return "Hotel Lux";
    };
    await ctx.run("hotel", book, { idempotent: true });
    await ctx.sleep("cool-off", 300);
    return ctx.waitFor("approval");
  },
});

let waitsOutsideStep = true;
const report = defineWorkflow({
  name: "report",
  async run(ctx) {
    if (waitsOutsideStep) await new Promise(() => {});
    return ctx.run("print", () => "printed");
  },
});

const booking = defineWorkflow({
  name: "booking",
  async run(ctx) {
    const board = ctx.board("travel");
    await board.entity("trips").insert([{ id: "<i>t1</i>", hotel: "<b>Lux</b>", nights: 2 }]);
    await board.batch([
      { kind: "update", entity: "trips", rows: [{ id: "<i>t1</i>", nights: 3 }] },
      { kind: "insert", entity: "bills", rows: [{ id: "b1", cents: 900 }] },
    ]);
    await board.entity("trips").update([{ id: "absent", nights: 1 }]);
  },
});

function boardsOfDev() {
  const { origin, hash } = new URL(printed);
  return connect({ url: origin, token: new URLSearchParams(hash.slice(1)).get("token") as string });
}

beforeAll(async () => {
  const secret = join(data, "secret");
  writeFileSync(secret, "a secret that is long enough for HS256");
  dev = startLakefront(["dev", "--port", "0", "--nodes", "2", "--data", data, "--auth-secret-file", secret]);
  const { url } = await routerOfDev(dev);
  printed = /console +(\S+)/.exec(dev.stdout)?.[1] as string;
  realm = await connectWithKeyFile({ url, keyFile: join(data, "dev.key") });
  worker = await startWorker(realm, { kinds: [account], workflows: [trip, report, booking], onProblem() {} });
  browser = await launchChromium();
});
afterAll(async () => {
  await Promise.all([browser?.close(), worker?.stop()]);
  await dev?.stop();
});

test("dev's link opens boards and the realm at once, and leaves no secret in the address", async () => {
  const { page } = await openConsole(browser, `${printed}&view=boards`);
  await shows(page, ".empty", "There are no boards yet");
  expect(new URL(page.url()).hash).toBe("#view=boards");
  await page.reload();
  await link(page, "Overview").click();
  await shows(page, ".empty", "Nothing is blocked");
  await button(page, "Sign out").click();
  await link(page, "Runs").click();
  await shows(page, ".empty", "Give its key file");
  await button(page, "Access").click();
  await page.getByLabel("Key file").setInputFiles(join(data, "dev.key"));
  await button(page, "Use these").click();
  await shows(page, ".empty", "No runs match");
});

test("a blocked process is on the first page, and is freed by a retry and a skip", async () => {
  const ann = realm.process(account, "ann");
  for (const amount of [5, 13, "poison", 1]) await ann.send(amount);
  const { page } = await openConsole(browser, printed);
  await shows(page, ".concerns li", "blockedaccount / anncannot book <b>13</b>");
  await look(page, "overview");
  await link(page, "account / ann").click();
  await shows(page, "[aria-label=State]", '"balance": 5');
  await shows(page, "[aria-label=Inbox]", "poison");
  await shows(page, "[aria-label=Timers]", "statement");
  await look(page, "process");
  isMended = true;
  await act(page, "Retry…", "Retry");
  await shows(page, "[role=alert]", "cannot book <b>poison</b>");
  await act(page, "Skip…", "Skip");
  await shows(page, "[aria-label=State]", '"balance": 19');
  await link(page, "Processes").first().click();
  await shows(page, "tr", "account / annready");
  expect(await ann.state()).toEqual({ balance: 19 });
});

test("a message whose reply is lost is uncertain, and sent again it is applied once", async () => {
  const bob = realm.process(account, "bob");
  await bob.call(1);
  const { page } = await openConsole(browser, `${printed}&pid=${(await bob.info())?.pid}`);
  await page.route("**/v1/command*", async (route) => {
    await route.fetch();
    await route.abort();
  });
  await act(page, "Send…", "Send", { "Message, as JSON": "10" });
  await shows(page, ".tray .badge", "uncertain");
  await page.unrouteAll({ behavior: "wait" });
  await page.reload();
  expect(await button(page, "Send…").isDisabled()).toBe(true);
  await button(page, "Send the same again").click();
  await shows(page, ".tray .badge", "accepted");
  await bob.call(0);
  expect(await bob.state()).toEqual({ balance: 11 });
});

test("runs are listed by label, status and age, show their steps, and take a signal, a retry and a cancel", async () => {
  for (const tenant of ["acme", "zeta"])
    await realm.workflow(trip, tenant).start(undefined, { labels: { tenant } });
  const { page } = await openConsole(browser, `${printed}&view=runs`);
  await page.emulateMedia({ colorScheme: "dark" });
  await link(page, "trip / zeta").waitFor();
  await look(page, "runs");
  await page.getByLabel("Older than").selectOption("1h");
  await shows(page, ".empty", "No runs match");
  await page.goBack();
  await fill(page, "Labels", "tenant=acme");
  await expect.poll(() => textsOf(page, "td a")).toEqual(["trip / acme"]);
  await link(page, "trip / acme").click();
  await shows(page, ".step", /hotel.*completed.*3 attempts/);
  await shows(page, ".attempt", "429 Too Many Requests");
  await shows(page, ".step", /approval.*pending/);
  await look(page, "run");
  await act(page, "Signal…", "Send", { Name: "approval", "Value, as JSON": '{"by": "ann"}' });
  await shows(page, "[aria-label=Result]", '"by": "ann"');

  const zeta = realm.workflow(trip, "zeta");
  await realm.operate({ suspend: { pid: (await zeta.info())?.pid as number } });
  await link(page, "Runs").first().click();
  await page.getByLabel("Status").selectOption("suspended");
  await expect.poll(() => textsOf(page, "td a")).toEqual(["trip / zeta"]);
  await link(page, "trip / zeta").click();
  await act(page, "Retry…", "Retry");
  await shows(page, ".heading .badge", "running");
  await act(page, "Cancel…", "Cancel the run");
  expect(await zeta.result()).toEqual({ outcome: "cancelled" });
});

test("a blocked run is on the first page once, and a retry completes it when its code is mended", async () => {
  await realm.workflow(report, "q4").start({ quarter: 4 });
  const { page } = await openConsole(browser, printed);
  await shows(page, ".concerns li", "blockedreport / q4");
  expect(await textsOf(page, ".concerns a")).toEqual(["report / q4"]);
  await link(page, "report / q4").click();
  await realm.workflow(report, "q4").signal("hurry");
  await shows(page, "[aria-label=Inbox]", "hurry");
  waitsOutsideStep = false;
  await act(page, "Retry…", "Retry");
  await shows(page, "[aria-label=Input]", "quarter");
  await shows(page, "[aria-label=Result]", "printed");
});

test("a board step shows its board, its write and the answer, and its values only to a token that may read them", async () => {
  const bridge = await startBridge(realm, { boards: boardsOfDev() });
  onTestFinished(() => bridge.stop());
  await realm.workflow(booking, "b").start();
  const address = `${printed}&workflow=booking&run=b`;
  const { page } = await openConsole(browser, address);
  await shows(page, ".write", "rejected");
  expect(await textsOf(page, ".write")).toEqual([
    "Board travel · insert trips: <i>t1</i> · accepted as seq 1",
    "Board travel · update trips: <i>t1</i>; insert bills: b1 · accepted as seq 2",
    "Board travel · update trips: absent · rejected with RowNotFound",
  ]);
  for (const step of await page.locator(".step").all()) await step.click();
  await shows(page, ".facts", "Proceduremutate.batch");
  await shows(page, "[aria-label='Rows written'] ins", "<b>Lux</b>");
  await shows(page, "[aria-label='Rows written'] > li", /^updatetrips · <i>t1<\/i>nights23$/);
  await shows(page, "[aria-label=Receipt]", '"seq": 2');
  await shows(page, "[aria-label=Rejection]", "RowNotFound");
  await page
    .locator(".step")
    .nth(1)
    .evaluate((step) => step.scrollIntoView());
  await look(page, "board-steps");

  const { page: keyOnly } = await openConsole(browser, address.replace(/token=[^&]*&?/, ""));
  await keyOnly.locator(".step").first().click();
  await shows(keyOnly, "[role=alert]", "Give other credentials");
  await shows(keyOnly, "[aria-label=Receipt]", '"seq": 1');
  expect(await keyOnly.content()).not.toContain("Lux");
});

test("stopped writes are resumed from the first page", async () => {
  const stop = { cause: "history_lost", detail: "<b>restored</b>" } as const;
  await realm.command({ stop_bridge: { bridge: { writes: { board: "ledger" } }, stop } });
  const { page } = await openConsole(browser, printed);
  await button(page, "Resume…").click();
  await shows(page, "dialog", /<b>restored<\/b>.*accepts the loss/);
  await button(page, "Resume").click();
  await shows(page, ".tray .badge", "accepted");
  expect((await realm.query("stopped_writes", {})).body.items).toEqual([]);
});

test("a subscription's board that has lost changes is resumed only once the operator agrees to skip them", async () => {
  const board = boardsOfDev().board("feed_a");
  await board.insert([{ id: "a" }]);
  await board.drop();
  await realm.command({ subscribe: { name: "audit", prefix: "feed_", kind: "auditor" } });
  const bridge = { subscription: { name: "audit", board: "feed_a" } };
  await realm.command({ stop_bridge: { bridge, stop: { cause: "dropped", detail: "It is dropped." } } });
  const cursors = async () => (await realm.query("cursors", { subscription: "audit" })).body.items;
  const { page } = await openConsole(browser, printed);
  await shows(page, ".concerns li", "Subscription audit on feed_a");
  await look(page, "stopped");
  await act(page, "Resume…", "Resume");
  await shows(page, "dialog [role=alert]", "stays stopped: it is dropped");
  expect(await cursors()).toMatchObject([{ seq: 0, stop: { cause: "dropped" } }]);
  await page.getByLabel("Skip the changes").check();
  await look(page, "resume");
  await button(page, "Resume").click();
  await shows(page, ".tray .badge", "accepted");
  expect(await cursors()).toMatchObject([{ seq: 2, stop: null }]);
});
