import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { errorsPage } from "../../scripts/errors-page.ts";
import { settingsPage } from "../../scripts/settings-page.ts";

test.each([
  ["settings.md", settingsPage],
  ["errors.md", errorsPage],
])("docs/%s says what the source says", async (file, page) => {
  const written = readFileSync(new URL(`../../docs/${file}`, import.meta.url), "utf8");
  expect(written, "run `npm run docs:settings`").toBe(await page());
});
