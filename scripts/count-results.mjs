import { existsSync } from "node:fs";
import { readJson } from "./project.mjs";

// Usage: node scripts/count-results.mjs FAILED_STEPS VITEST_JSON_REPORT...
// Prints the last line of .ci/run. A test that did not run is a failure, and so is a missing report.

function statusesIn(report) {
  if (!existsSync(report)) return ["failed"];
  return readJson(report).testResults.flatMap((file) => {
    const statuses = file.assertionResults.map(({ status }) => status);
    const failedOutsideTests = file.status === "failed" && statuses.every((status) => status === "passed");
    return failedOutsideTests ? [...statuses, "failed"] : statuses;
  });
}

const [failedSteps, ...reports] = process.argv.slice(2);
const statuses = reports.flatMap(statusesIn);
const passed = statuses.filter((status) => status === "passed").length;
const failed = Math.max(statuses.length - passed, Number(failedSteps));
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
