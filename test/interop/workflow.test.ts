import { expect } from "vitest";
import { succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { provide } from "../../infra/tools/provide.mjs";
import { root } from "../../scripts/project.mjs";

const test = await testWith("actionlint");

test("actionlint finds no fault in the workflow", async () => {
  expect(await succeed(await provide("actionlint"), [".github/workflows/ci.yaml"], { cwd: root })).toBe("");
});
