import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { builtClone } from "#harness/clone";
import { Program } from "#harness/program";

const cwd = builtClone();

test("the example workflows pass their own tests", async () => {
  const tests = new Program(process.execPath, ["examples/workflows/workflows.test.mjs"], { cwd });
  expect(await tests.exited, tests.output).toBe(0);
  expect(tests.stdout).toMatch(/pass 4\n.*fail 0/);
});

test("the saga's whole file has at most 25 lines", () => {
  const saga = readFileSync(join(cwd, "examples/workflows/saga.mjs"), "utf8");
  expect(saga.trimEnd().split("\n").length).toBeLessThanOrEqual(25);
});
