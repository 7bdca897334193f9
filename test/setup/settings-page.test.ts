import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { settingsPage } from "../../scripts/settings-page.ts";

test("docs/settings.md lists the settings as they are", async () => {
  const written = readFileSync(new URL("../../docs/settings.md", import.meta.url), "utf8");
  expect(written, "run `npm run docs:settings`").toBe(await settingsPage());
});
