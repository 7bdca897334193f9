import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { startCluster } from "#harness/cluster";
import { Program } from "#harness/program";
import { succeed } from "#harness/succeed";
import { testWith } from "#harness/tools";
import { provide } from "../../infra/tools/provide.mjs";
import { root } from "../../scripts/project.mjs";

const test = await testWith("promtool");
const promtool = async (...args: string[]) =>
  succeed(await provide("promtool"), args, { cwd: join(root, "infra/prometheus") });
const alertsIn = (path: string) => [
  ...new Set(readFileSync(join(root, path), "utf8").match(/\bLakefront[A-Z]\w+/g)),
];

test("promtool accepts the rules, and each fires when it should and not before", async () => {
  const alerts = alertsIn("infra/prometheus/alerts.yaml");
  expect(await promtool("check", "rules", "alerts.yaml")).toContain(`SUCCESS: ${alerts.length} rules found`);
  expect(await promtool("test", "rules", "alerts.test.yaml")).toContain("SUCCESS");
  expect(alertsIn("infra/prometheus/alerts.test.yaml")).toEqual(alerts);
});

test("promtool finds no fault in the names, types and help of our metrics", async () => {
  const { router, nodes } = await startCluster({ nodes: 1 });
  await router.value("shop", "mutate.insert", { rows: [{ id: "a" }] });
  for (const { url } of [router, ...nodes]) {
    const ours = (await (await fetch(`${url}/metrics`)).text()).match(/^(# \w+ )?lakefront_.*\n/gm);
    const check = new Program(await provide("promtool"), ["check", "metrics"], { stdio: "pipe" });
    check.child.stdin.end(ours.join(""));
    expect([await check.exited, check.output.trim()]).toEqual([0, ""]);
  }
});
