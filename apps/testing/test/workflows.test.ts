import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";

const dist = process.env.LAKEFRONT_TEST_DIST;
const { createTestCluster } = await import(join(dist, "testing.js"));
const { defineWorkflow, RetryAfter, startWorker } = await import(join(dist, "worker.js"));

const hour = 3_600_000;
const day = 24 * hour;
const startsAt = Date.parse("2041-01-15T12:00:00Z");

async function stage(run, terms = {}) {
  const cluster = await createTestCluster({ now: startsAt });
  const realm = await cluster.realm();
  const problems = [];
  const workflows = [defineWorkflow({ name: "flow", run, ...terms })];
  const worker = await startWorker(realm, { workflows, onProblem: ({ message }) => problems.push(message) });
  onTestFinished(async () => {
    await worker.stop();
    await cluster.close();
  });
  const start = async (input?, id = "a") => {
    expect((await realm.workflow("flow", id).start(input)).outcome).toBe("accepted");
    return realm.workflow("flow", id);
  };
  return { cluster, realm, start, problems, worker, workflows };
}

const statusOf = async (run) => (await run.info())?.status;

test("a sleep of 30 days ends on its day, and the run is kept for a week and then forgotten", async () => {
  const { cluster, start, problems } = await stage(async (ctx) => {
    const before = ctx.now();
    await ctx.sleep(30 * day);
    return Math.floor((ctx.now() - before) / hour);
  });
  const run = await start();
  await cluster.advance(30 * day - hour);
  expect(await statusOf(run)).toBe("running");
  await cluster.advance(6 * day);
  expect(await statusOf(run)).toBe("completed");
  expect((await run.result()).value).toBe(30 * 24);
  await cluster.advance(2 * day);
  expect(await run.result()).toEqual({ outcome: "forgotten" });
  expect(problems).toEqual([]);
});

test("a wait takes a signal until its time is exactly up", async () => {
  const { cluster, start } = await stage(
    async (ctx) => (await ctx.waitFor("go", { timeoutMs: 3 * day })) ?? "late",
  );
  const [prompt, late] = [await start(undefined, "prompt"), await start(undefined, "late")];
  await cluster.advance(3 * day - hour);
  await prompt.signal("go", "in time");
  await cluster.advance(hour);
  expect([await statusOf(prompt), await statusOf(late)]).toEqual(["completed", "completed"]);
  expect([(await prompt.result()).value, (await late.result()).value]).toEqual(["in time", "late"]);
});

test("a retry that lasts six hours makes each attempt at its time, and then ends with the last error", async () => {
  const hours = [];
  const { cluster, start } = await stage((ctx) =>
    ctx.run(
      "call",
      ({ attempt }) => {
        hours.push(Math.floor((cluster.now() - startsAt) / hour));
        throw new RetryAfter(hour, `busy ${attempt}`);
      },
      { idempotent: true, retry: { forMs: 6.5 * hour } },
    ),
  );
  const run = await start();
  await cluster.advance(2.5 * hour);
  expect(hours).toEqual([0, 1, 2]);
  await cluster.advance(day);
  expect(hours).toEqual([0, 1, 2, 3, 4, 5, 6]);
  expect((await run.result()).error).toMatchObject({ name: "StepUnknown", message: "busy 7" });
});

test("a step that is still at work when the clock moves is not timed out", async () => {
  const { cluster, start } = await stage(async (ctx) => {
    for (let days = 0; days < 3; days++) {
      await ctx.run("slow", () => new Promise((resolve) => setTimeout(resolve, 100)));
      await ctx.sleep(day);
    }
  });
  const run = await start();
  await cluster.advance(3 * day);
  expect(await statusOf(run)).toBe("completed");
});

test("a rate lets steps through window by window", async () => {
  let calls = 0;
  const { cluster, start } = await stage(
    (ctx) => Promise.all(Array.from({ length: 6 }, () => ctx.run("call", () => ++calls))),
    { limit: () => ({ key: "api", rate: { count: 2, perMs: hour } }) },
  );
  await start();
  const seen = [];
  for (const ms of [0.5 * hour, hour, hour]) seen.push(await cluster.advance(ms).then(() => calls));
  expect(seen).toEqual([2, 4, 6]);
});

test("a monthly schedule fires twelve times in a year, and once after a jump", async () => {
  const fired = [];
  const { cluster, realm } = await stage((ctx) => ctx.run("note", () => fired.push(ctx.id)), {
    schedules: true,
  });
  await realm.schedule("flow", "s").set({ cron: "0 9 1 * *", timeZone: "America/New_York", input: null });
  await cluster.advance(365 * day);
  expect(fired.map((id) => id.slice(7, 15)).join(" ")).toBe(
    "02-01T14 03-01T14 04-01T13 05-01T13 06-01T13 07-01T13 08-01T13 09-01T13 10-01T13 11-01T13 12-01T14 01-01T14",
  );
  await cluster.jump(100 * day);
  expect(fired.slice(12)).toEqual(["s/2042-02-01T14:00:00.000Z"]);
});

test("the limits on values are the real ones", async () => {
  const { realm, start } = await stage(
    async (ctx, chars) => (await ctx.run("make", () => "x".repeat(chars))).length,
  );
  expect((await (await start(1_000_000, "fits")).result()).value).toBe(1_000_000);
  const { error } = await (await start(2 ** 20, "large")).result();
  expect(error).toMatchObject({ name: "StepFailed", message: expect.stringContaining("1048576") });
  expect((await realm.workflow("flow", "input").start("x".repeat(2 ** 20))).outcome).toBe("rejected");
});

test("a signal that came in time is not timed out because no worker was there to take it", async () => {
  const { cluster, realm, start, worker, workflows } = await stage(async (ctx) => {
    const reminder = ctx.sleep(hour);
    const waits = ["early", "never"].map((name) => ctx.waitFor(name, { timeoutMs: 3 * hour }));
    await reminder;
    return (await Promise.all(waits)).map((value) => value ?? "expired");
  });
  const run = await start();
  await cluster.idle();
  await worker.stop();
  await cluster.jump(2 * hour);
  await run.signal("early", "yes");
  await cluster.jump(2 * hour);
  const next = await startWorker(realm, { workflows });
  onTestFinished(() => next.stop());
  expect(await run.result()).toEqual({ outcome: "completed", value: ["yes", "expired"] });
});

test("after a rollback, older code makes no attempt at a newer run's step", async () => {
  const attempts = [];
  const paying = (version) => (ctx) =>
    ctx.run(
      "pay",
      ({ attempt }) => {
        attempts.push(version);
        if (attempt === 1) throw new RetryAfter(hour);
      },
      { idempotent: true },
    );
  const { cluster, realm, start, worker, workflows } = await stage(paying(2), { version: 2 });
  const run = await start();
  await cluster.idle();
  await worker.stop();
  const older = await startWorker(realm, { workflows: [defineWorkflow({ name: "flow", run: paying(1) })] });
  onTestFinished(() => older.stop());
  await cluster.advance(2 * hour);
  expect(attempts).toEqual([2]);
  expect(await run.info()).toMatchObject({ status: "stuck", reason: expect.stringContaining("version 2") });
  const newer = await startWorker(realm, { workflows });
  onTestFinished(() => newer.stop());
  expect((await run.result()).outcome).toBe("completed");
  expect(attempts).toEqual([2, 2]);
});
