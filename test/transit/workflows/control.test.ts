import { expect, test, vi } from "vitest";
import { until } from "#harness/until";
import { defineWorkflow, EffectFailed, RetryAfter } from "#worker/index";
import { gate, range } from "../workers/realms.ts";
import {
  caught,
  clusterWithWorkflows,
  completed,
  flow,
  listed,
  started,
  stepOf,
  untilAborted,
  whenStatus,
} from "./stage.ts";

const { fresh, stage, work } = clusterWithWorkflows();
const idempotent = true;

/** Does `act`, and compensates if that throws. */
function saga(act, undo) {
  return flow(async (ctx) => {
    try {
      return await act(ctx);
    } catch (error) {
      await ctx.run("undo", () => void undo({ ...error }));
      throw error;
    }
  });
}

test.each([
  ["a sleep", (ctx) => ctx.sleep("act", 86_400_000), 0, false],
  ["a wait", (ctx) => ctx.waitFor("act"), 0, false],
  ["an attempt", (ctx) => ctx.run("act", untilAborted, { idempotent, timeoutMs: 600_000 }), 0, true],
  [
    "a backoff",
    (ctx) => ctx.run("act", () => Promise.reject(new RetryAfter(3_600_000)), { idempotent }),
    1,
    true,
  ],
])("cancelling ends %s, and the run compensates", async (_, act, attempts, mayHaveRun) => {
  const undo = vi.fn();
  const { realm } = await stage(saga(act, undo));
  const run = await started(realm);
  await stepOf(run, "act", (step) => step.attempts === attempts);
  expect(await run.cancel()).toMatchObject({ outcome: "accepted" });
  expect(await run.result()).toEqual({ outcome: "cancelled" });
  expect(undo.mock.calls).toEqual([[{ name: "Cancelled", step: "act#1", mayHaveRun }]]);
  expect(await run.history()).toMatchObject([
    { status: "cancelled", attempts: Number(mayHaveRun) },
    { name: "undo", status: "completed" },
  ]);
});

test("a step that finishes though it was cancelled gives its value, and the next throws in its place", async () => {
  const [next, undo] = [vi.fn(), vi.fn()];
  let booked: string;
  const act = async (ctx) => {
    ctx.sleep("the loser of an earlier race", 86_400_000);
    booked = await ctx.run("book", (attempt) => untilAborted(attempt).catch(() => "room 7"));
    await ctx.run("next", next);
  };
  const { realm } = await stage(saga(act, undo));
  const run = await started(realm);
  await stepOf(run, "book");
  await run.cancel();
  expect(await run.result()).toEqual({ outcome: "cancelled" });
  expect(booked).toBe("room 7");
  expect(next).not.toHaveBeenCalled();
  expect(undo.mock.calls).toEqual([[{ name: "Cancelled", step: "next#1", mayHaveRun: false }]]);
});

test("neither a second cancellation nor a first stops a compensation that is under way", async () => {
  const { open, opened } = gate();
  const undo = ({ signal }) => opened.then(() => signal.aborted);
  const { realm } = await stage(
    flow(async (ctx, fails) => {
      await caught(fails ? ctx.run("act", () => Promise.reject(new EffectFailed("no"))) : ctx.waitFor("act"));
      return ctx.run("undo", undo, { cancellable: !fails });
    }),
  );
  const runs = [await started(realm, false), await started(realm, true, { id: "b" })];
  await stepOf(runs[0], "act");
  await runs[0].cancel();
  for (const run of runs) {
    await stepOf(run, "undo");
    expect(await run.cancel()).toMatchObject({ outcome: "accepted" });
    const { pid } = await run.info();
    await until(
      "it has been told",
      async () => (await realm.query("process", pid)).body.process.queued === 0,
    );
    const attempts = [{ effect: { step: { pid, step: "undo#1" } }, attempt: 1 }];
    await until("it is wanted", async () => (await realm.query("attempts", { attempts })).body.wanted[0]);
  }
  open();
  expect(await Promise.all(runs.map(completed))).toEqual([false, false]);
});

test("a run that is cancelled before any worker sees it attempts nothing", async () => {
  const { realm } = await fresh();
  const run = await started(realm);
  // The cancellation is further back in the inbox than one turn reaches.
  await Promise.all(range(70).map(() => run.signal("noise")));
  await run.cancel();
  const [act, undo] = [vi.fn(), vi.fn()];
  await work(realm, [saga((ctx) => ctx.run("act", act), undo)]);
  expect(await run.result()).toEqual({ outcome: "cancelled" });
  expect(act).not.toHaveBeenCalled();
  expect(undo).toHaveBeenCalledTimes(1);
});

test("a cancellation reaches grandchildren, whose compensation comes before their parents'", async () => {
  const undone = [];
  const tree = flow(async (ctx, depth) => {
    try {
      await (depth < 2 ? ctx.child("flow", depth + 1, { id: `depth ${depth + 1}` }) : ctx.waitFor("never"));
    } finally {
      await ctx.run("undo", () => undone.push(depth));
    }
  });
  const { realm } = await stage(tree);
  const run = await started(realm, 0);
  await stepOf(realm.workflow(tree, "depth 2"), "never");
  await run.cancel();
  expect(await run.result()).toEqual({ outcome: "cancelled" });
  expect(undone).toEqual([2, 1, 0]);
});

test("the end of a run cancels the losers of its race, and an operator can retire a run outright", async () => {
  const aborted = gate();
  const child = defineWorkflow({ name: "child", run: (ctx) => ctx.waitFor("never") });
  const losers = (ctx) => [
    ctx.child(child, undefined, { id: ctx.id }),
    ctx.run("slow", (attempt) => untilAborted(attempt).finally(aborted.open), {
      idempotent,
      timeoutMs: 600_000,
    }),
  ];
  const { realm } = await stage(
    child,
    flow((ctx) => Promise.race([...losers(ctx), ctx.waitFor("win")])),
  );
  const [won, retired] = [await started(realm), await started(realm, 0, { id: "b" })];
  await Promise.all([stepOf(won, "win"), stepOf(retired, "win")]);
  await won.signal("win", 1);
  expect(await completed(won)).toBe(1);
  await aborted.opened;
  await realm.operate({ retire: { pid: (await retired.info()).pid } });
  for (const run of [retired, realm.workflow(child, "a"), realm.workflow(child, "b")])
    expect(await run.result()).toEqual({ outcome: "cancelled" });
  await until("nothing is pending", async () => (await realm.inspect("realm", {})).pending_outputs === 0);
});

test("runs are listed by status, label and age, and cancelled and retried in bulk", async () => {
  let isMended = false;
  const { realm } = await stage(
    flow(async (ctx, mode) => {
      if (mode === "fail") throw new Error("no");
      if (mode === "wait") await ctx.waitFor("never");
      if (mode === "block" && !isMended) await new Promise(() => {});
    }),
  );
  for (const mode of ["pass", "fail", "wait", "block"])
    for (const tenant of ["x", "y"])
      await started(realm, mode, { id: `${mode} ${tenant}`, labels: { tenant, mode } });
  const ids = (filter) => listed(realm.runs(filter));
  await until("all have settled", async () => (await ids({ status: "running" })).join() === "wait y,wait x");
  expect(await ids({ status: "completed" })).toEqual(["pass y", "pass x"]);
  expect(await ids({ status: "failed", workflow: "flow" })).toEqual(["fail y", "fail x"]);
  expect(await ids({ labels: { tenant: "x" } })).toEqual(["block x", "wait x", "fail x", "pass x"]);
  expect(await ids({ labels: { tenant: "x", mode: "block" }, status: "blocked" })).toEqual(["block x"]);
  expect(await ids({ newerThanMs: 3_600_000 })).toHaveLength(8);
  for (const filter of [{ olderThanMs: 3_600_000 }, { workflow: "other" }])
    expect(await ids(filter)).toEqual([]);
  expect(() => realm.runs({ label: "x" })).toThrow("no option label");

  isMended = true;
  expect(await realm.runs({ status: "blocked" }).retry()).toEqual({ accepted: 2, rejected: 0, uncertain: 0 });
  await Promise.all(["block x", "block y"].map((id) => completed(realm.workflow("flow", id))));
  expect(await realm.runs({ labels: { tenant: "y" } }).cancel()).toEqual({
    accepted: 1,
    rejected: 0,
    uncertain: 0,
  });
  await whenStatus(realm.workflow("flow", "wait y"), "cancelled");
  expect(await ids({ status: "cancelled" })).toEqual(["wait y"]);
  expect(await ids({ status: "running" })).toEqual(["wait x"]);
});

test("a key's concurrency holds across workers, and its backlog delays no other key", async () => {
  const { open, opened } = gate();
  let [running, most] = [0, 0];
  const act = async (tenant) => {
    if (tenant === "quiet") return 0;
    most = Math.max(most, ++running);
    await opened;
    return running--;
  };
  const workflow = flow(
    (ctx, tenant) =>
      Promise.all(range(10).map(() => ctx.run("act", () => act(tenant), { timeoutMs: 600_000 }))),
    {
      limit: (tenant) => ({ key: tenant, concurrency: 3 }),
    },
  );
  const { realm } = await fresh();
  for (const _ of range(2)) await work(realm, [workflow], { effectsMax: 4 });
  const busy = await Promise.all(range(20).map((n) => started(realm, "busy", { id: `busy ${n}` })));
  await until("the key is at its limit", () => running === 3);
  await completed(await started(realm, "quiet"));
  await busy[19].cancel();
  open();
  await Promise.all(busy.slice(0, 19).map(completed));
  expect(most).toBe(3);
});

test("a step that waits for its limit can be cancelled without being attempted", async () => {
  const limit = { key: "k", rate: { count: 1, perMs: 3_600_000 } };
  const act = vi.fn();
  const { realm } = await stage(flow((ctx) => caught(ctx.run("act", act, { limit }))));
  await completed(await started(realm));
  const second = await started(realm, 0, { id: "b" });
  await stepOf(second, "act");
  await second.cancel();
  expect(await completed(second)).toMatchObject({ name: "Cancelled", mayHaveRun: false });
  expect(act).toHaveBeenCalledTimes(1);
});

test("a schedule starts one run for each time, through a change of workers, until it is removed", async () => {
  const workflow = flow((_, input) => input, { schedules: true });
  const { realm, worker } = await stage(workflow);
  const schedule = realm.schedule(workflow, "tick");
  const terms = { cron: "* * * * * *", timeZone: "Asia/Kathmandu", input: 7, labels: { by: "tick" } };
  for (const bad of [{ cron: "61 * * * *" }, { timeZone: "Mars/Olympus" }, { labels: { "a b": "c" } }])
    expect(await schedule.set({ ...terms, ...bad })).toMatchObject({ outcome: "rejected" });
  const { reply } = await schedule.set(terms);
  const first = realm.workflow(workflow, `tick/${new Date(reply.nextAt).toISOString()}`);
  await whenStatus(first, "completed");
  expect(await completed(first)).toBe(7);
  expect((await first.info()).startedAt).toBeGreaterThanOrEqual(reply.nextAt);
  await worker.stop();
  const { lastRun } = await schedule.get();
  await work(realm, [workflow]);
  await until("it goes on", async () => (await schedule.get()).lastRun > lastRun);
  await schedule.remove();
  await until("it is gone", async () => (await schedule.get()) === undefined);
  expect(await realm.inspect("realm", {})).toMatchObject({ timers: 0 });
  expect((await listed(realm.runs({ labels: { by: "tick" } }))).length).toBeGreaterThan(1);
});
