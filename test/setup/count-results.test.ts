import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Program, scratchFolder } from "#harness/program";

const file = (status: string, ...tests: string[]) => ({
  name: "a.test.ts",
  status,
  message: "",
  assertionResults: tests.map((result, index) => ({
    status: result,
    fullName: `test ${index}`,
    failureMessages: result === "failed" ? ["expected 1 to be 2"] : [],
  })),
});

function count(failedSteps, testResults) {
  const report = join(scratchFolder(), "report.json");
  if (testResults) writeFileSync(report, JSON.stringify({ testResults }));
  return new Program(process.execPath, ["scripts/count-results.mjs", String(failedSteps), report]);
}

test.each([
  ["all is well", 0, [file("passed", "passed", "passed")], "2 passed, 0 failed"],
  ["a test fails", 1, [file("failed", "passed", "failed", "failed")], "1 passed, 2 failed"],
  ["a test is skipped", 0, [file("passed", "passed", "skipped")], "1 passed, 1 failed"],
  ["a file does not load", 1, [file("failed"), file("failed")], "0 passed, 2 failed"],
  ["only the linter fails", 1, [file("passed", "passed")], "1 passed, 1 failed"],
  ["no report was written", 0, undefined, "0 passed, 1 failed"],
])("CI's last line and status are right when %s", async (_, failedSteps, testResults, line) => {
  const program = count(failedSteps, testResults);
  expect(await program.exited).toBe(line.endsWith(" 0 failed") ? 0 : 1);
  expect(program.stdout.split("\n").slice(-2)).toEqual([line, ""]);
});

test("the end of CI's output names each failure with its cause", async () => {
  const program = count(1, [file("failed", "passed", "failed")]);
  await program.exited;
  expect(program.stdout).toBe(
    "FAILED: report.json > a.test.ts > test 1\nexpected 1 to be 2\n1 passed, 1 failed\n",
  );
});
