import { expect, test, vi } from "vitest";
import { connect, connectRealm } from "#client/node";
import { uniqueName } from "#harness/transit-realm";
import { defineKind, defineWorkflow, EffectFailed, RetryAfter, startBridge } from "#worker/index";
import { commandIn, enrolled, gate, overheard, range, stateWhen } from "../workers/realms.ts";
import { caught, clusterWithWorkflows, completed, flow, started, stepOf, whenStatus } from "./stage.ts";

const { fresh, stage, work } = clusterWithWorkflows();
const mebibyte = (letter: string) => letter.repeat(1024 * 1024 - 2);

test("a run's steps each run once, for one command each, and its history tells of them", async () => {
  const { realm, access } = await fresh();
  const operations = [];
  const runtime = overheard((request) => operations.push(...(commandIn(request)?.batch?.items ?? [])));
  const add = vi.fn((n) => n + 1);
  const workflow = flow(async (ctx, n) => {
    for (const name of ["first", "next", "next"]) n = await ctx.run(name, () => add(n));
    return [ctx.id, n];
  });
  const worker = await work(connectRealm({ ...access, runtime }), [workflow]);
  const run = await started(realm, 10);
  expect(await run.result()).toEqual({ outcome: "completed", value: ["a", 13] });
  expect(add).toHaveBeenCalledTimes(3);
  expect(operations.flatMap(Object.keys).filter((tag) => tag !== "presence")).toEqual(
    Array(4).fill("advance"),
  );
  const times = { startedAt: expect.any(Number), endedAt: expect.any(Number) };
  const step = { type: "run", status: "completed", attempts: 1, errors: [], ...times };
  expect(await run.history()).toEqual([
    { ...step, name: "first", occurrence: 1, result: 11 },
    { ...step, name: "next", occurrence: 1, result: 12 },
    { ...step, name: "next", occurrence: 2, result: 13 },
  ]);
  await worker.stop();
  const metrics = await worker.metrics();
  expect(metrics).toContain('lakefront_worker_turns_total{kind="flow",outcome="committed"} 4');
  expect(metrics).toContain('lakefront_worker_attempts_total{kind="flow",outcome="ok"} 3');
});

test("a finished run is not started again, by a start, a signal or a send", async () => {
  const act = vi.fn();
  const { realm } = await stage(flow((ctx) => ctx.run("act", act)));
  const run = realm.workflow("flow", "a");
  expect(await run.result()).toEqual({ outcome: "forgotten" });
  expect(await run.signal("early")).toMatchObject({
    outcome: "rejected",
    error: { code: "ProcessNotFound" },
  });
  await Promise.all(range(3).map(() => started(realm, 1)));
  await completed(run);
  const { pid } = await run.info();
  expect(await run.start(1)).toMatchObject({ outcome: "accepted" });
  expect(await run.start(2)).toMatchObject({
    outcome: "rejected",
    error: { code: "DeduplicationKeyReused" },
  });
  const retired = { outcome: "rejected", error: { code: "ProcessRetired" } };
  expect(await run.signal("late", 1, { deduplicationKey: "k" })).toMatchObject(retired);
  expect(await realm.process("flow", "a").send(1)).toMatchObject(retired);
  expect(await run.info()).toMatchObject({ pid, status: "completed" });
  expect(act).toHaveBeenCalledTimes(1);
});

test("a start repeats one that a run made, whatever the size of their input", async () => {
  const { realm } = await stage(flow((ctx, { id, input }) => ctx.start("other", input, { id })));
  for (const length of [10, 3000, 9000]) {
    const [id, input] = [`of ${length}`, "x".repeat(length)];
    await completed(await started(realm, { id, input }, { id }));
    expect((await realm.workflow("other", id).start(input)).outcome).toBe("accepted");
    expect((await realm.workflow("other", id).start(`${input}y`)).outcome).toBe("rejected");
  }
});

test("a failure, a doubt and a result that cannot be stored are told apart, and none is repeated", async () => {
  const acts = [
    () => Promise.reject(new EffectFailed("declined")),
    () => Promise.reject(new Error("socket hang up")),
    () => `${mebibyte("x")}x`,
    () => new Date(0),
  ].map((act) => vi.fn(act));
  const { realm } = await stage(
    flow(async (ctx, rethrows) => {
      if (rethrows) await ctx.run("pay", () => Promise.reject(new Error("timed out")));
      return Promise.all(acts.map((act) => caught(ctx.run("act", act))));
    }),
  );
  expect(await completed(await started(realm))).toEqual([
    { name: "StepFailed", step: "act#1", message: "declined", ran: false },
    { name: "StepUnknown", step: "act#2", message: "socket hang up" },
    {
      name: "StepFailed",
      step: "act#3",
      message: expect.stringContaining("the limit is 1048576"),
      ran: true,
    },
    { name: "StepFailed", step: "act#4", message: expect.stringContaining("Date"), ran: true },
  ]);
  for (const act of acts) expect(act).toHaveBeenCalledTimes(1);
  expect(await (await started(realm, true, { id: "b" })).result()).toEqual({
    outcome: "failed",
    error: { name: "StepUnknown", step: "pay#1", message: "timed out" },
  });
});

test("an idempotent step is repeated under one key, after the delay that the service names, and keeps its errors", async () => {
  const keys = new Set();
  const pay = ({ attempt, idempotencyKey }) => {
    keys.add(idempotencyKey);
    if (attempt === 1) throw new RetryAfter(300, "slow down");
    throw new Error(`try ${attempt}`);
  };
  const options = { idempotent: true, retry: { initialMs: 1, maxMs: 1, tries: 20 } };
  const { realm } = await stage(flow((ctx) => caught(ctx.run("pay", pay, options))));
  const run = await started(realm);
  expect(await completed(run)).toMatchObject({ name: "StepUnknown", message: "try 20" });
  expect(keys.size).toBe(1);
  const [{ attempts, errors }] = await run.history();
  expect(attempts).toBe(20);
  expect(errors.map(({ attempt }) => attempt)).toEqual([...range(16).slice(1), 19, 20]);
  expect(errors[0].message).toBe("slow down");
  expect(errors[1].at - errors[0].at).toBeGreaterThanOrEqual(299);
});

test("a signal that came early is kept, each is taken once, and a wait times out", async () => {
  const { realm } = await fresh();
  const run = await started(realm);
  for (const n of [1, 1, 2]) await run.signal("n", n, { deduplicationKey: `key ${n}` });
  await realm.process("flow", "a").send("no signal");
  const workflow = flow(async (ctx) => {
    const early = [await ctx.waitFor("n"), await ctx.waitFor("n", { timeoutMs: 0 })];
    const before = ctx.now();
    const none = await ctx.waitFor("n", { timeoutMs: 50 });
    await ctx.sleep(50);
    return [early, none === undefined, ctx.now() - before >= 100, await ctx.waitFor("last")];
  });
  await work(realm, [workflow]);
  await stepOf(run, "last");
  expect(await run.result({ timeoutMs: 20 })).toMatchObject({ outcome: "waiting" });
  await run.signal("last", { by: "ann" });
  expect(await completed(run)).toEqual([[1, 2], true, true, { by: "ann" }]);
});

test("a replay has the same winner of a race, time and random number, and repeats no step", async () => {
  const slow = gate();
  const [seen, act] = [[], vi.fn((name) => name)];
  const workflow = flow(async (ctx) => {
    const racers = [
      ctx.run("slow", () => slow.opened.then(() => act("slow"))),
      ctx.run("fast", () => act("fast")),
    ];
    const winner = await Promise.race([...racers, ctx.sleep(86_400_000)]);
    seen.push([winner, ctx.now(), ctx.random(), await Promise.all(racers)]);
    return ctx.waitFor("end");
  });
  const { realm, worker } = await stage(workflow);
  const run = await started(realm);
  await stepOf(run, "random");
  slow.open();
  await stepOf(run, "end");
  await worker.stop();
  await work(realm, [workflow]);
  await run.signal("end");
  await completed(run);
  expect(seen).toEqual([["fast", expect.any(Number), expect.any(Number), ["slow", "fast"]], seen[0]]);
  expect(act).toHaveBeenCalledTimes(2);
  expect(await realm.inspect("realm", {})).toMatchObject({ timers: 0, pending_outputs: 0 });
});

test("a step can be added under a run in flight, and one that differs from its record blocks it until that is mended", async () => {
  const acts = [];
  const version = (added) =>
    flow(async (ctx) => {
      await added(ctx);
      const first = await ctx.run("first", () => acts.push("first"));
      return [first, await ctx.waitFor("go"), await ctx.run("last", () => acts.push("last"))];
    });
  const { realm, worker } = await stage(version(() => {}));
  const run = await started(realm);
  await stepOf(run, "go");
  await worker.stop();
  const wrong = await work(realm, [version((ctx) => caught(ctx.sleep("first", 1)))]);
  await run.signal("go", "now");
  expect(await run.result()).toEqual({
    outcome: "blocked",
    reason: "step first#1 is recorded as run, and the code asks for sleep",
  });
  await wrong.stop();
  await work(realm, [version((ctx) => ctx.run("added", () => acts.push("added")))]);
  expect(await run.retry()).toMatchObject({ outcome: "accepted" });
  expect(await completed(run)).toEqual([1, "now", 3]);
  expect(acts).toEqual(["first", "added", "last"]);
});

test("a run whose board write has changed under it is blocked, and the reason says so", async () => {
  const version = (status) =>
    flow(async (ctx) => {
      void ctx.board("library").update([{ id: "a", status }]);
      await ctx.waitFor("go");
    });
  const { realm, worker } = await stage(version("held"));
  const run = await started(realm, { days: 3 });
  await stepOf(run, "go");
  await worker.stop();
  await work(realm, [version("on-hold")]);
  await run.signal("go");
  expect(await run.result()).toEqual({
    outcome: "blocked",
    reason: expect.stringContaining("writes to board library, and the code now writes other data"),
  });
  expect(await run.input()).toEqual({ days: 3 });
});

test("a step can be added before one that is being retried", async () => {
  const version = (added, pay) =>
    flow(async (ctx) => [await added(ctx), await ctx.run("pay", pay, { idempotent: true })]);
  const { realm, worker } = await stage(
    version(
      () => 0,
      () => Promise.reject(new RetryAfter(3_600_000)),
    ),
  );
  const run = await started(realm);
  await stepOf(run, "pay", ({ attempts }) => attempts === 1);
  await worker.stop();
  await work(realm, [
    version(
      (ctx) => ctx.run("added", () => "new"),
      ({ attempt }) => attempt,
    ),
  ]);
  await run.retry();
  expect(await completed(run)).toEqual(["new", 2]);
});

test("code that awaits what is not a step blocks its run, and a step cannot begin another", async () => {
  const { realm } = await stage(
    flow((ctx, nests) =>
      nests
        ? caught(ctx.run("outer", () => ctx.sleep(1)))
        : new Promise((resolve) => setTimeout(resolve, 5000)),
    ),
  );
  expect((await whenStatus(await started(realm, false), "blocked")).reason).toContain("not a step");
  expect((await completed(await started(realm, true, { id: "b" }))).message).toContain("from within another");
});

test("children return their results and failures, share the trace, and a detached one outlives its parent", async () => {
  const child = defineWorkflow({
    name: "child",
    async run(ctx, input) {
      if (input === "throw") throw new RangeError("too far");
      return input === "wait" ? ctx.waitFor("go") : ctx.run("trace", ({ traceparent }) => traceparent);
    },
  });
  const parent = flow(async (ctx) => ({
    traces: await Promise.all(range(100).map(() => ctx.child(child, "trace"))),
    failure: await caught(ctx.child(child, "throw", { id: "taken" })),
    collision: await caught(ctx.child(child, "trace", { id: "taken" })),
    detached: await ctx.start(child, "wait"),
  }));
  const { realm } = await stage(parent, child);
  const trace = "0af7651916cd43dd8448eb211c80319c";
  const value = await completed(await started(realm, 0, { traceparent: `00-${trace}-b7ad6b7169203331-01` }));
  expect(new Set(value.traces).size).toBe(100);
  for (const traceparent of value.traces)
    expect(traceparent).toMatch(new RegExp(`^00-${trace}-[0-9a-f]{16}-01$`));
  expect(value.failure).toMatchObject({ name: "StepFailed", message: "too far" });
  expect(value.collision).toMatchObject({ name: "StepFailed", message: "another run has the child's id" });
  const detached = realm.workflow(child, value.detached);
  await detached.signal("go", "on");
  expect(await completed(detached)).toBe("on");
  expect(await detached.info()).toMatchObject({ parent: { workflow: "flow", id: "a" } });
});

test("a run sends to a process and signals another run, even if it returns without waiting", async () => {
  const { realm } = await fresh();
  const inbox = defineKind({
    name: "inbox",
    initial: () => [],
    onMessage: (turn, n) => void turn.state.push(n),
  });
  const workflow = flow((ctx, waits) => {
    if (waits) return ctx.waitFor("done");
    for (const n of range(100)) ctx.send(inbox, "box", n);
    ctx.signal("flow", "waiter", "done", "sent");
  });
  await work(realm, [workflow], { kinds: [inbox] });
  const waiter = await started(realm, true, { id: "waiter" });
  await started(realm, false);
  expect(await completed(waiter)).toBe("sent");
  expect(await stateWhen(realm.process(inbox, "box"), ({ length }) => length === 100)).toEqual(range(100));
});

test("a board step gives back its receipt or its rejection", async () => {
  const board = uniqueName();
  const text = "x".repeat(20_000);
  const { realm, access } = await stage(
    flow(async (ctx) => {
      const trips = ctx.board(board).entity("trips");
      return [await trips.insert([{ id: ctx.id, text }]), await trips.update([{ id: "absent", text: "" }])];
    }),
  );
  const boards = connect({ url: access.url });
  const bridge = await startBridge(realm, { boards });
  const outcomes = await completed(await started(realm)).finally(() => bridge.stop());
  expect(outcomes).toMatchObject([
    { outcome: "accepted", value: { seq: 1 } },
    { outcome: "rejected", error: { _tag: expect.stringContaining("NotFound") } },
  ]);
  expect(JSON.stringify(await boards.board(board).entity("trips").get(["a"]))).toContain(text);
});

test("the history outlines a board write of any size, and has none of its values", async () => {
  const ids = Array.from({ length: 300 }, (_, n) => `${n}${'"語'.repeat(30)}`);
  const { realm } = await stage(
    flow((ctx) => {
      const board = ctx.board("b".repeat(64));
      return Promise.all([
        board.insert([..."abcdefg"].map((id) => ({ id, card: "4111" }))),
        board.delete(ids.slice(0, 12)),
        board.batch(ids.map((id) => ({ kind: "delete", entity: "trips", ids: [id] }))),
      ]);
    }),
  );
  const run = await started(realm);
  await stepOf(run, `${"b".repeat(64)}/items.batch`);
  const [inserted, deleted, batch] = (await run.history()).map(({ write }) => write);
  expect(inserted).toEqual({
    procedure: "mutate.insert",
    stepCount: 1,
    steps: [{ kind: "insert", entity: "items", count: 7, ids: [..."abcde"] }],
  });
  expect(deleted.steps).toEqual([{ kind: "delete", entity: "items", count: 12, ids: ids.slice(0, 1) }]);
  expect(batch).toMatchObject({ procedure: "mutate.batch", stepCount: 300 });
  expect(batch.steps.at(-1)).toEqual({ kind: "delete", entity: "trips", count: 1, ids: [] });
});

test("an input, a signal, a step's result and a run's result can each be 1 MiB, through a replay", async () => {
  const workflow = flow(async (ctx, input) => {
    const result = await ctx.run("large", () => mebibyte("r"));
    const signal = await ctx.waitFor("large signal");
    return input === mebibyte("i") && signal === mebibyte("s") && result;
  });
  const { realm, worker } = await stage(workflow);
  const run = await started(realm, mebibyte("i"));
  await stepOf(run, "large signal");
  await worker.stop();
  expect(await run.signal("large signal", `${mebibyte("s")}s`)).toMatchObject({ outcome: "rejected" });
  expect(await run.signal("large signal", mebibyte("s"))).toMatchObject({ outcome: "accepted" });
  await work(realm, [workflow]);
  expect((await completed(run)) === mebibyte("r")).toBe(true);
});

test("a principal starts, signals and awaits only the runs that it may send to, and reads no history", async () => {
  const made = await stage(flow((ctx) => ctx.waitFor("go")));
  const scope = { kind: { kind: "flow", prefix: "mine/" } };
  const narrow = connectRealm((await enrolled(made, { processes: { actions: 4, scope } })).access);
  const own = await started(narrow, 0, { id: "mine/1" });
  await own.signal("go", 1);
  expect(await completed(own)).toBe(1);
  await expect(own.history()).rejects.toThrow("AccessDenied");
  await started(made.realm, 0, { id: "theirs" });
  const other = narrow.workflow("flow", "theirs");
  for (const sent of [await other.start(0), await other.signal("go"), await other.cancel()])
    expect(sent).toMatchObject({ error: { code: "AccessDenied" } });
  expect(await other.result()).toEqual({ outcome: "forgotten" });
  await expect(other.info()).rejects.toThrow("AccessDenied");
});
