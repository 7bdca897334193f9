import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runLakefront, scratchFolder } from "#harness/program";
import { settingsFor } from "#harness/transit-realm";
import { initJournal } from "#journal/open";

test("realm init writes its root key once, keeps it, and writes none after a mistake", async () => {
  const journal = `file:${scratchFolder()}`;
  await initJournal(settingsFor(journal));
  const file = join(scratchFolder(), "shop.key");
  const init = (...flags: string[]) =>
    runLakefront(["realm", "init", "--journal", journal, "--create-key-file", file, ...flags]);

  const mistakes = await Promise.all([
    init("--realm", "no spaces"),
    init("--realm", "shop", "--root-key", "00"),
  ]);
  expect(mistakes).toMatchObject([
    { code: 1, stderr: expect.stringContaining("--realm must be") },
    { code: 1, stderr: expect.stringContaining("not both") },
  ]);
  expect(existsSync(file)).toBe(false);

  expect((await init("--realm", "shop")).stdout).toBe("Created realm shop\n");
  const key = readFileSync(file, "utf8");
  expect(JSON.parse(key)).toMatchObject({ realm: "shop", principal: 0 });
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect((await init("--realm", "shop")).stdout).toBe("Kept realm shop as it was\n");
  expect(readFileSync(file, "utf8")).toBe(key);
});
