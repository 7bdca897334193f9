import { join } from "node:path";
import type { Browser, Locator, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";

export const phone = { width: 375, height: 740 };

export const textsOf = (page: Page, selector: string): Promise<string[]> =>
  page.locator(selector).allTextContents();
export const button = (within: Page | Locator, name: string): Locator =>
  within.getByRole("button", { name, exact: true });
export const link = (within: Page | Locator, name: string): Locator =>
  within.getByRole("link", { name, exact: true });

export function shows(page: Page, selector: string, text: string | RegExp): Promise<void> {
  return page.locator(selector).filter({ hasText: text }).first().waitFor();
}

export interface Opened {
  page: Page;
  faults: string[];
  urls: string[];
}

/** The test fails if the page throws, breaks its policy or asks anyone but the router. */
export async function openConsole(
  browser: Browser,
  url: string,
  prepare?: (page: Page) => Promise<unknown>,
): Promise<Opened> {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 } });
  page.setDefaultTimeout(20_000);
  const faults: string[] = [];
  const urls: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => urls.push(request.url()));
  page.on("dialog", (dialog) => dialog.accept());
  await page.exposeFunction("violated", (directive: string) => faults.push(directive));
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) => violated(event.violatedDirective)),
  );
  onTestFinished(async () => {
    await page.context().close();
    expect(faults).toEqual([]);
    expect(urls.filter((each) => new URL(each).origin !== new URL(url).origin)).toEqual([]);
  });
  await prepare?.(page);
  await page.goto(url);
  return { page, faults, urls };
}

export async function fill(page: Page, label: string, text: string): Promise<void> {
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.getByLabel(label, { exact: true }).press("Enter");
}

/** Opens a dialog, fills its fields and submits it. */
export async function act(
  page: Page,
  opener: string,
  action: string,
  fields: Record<string, string> = {},
): Promise<void> {
  await button(page, opener).click();
  const dialog = page.getByRole("dialog");
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await button(dialog, action).click();
}

/** Checks that the view fits a phone. With CONSOLE_SCREENSHOTS, a folder, it also saves how it looks at both widths. */
export async function look(page: Page, name: string): Promise<void> {
  const folder = process.env.CONSOLE_SCREENSHOTS;
  const wide = page.viewportSize() ?? phone;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`) });
  await page.setViewportSize(phone);
  await expect
    .poll(() => page.evaluate(() => document.documentElement.scrollWidth))
    .toBeLessThanOrEqual(phone.width);
  if (folder) await page.screenshot({ path: join(folder, `${name}-phone.png`) });
  await page.setViewportSize(wide);
}
