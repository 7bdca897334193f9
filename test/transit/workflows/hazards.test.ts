// Code as people write it, under cancellations and deploys.
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { caught, completed, started, whenStatus } from "./stage.ts";

const built = (name: string) => import(join(process.env.LAKEFRONT_TEST_DIST as string, name));
const { createTestCluster } = await built("testing.js");
const { defineWorkflow, EffectFailed, startWorker } = await built("worker.js");
const day = 86_400_000;

/** `deploy` replaces the worker with one that has these workflows. */
async function stage(flows) {
  const cluster = await createTestCluster();
  const realm = await cluster.realm();
  let worker: { stop(): Promise<void> } | undefined;
  const problems = [];
  const deploy = async (next) => {
    await worker?.stop();
    const workflows = Object.entries(next).map(([name, run]) =>
      defineWorkflow(typeof run === "function" ? { name, run } : { name, ...run }),
    );
    worker = await startWorker(realm, { workflows, onProblem: ({ message }) => problems.push(message) });
  };
  onTestFinished(() => worker.stop().then(() => cluster.close()));
  await deploy(flows);
  const begin = async (input?, options?) => {
    const run = await started(realm, input, options);
    await cluster.idle();
    return run;
  };
  return { cluster, realm, deploy, begin, problems };
}

const fail = (message: string) => () => Promise.reject(new EffectFailed(message));

test("a promise of the workflow's that is rejected before it is awaited, or never is, ends no worker", async () => {
  const listeners = process.listenerCount("unhandledRejection");
  const { begin, cluster, problems } = await stage({
    async flow(ctx) {
      void ctx.waitFor("address").then(() => {});
      const booking = ctx.run("book", () => {}).then(() => Promise.reject(new Error("its own")));
      await caught(ctx.waitFor("approval"));
      return (await caught(booking)).message;
    },
  });
  const run = await begin();
  await run.cancel();
  await cluster.idle();
  expect(await completed(run)).toBe("its own");
  expect(process.listenerCount("unhandledRejection")).toBe(listeners);
  expect(problems).toEqual([expect.stringMatching(/threw where nothing awaited it.*its own/)]);
});

test("a branch that strays from the steps ends no worker, and is reported", async () => {
  const { begin, problems } = await stage({
    async flow(ctx) {
      void pause(1).then(() => ctx.run("late", () => {}));
      await ctx.waitFor("never");
    },
  });
  await begin();
  await expect.poll(() => problems).toEqual([expect.stringContaining("not a step")]);
});

test("a step that is added ahead of a race leaves it its winner, on this replay and the next", async () => {
  const order = (audits: number) => async (ctx) => {
    const deadline = ctx.sleep("deadline", day).then(() => "expired");
    for (let n = 0; n < audits; n++) await ctx.run("audit", () => {});
    const winner = await Promise.race([ctx.waitFor("paid"), deadline]);
    return [winner, await ctx.waitFor("shipped"), await ctx.waitFor("delivered")];
  };
  const { begin, cluster, deploy } = await stage({ flow: order(0) });
  const run = await begin();
  await run.signal("paid", "paid");
  await cluster.advance(2 * day);
  for (const signal of ["shipped", "delivered"]) {
    await deploy({ flow: order(2) });
    await run.signal(signal, signal);
    await cluster.idle();
  }
  expect(await completed(run)).toEqual(["paid", "shipped", "delivered"]);
});

const saga = (log: string[], first) => async (ctx) => {
  const parts = [];
  try {
    await first(ctx);
    for (const part of ["hotel", "flight"]) {
      ctx.throwIfCancelled();
      await ctx.run(part, () => {}).then(() => parts.unshift(part));
    }
    await ctx.waitFor("approval");
    await ctx.run("confirm", fail("too late"));
  } catch (error) {
    for (const part of parts) await ctx.run(`undo ${part}`, () => log.push(part), { cancellable: false });
    throw error;
  }
};

test.each([
  ["cancelled", (ctx) => ctx.run("audit", () => {}, { cancellable: false }), (run) => run.cancel()],
  ["failed", (ctx) => caught(ctx.run("audit", fail("down"))), (run) => run.signal("approval")],
])(
  "a saga that is %s under an added step compensates the steps behind that",
  async (outcome, first, wake) => {
    const undone = [];
    const { begin, deploy, problems } = await stage({ flow: saga(undone, () => {}) });
    const run = await begin();
    await deploy({ flow: saga(undone, first) });
    await wake(run);
    expect([(await run.result()).outcome, undone, problems]).toEqual([outcome, ["flight", "hotel"], []]);
  },
);

test.each([
  ["step", (ctx, undone) => ctx.run("audit", () => undone.push("audit"))],
  ["sleep", (ctx) => ctx.sleep("audit", day)],
])(
  "a saga that is cancelled at an added %s is blocked, and compensates on the old code",
  async (_, first) => {
    const undone = [];
    const { begin, deploy } = await stage({ flow: saga(undone, () => {}) });
    const run = await begin();
    await deploy({ flow: saga(undone, (ctx) => first(ctx, undone)) });
    await run.cancel();
    expect((await whenStatus(run, "blocked")).reason).toMatch(/cancelled at audit#1.* hotel#1/);
    await deploy({ flow: saga(undone, () => {}) });
    await run.retry();
    expect([(await run.result()).outcome, undone]).toEqual(["cancelled", ["flight", "hotel"]]);
  },
);

test.each([
  ["cancelled", (run) => run.cancel()],
  ["completed", (run) => run.signal("stop")],
])("a run whose wait has been removed can still be stopped, and ends as %s", async (outcome, stop) => {
  let charges = 0;
  const billing = (waits: boolean) => (ctx) => {
    const loop = async () => {
      if (waits) await ctx.waitFor("approval");
      for (let n = 0; n < 50; n++) {
        ctx.throwIfCancelled();
        await Promise.allSettled([ctx.run("charge", () => charges++)]);
      }
    };
    return Promise.race([ctx.waitFor("stop"), loop()]);
  };
  const { begin, deploy } = await stage({ flow: billing(true) });
  const run = await begin();
  await deploy({ other() {} });
  await stop(run);
  await deploy({ flow: billing(false) });
  expect([(await run.result()).outcome, charges]).toEqual([outcome, 0]);
});

test("a saga whose added step throws is reported with a step that it has not compensated", async () => {
  const { begin, cluster, deploy, problems } = await stage({ flow: saga([], () => {}) });
  const run = await begin();
  await deploy({ flow: saga([], (ctx) => ctx.run("audit", fail("down"))) });
  await run.signal("approval");
  await cluster.idle();
  expect((await run.result()).outcome).toBe("failed");
  expect(problems).toEqual([expect.stringContaining("without compensating step hotel#1")]);
});

test("a step that is added ahead of as many as can be pending is taken", async () => {
  const limit = { key: "smtp", rate: { count: 1, perMs: day } };
  const mail = (audits: boolean) => async (ctx) => {
    if (audits) return ctx.run("audit", () => "audited");
    await Promise.all(Array.from({ length: 2100 }, () => ctx.run("mail", () => {}, { limit })));
  };
  const { begin, deploy } = await stage({ flow: mail(false) });
  const run = await begin();
  await deploy({ flow: mail(true) });
  await run.signal("wake");
  expect(await completed(run)).toBe("audited");
});

test("a saga that has lost a step can still fail and compensate", async () => {
  const undone = [];
  const { begin, deploy } = await stage({ flow: saga(undone, (ctx) => ctx.run("audit", () => {})) });
  const run = await begin();
  await deploy({ flow: saga(undone, () => {}) });
  await run.signal("approval");
  expect([(await run.result()).outcome, undone]).toEqual(["failed", ["flight", "hotel"]]);
});

test("branches that queue behind each other can tell that the run is cancelled", async () => {
  const charged = [];
  const { begin, cluster } = await stage({
    async flow(ctx) {
      for (const n of [1, 2, 3]) {
        ctx.throwIfCancelled();
        await Promise.allSettled([ctx.sleep(day).then(() => ctx.run("charge", () => charged.push(n)))]);
      }
    },
  });
  const run = await begin();
  await cluster.advance(1.5 * day);
  await run.cancel();
  expect([await run.result(), charged]).toEqual([{ outcome: "cancelled" }, [1]]);
});

test("null from a child stays null, and a signal with no value is null, unlike a time-out", async () => {
  const { begin, cluster } = await stage({
    give: (_, { value }) => value,
    flow: async (ctx) =>
      [
        await ctx.child("give", { value: null }),
        await ctx.child("give", {}),
        await ctx.waitFor("go", { timeoutMs: day }),
        await ctx.waitFor("go", { timeoutMs: day }),
      ].map(String),
  });
  const run = await begin();
  await run.signal("go");
  await cluster.advance(2 * day);
  expect(await completed(run)).toEqual(["null", "undefined", "null", "undefined"]);
});

test("a parent learns that its child's work may have happened, however the child ended", async () => {
  const { begin } = await stage({
    any: (ctx) =>
      Promise.any([ctx.run("a", fail("no")), ctx.run("b", () => Promise.reject(new Error("hung up")))]),
    date: () => new Date(),
    flow: (ctx, child) => caught(ctx.child(child, null)),
  });
  expect(await completed(await begin("any"))).toMatchObject({ name: "StepUnknown", message: "hung up" });
  expect(await completed(await begin("date", { id: "b" }))).toMatchObject({ name: "StepFailed", ran: true });
});

test("a cancelled run ends as such through Promise.any, and its history tells of a child that failed to compensate", async () => {
  const { begin } = await stage({
    trip: (ctx) => ctx.waitFor("never").catch(() => ctx.run("refund", fail("refused"))),
    flow: (ctx) => Promise.any([ctx.child("trip", null), ctx.waitFor("never")]),
  });
  const run = await begin();
  await run.cancel();
  expect(await run.result()).toEqual({ outcome: "cancelled" });
  expect((await run.history())[0]).toMatchObject({ status: "cancelled", errors: [{ message: "refused" }] });
});

test("code that awaits what is not a step is blocked, though another step is still open", async () => {
  const { begin } = await stage({
    async flow(ctx) {
      await Promise.race([ctx.run("quote", () => {}), ctx.waitFor("abort")]);
      await pause(200);
      await ctx.run("next", () => {});
    },
  });
  expect((await whenStatus(await begin(), "blocked")).reason).toContain("not a step");
});

test.each([
  [new TypeError("fetch failed", { cause: new Error("ECONNREFUSED") }), "fetch failed: ECONNREFUSED"],
  [new AggregateError([new Error("one"), new Error("two")], "all failed"), "all failed: one; two"],
  [new Error("outer: inner", { cause: new Error("inner") }), "outer: inner"],
  [{ code: 402, message: "declined" }, "declined"],
])("a step's error names its cause: %#", async (thrown, message) => {
  const { begin } = await stage({ flow: (ctx) => caught(ctx.run("call", () => Promise.reject(thrown))) });
  expect((await completed(await begin())).message).toBe(message);
});

test("a schedule with no room for the name of its last run is rejected", async () => {
  const { realm } = await stage({ flow: { schedules: true, run() {} } });
  const set = await realm.schedule("flow", "s").set({ cron: "0 0 * * *", input: "x".repeat(2 ** 20 - 70) });
  expect(set).toMatchObject({ outcome: "rejected", error: { message: expect.stringContaining("schedule") } });
});

test("a signal ends a race with more steps than can be pending", async () => {
  const limit = { key: "crm", rate: { count: 1, perMs: day } };
  const { begin } = await stage({
    flow: (ctx) =>
      Promise.race([
        Promise.all(Array.from({ length: 2100 }, () => ctx.run("page", () => {}, { limit }))),
        ctx.waitFor("abort"),
      ]),
  });
  const run = await begin();
  await run.signal("abort", "aborted");
  expect(await completed(run)).toBe("aborted");
});

test("a worker that is replaced among a run's last sends leaves its race the same winner", async () => {
  let payments = 0;
  let replaced: Promise<void> | undefined;
  const flow = async (ctx) => {
    const verdict = await Promise.race([
      ctx.waitFor("approve").then(() => ctx.run("pay", () => payments++)),
      ctx.waitFor("withdraw"),
    ]);
    for (let n = 0; n < 150; n++) void ctx.send("inbox", `u${n}`, verdict);
    replaced ??= deploy({ flow });
    return verdict;
  };
  const { begin, deploy } = await stage({ flow });
  const run = await begin();
  await deploy({ other() {} });
  await run.signal("approve");
  await run.signal("withdraw", "withdrawn");
  await deploy({ flow });
  expect([await completed(run), payments]).toEqual(["withdrawn", 0]);
  await replaced;
});

test.each([{ cancellable: false }, {}])(
  "a bulk cancel that is repeated stops no compensation in a child: %j",
  async (options) => {
    let refunds = 0;
    const { begin, cluster, realm } = await stage({
      flow: (ctx) => ctx.waitFor("shipped").finally(() => ctx.child("undo", null, options)),
      undo: (ctx) => ctx.child("refund", null),
      refund: (ctx) => ctx.sleep(day).then(() => ctx.run("refund", () => refunds++)),
    });
    const run = await begin();
    for (const _ of [1, 2]) {
      expect((await realm.runs({}).cancel()).accepted).toBe(1);
      await cluster.idle();
    }
    await cluster.advance(2 * day);
    expect([await run.result(), refunds]).toEqual([{ outcome: "cancelled" }, 1]);
  },
);
