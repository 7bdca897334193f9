import { expect, test } from "vitest";
import { defineWorkflow } from "#worker/index";
import { gate, range } from "../workers/realms.ts";
import { clusterWithWorkflows, completed, flow, started } from "./stage.ts";

const { stage, work } = clusterWithWorkflows();

test("a run of 10,000 steps is never replayed by its worker, and once by the next", async () => {
  let acts = 0;
  const reached = gate();
  const workflow = flow(async (ctx) => {
    let sum = 0;
    for (const _ of range(400))
      for (const value of await Promise.all(range(25).map(() => ctx.run("add", () => ++acts)))) sum += value;
    await ctx.run("tell", () => reached.open());
    await ctx.waitFor("end");
    return sum;
  });
  const { realm, worker } = await stage(workflow);
  const run = await started(realm);
  await reached.opened;
  await worker.stop();
  expect(await worker.metrics()).not.toContain("replays_total{");
  const next = await work(realm, [workflow]);
  await run.signal("end");
  expect([await completed(run), acts]).toEqual([50_005_000, 10_000]);
  expect(await next.metrics()).toContain('replays_total{kind="flow"} 1');
  expect(await run.history()).toHaveLength(10_002);
}, 280_000);

test("one loop fans out to 10,000 children, and to more steps and sleeps than a process has outputs and timers", async () => {
  const child = defineWorkflow({ name: "child", run: (_, n) => n });
  const workflow = flow(async (ctx) => {
    const results = await Promise.all([
      ...range(10_000).map((n) => ctx.child(child, n)),
      ...range(4200).map((n) => ctx.run("act", () => 10_000 + n)),
      ...range(300).map((n) => ctx.sleep(n).then(() => 14_200 + n)),
    ]);
    return results.filter((value, index) => value === index).length;
  });
  const { realm, worker } = await stage(workflow, child);
  expect(await completed(await started(realm))).toBe(14_500);
  expect(worker.problems).toEqual([]);
}, 280_000);
