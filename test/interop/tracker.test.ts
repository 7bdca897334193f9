// The example as a user starts it, and as people use it.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Browser, Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { builtClone } from "#harness/clone";
import { descendantsOf, survivorsOf } from "#harness/dev";
import { Program } from "#harness/program";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { root } from "../../scripts/project.mjs";
import { launchChromium } from "./chromium.ts";

const test = await testWith("chromium");
const cwd = builtClone();
const errors: Error[] = [];
let tracker: Program;
let browser: Browser;
let origin: string;

async function start() {
  tracker = new Program(process.execPath, ["--import", "tsx", "examples/tracker/start.ts", "--port", "0"], {
    cwd,
  });
  const address = () => /is at (\S+)/.exec(tracker.stdout)?.[1];
  await tracker.ready("the tracker is ready", address, 120_000);
  origin = address();
}

beforeAll(async () => {
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  [browser] = await Promise.all([launchChromium(), start()]);
});
afterEach(async () => {
  for (const context of browser.contexts()) await context.close();
  expect(errors.splice(0)).toEqual([]);
});
afterAll(() => Promise.all([browser?.close(), tracker?.stop()]));

/** Each person has a browser of their own. */
async function visit(person: string): Promise<Page> {
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => errors.push(error));
  await page.goto(`${origin}/?as=${person}`);
  await issue(page, "Dark theme").waitFor();
  return page;
}

const issue = (page: Page, title: string) => page.getByRole("listitem", { name: title, exact: true });
const projectsOf = (page: Page) => page.getByRole("navigation").getByRole("button").allTextContents();

async function add(page: Page, title: string) {
  await page.getByLabel("New issue").fill(title);
  await page.keyboard.press("Enter");
  await issue(page, title).waitFor();
}

test("two users see each other's edits, and the workflow assigns an issue that nobody takes", async () => {
  const [ann, bob] = await Promise.all([visit("ann"), visit("bob")]);
  await add(ann, "<b>Crash</b> on start");
  await issue(bob, "<b>Crash</b> on start").getByText("app-7").waitFor();

  await issue(bob, "<b>Crash</b> on start").getByLabel("Title").fill("Crash");
  await bob.keyboard.press("Enter");
  await issue(bob, "Crash").getByLabel("Status").selectOption("doing");
  await ann.getByRole("region", { name: "In progress" }).getByRole("listitem", { name: "Crash" }).waitFor();
  await Promise.all([ann, bob].map((page) => issue(page, "Crash").getByTitle("Vote").click()));
  for (const page of [ann, bob]) {
    await issue(page, "Crash").getByRole("button", { name: "2" }).waitFor();
    await until(
      "it is Bob's",
      async () => (await issue(page, "Crash").getByLabel("Assignee").inputValue()) === "bob",
    );
  }
  await issue(ann, "Crash").getByLabel("Delete").click();
  await issue(bob, "Crash").waitFor({ state: "detached" });
});

test("a guest loses a project's rows when removed from it, and gets them back when it is shared again", async () => {
  const [ann, gus] = await Promise.all([visit("ann"), visit("gus")]);
  expect(await projectsOf(ann)).toHaveLength(3);
  expect(await projectsOf(gus)).toEqual(["appMobile app"]);
  await add(gus, "From a guest");
  await issue(ann, "From a guest").waitFor();

  await ann.getByLabel("Share with Gus").click();
  await gus.getByText("No project is shared with you.").waitFor();
  expect(await gus.getByRole("listitem").count()).toBe(0);
  await ann.getByLabel("Share with Gus").click();
  await issue(gus, "From a guest").waitFor();
});

test("an edit that is rejected after time offline is undone, and the page says so", async () => {
  const [ann, bob] = await Promise.all([visit("ann"), visit("bob")]);
  const title = "Photos are upside down after upload";
  await bob.context().setOffline(true);
  await issue(bob, title).getByLabel("Title").fill("Too late");
  await bob.keyboard.press("Enter");
  await add(bob, "Written on the train");
  await bob.getByText("2 changes waiting").waitFor();
  await issue(ann, title).getByLabel("Delete").click();
  await until("Ann's delete is saved", async () => (await ann.getByRole("status").textContent()) === "Saved");

  await bob.context().setOffline(false);
  await bob.getByRole("alert").getByText("A change was undone").waitFor();
  await issue(bob, "Too late").waitFor({ state: "detached" });
  await issue(ann, "Written on the train").waitFor();
  await bob.getByLabel("Dismiss").click();
  await bob.getByRole("alert").waitFor({ state: "detached" });
});

test("Ctrl-C leaves nothing running, and the next start has the same rows, on a phone's width too", async () => {
  const family = descendantsOf(tracker.pid);
  tracker.child.kill("SIGINT");
  expect(await tracker.exited).toBe(0);
  await until("every process has ended", () => survivorsOf(family).length === 0);
  await start();
  const page = await visit("ann");
  await issue(page, "From a guest").waitFor();
  await page.setViewportSize({ width: 320, height: 640 });
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(320);
});
