import { existsSync } from "node:fs";
import { basename } from "node:path";
import { readJson } from "./project.mjs";

// Usage: node scripts/count-results.mjs FAILED_STEPS VITEST_JSON_REPORT...
// Ends .ci/run: what failed, which may lie far up in the output, and then the counts as the last line.
// A test that did not run is a failure, and so is a missing report.

const causeCharsMax = 1500;

function resultsIn(report) {
  if (!existsSync(report))
    return [{ status: "failed", name: basename(report), cause: "No report was written." }];
  return readJson(report).testResults.flatMap((file) => {
    const place = `${basename(report)} > ${file.name}`;
    const results = file.assertionResults.map(({ status, fullName, failureMessages }) => ({
      status,
      name: `${place} > ${fullName}`,
      cause: failureMessages[0] ?? status,
    }));
    const failedOutsideTests = file.status === "failed" && results.every(({ status }) => status === "passed");
    return failedOutsideTests
      ? [...results, { status: "failed", name: place, cause: file.message }]
      : results;
  });
}

const [failedSteps, ...reports] = process.argv.slice(2);
const results = reports.flatMap(resultsIn);
const failures = results.filter(({ status }) => status !== "passed");
for (const { name, cause } of failures) console.log(`FAILED: ${name}\n${cause.slice(0, causeCharsMax)}`);
const failed = Math.max(failures.length, Number(failedSteps));
console.log(`${results.length - failures.length} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
