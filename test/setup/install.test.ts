import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "#harness/program";
import { isInstalled } from "../../scripts/project.mjs";

const a1 = { "node_modules/a": { version: "1.0.0" } };
const optional = { "node_modules/a-darwin": { version: "1.0.0", optional: true } };

test.each([
  ["a fresh clone needs an install", a1, undefined, false],
  ["another version in the lock file needs one", { "node_modules/a": { version: "1.0.1" } }, a1, false],
  ["a new package in the lock file needs one", { ...a1, "node_modules/b": { version: "2.0.0" } }, a1, false],
  ["an unchanged lock file needs none", a1, a1, true],
  ["another platform's package needs none", { ...a1, ...optional }, a1, true],
])("%s", (_, locked, installed, expected) => {
  const folder = scratchFolder();
  const write = (path, packages) => writeFileSync(join(folder, path), JSON.stringify({ packages }));
  mkdirSync(join(folder, "node_modules"));
  write("package-lock.json", { "": { version: "0.1.0" }, ...locked });
  if (installed) write("node_modules/.package-lock.json", installed);
  expect(isInstalled(folder)).toBe(expected);
});
