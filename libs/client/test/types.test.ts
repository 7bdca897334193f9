import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Program } from "#harness/program";
import { root } from "../../../scripts/project.mjs";

test("right uses of a board compile, and each wrong one fails for its own mistake", async () => {
  const cwd = join(import.meta.dirname, "types");
  const flags = ["--ignoreConfig", "--noEmit", "--strict", "--skipLibCheck", "--allowImportingTsExtensions"];
  const target = ["--module", "nodenext", "--target", "es2024", "--types", "node", "--pretty", "false"];
  const tsc = new Program(
    join(root, "node_modules/.bin/tsc"),
    [...flags, ...target, "right.ts", "wrong.ts"],
    { cwd },
  );
  await tsc.exited;

  const lines = readFileSync(join(cwd, "wrong.ts"), "utf8").split("\n");
  const expected = lines.flatMap((line, at) => {
    const word = /; \/\/ (\w+)$/.exec(line)?.[1];
    return word ? expect.stringMatching(new RegExp(`^wrong\\.ts\\(${at + 1},.*\\b${word}\\b`, "s")) : [];
  });
  expect(expected.length).toBeGreaterThan(25);
  expect(tsc.output.trim().split(/\n(?! )/)).toEqual(expected);
});
