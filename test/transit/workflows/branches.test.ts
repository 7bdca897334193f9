import { expect, test } from "vitest";
import { until } from "#harness/until";
import { defineWorkflow, EffectFailed } from "#worker/index";
import { gate } from "../workers/realms.ts";
import { caught, clusterWithWorkflows, completed, flow, started, stepOf, whenStatus } from "./stage.ts";

const { fresh, stage, work } = clusterWithWorkflows();

test("one branch's compensation does not hide the cancellation from another", async () => {
  const done = [];
  const [undone, slow] = [gate(), gate()];
  const branch = async (ctx, name, first) => {
    try {
      await first;
      await ctx.run(`charge ${name}`, () => done.push(`charge ${name}`));
    } catch (error) {
      for (const what of ["undo", "tell"])
        await ctx.run(`${what} ${name}`, () => done.push(`${what} ${name}`));
      undone.open();
      throw error;
    }
  };
  const { realm } = await stage(
    flow(async (ctx) => {
      const [a, b] = [ctx.waitFor("never"), ctx.run("slow", () => slow.opened)];
      await Promise.allSettled([branch(ctx, "a", a), branch(ctx, "b", b)]);
    }),
  );
  const run = await started(realm);
  await stepOf(run, "slow");
  await run.cancel();
  await undone.opened;
  slow.open();
  await completed(run);
  expect(done).toEqual(["undo a", "tell a", "undo b", "tell b"]);
});

test("a compensation of any type can be kept from a cancellation", async () => {
  const shielded = { cancellable: false };
  const refund = defineWorkflow({ name: "refund", run: (ctx) => ctx.waitFor("go") });
  const { realm } = await stage(
    refund,
    flow(async (ctx) => {
      const refunded = await ctx.child(refund, undefined, { id: "r", ...shielded });
      await ctx.start(refund, undefined, { id: "s", step: "start", ...shielded });
      await ctx.signal(refund, "s", "go", 2, shielded);
      await ctx.send("audit", "log", 3, shielded);
      ctx.board("b", { step: "write", ...shielded }).delete(["x"]);
      return [refunded, (await caught(ctx.sleep(1))).name];
    }),
  );
  const run = await started(realm);
  await stepOf(run, "refund");
  await run.cancel();
  await until(
    "the cancellation is consumed",
    async () => (await realm.process("flow", "a").info()).next_input > 2,
  );
  await realm.workflow(refund, "r").signal("go", 1);
  expect(await completed(run)).toEqual([1, "Cancelled"]);
  expect(await completed(realm.workflow(refund, "s"))).toBe(2);
  expect((await realm.workflow(refund, "r").info()).cancelRequested).toBe(false);
  expect((await run.history()).slice(3, 5)).toMatchObject([
    { name: "send audit", status: "completed" },
    { name: "write", status: "pending" },
  ]);
});

/** Charges a and b in parallel. Once a is charged, a deploy adds an audit before each charge, and `slow`'s is held. */
async function auditAdded({ nameOf, slow, waits = true, sleeps = false }) {
  const { realm } = await fresh();
  const charged = [];
  const passed = gate();
  const shop = (isAudited) =>
    flow(async (ctx) => {
      const charges = ["a", "b"].map(async (item) => {
        if (waits) await ctx.waitFor(`ready ${item}`);
        if (isAudited && sleeps) await ctx.sleep("audit", item === slow ? 3_600_000 : 0);
        else if (isAudited) await ctx.run("audit", () => (item === slow ? passed.opened : undefined));
        return ctx.run(nameOf(item), () => charged.push(item) && item);
      });
      const results = await Promise.all(charges);
      if (!waits) await ctx.waitFor("ready b");
      return results;
    });
  const before = await work(realm, [shop(false)]);
  const run = await started(realm);
  await run.signal("ready a");
  await stepOf(run, waits ? nameOf("a") : "ready b", ({ status }) => !waits || status === "completed");
  await before.stop();
  const after = await work(realm, [shop(true)]);
  await run.signal("ready b");
  return { realm, run, charged, passed, after, shop };
}

test.each([
  ["a sleep added in the middle", true],
  ["a step added at the top", false],
])("%s of branches blocks the run before they swap results", async (_, waits) => {
  const { realm, run, charged, passed, after, shop } = await auditAdded({
    nameOf: () => "charge",
    slow: "a",
    waits,
    sleeps: waits,
  });
  const { reason } = await whenStatus(run, "blocked").finally(passed.open);
  expect(reason).toContain("share the name of step charge#1");
  await after.stop();
  await work(realm, [shop(false)]);
  await run.retry();
  expect(await completed(run)).toEqual(["a", "b"]);
  expect(charged).toEqual(["a", "b"]);
});

test.each(["a", "b"])(
  "branches whose steps have names of their own take an added step, though %s's is slow",
  async (slow) => {
    const nameOf = (item) => `charge ${item}`;
    const { run, charged, passed } = await auditAdded({ nameOf, slow, waits: false });
    const other = slow === "a" ? 2 : 1;
    await stepOf(run, "audit", ({ occurrence, status }) => occurrence === other && status === "completed");
    passed.open();
    expect(await completed(run)).toEqual(["a", "b"]);
    expect(charged).toEqual(["a", "b"]);
  },
);

test("a branch waits while an added step keeps another from an earlier result, so they do not swap", async () => {
  const { run, charged, passed } = await auditAdded({ nameOf: () => "charge", slow: "a" });
  await stepOf(run, "ready b", ({ status }) => status === "completed");
  await stepOf(run, "audit");
  expect((await run.history()).filter(({ name }) => name === "audit")).toHaveLength(1);
  passed.open();
  expect([await completed(run), charged]).toEqual([
    ["a", "b"],
    ["a", "b"],
  ]);
});

test("a failure says whether its step ran, through a child and in the run's result", async () => {
  const inner = defineWorkflow({
    name: "inner",
    run: (ctx, runs) => ctx.run("pay", () => (runs ? new Date() : Promise.reject(new EffectFailed("no")))),
  });
  const { realm } = await stage(
    inner,
    flow((ctx, runs) => ctx.child(inner, runs)),
  );
  const errorOf = async (runs) => (await (await started(realm, runs, { id: String(runs) })).result()).error;
  expect(await errorOf(true)).toMatchObject({ name: "StepFailed", ran: true });
  expect(await errorOf(false)).toEqual({ name: "StepFailed", message: "no", step: "inner#1" });
});
