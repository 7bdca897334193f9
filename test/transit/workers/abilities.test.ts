import { expect, test, vi } from "vitest";
import { decodeValue } from "#client/node";
import { until } from "#harness/until";
import { defineEffect, defineKind, defineWorkflow, EffectFailed, RetryAfter } from "#worker/index";
import { clusterWithWorkers, counter, inboxOf, keep, range, stateWhen } from "./realms.ts";

const { fresh, work } = clusterWithWorkers();
const heartbeatMs = 100;

/** A kind that asks for the effect on each message, and keeps the outcome as its state. */
function callerOf(definition, terms = {}) {
  const effect = defineEffect({ name: "act", ...definition });
  const onMessage = (turn, input) => (input === "cancel" ? turn.cancelEffects() : turn.effect(effect, input));
  return defineKind({ name: "caller", effects: [effect], onMessage, onEffect: keep, ...terms });
}

const dueEffects = async (realm) => (await realm.query("effects", {})).body.items;
const pendingCount = async (realm) => (await realm.inspect("realm", {})).pending_outputs;

test("effects that back off hold no slot, and go on under another worker", async () => {
  const { realm } = await fresh();
  const run = vi.fn((input, { attempt }) => {
    if (input !== "healthy" && attempt === 1) throw new RetryAfter(3_600_000);
    return attempt;
  });
  const kind = callerOf({ idempotent: true, run });
  const first = await work(realm, [kind], { effectsMax: 2 });
  await Promise.all(range(20).map((n) => realm.process(kind, `p${n}`).send(n)));
  await until("all have failed once", () => run.mock.calls.length === 20);
  await realm.process(kind, "healthy").send("healthy");
  expect(await stateWhen(realm.process(kind, "healthy"), Boolean)).toMatchObject({ status: "ok" });
  await first.stop();
  await work(realm, [kind]);
  await realm.operate({ expedite: { pid: (await realm.process(kind, "p0").info()).pid } });
  expect(await stateWhen(realm.process(kind, "p0"), Boolean)).toMatchObject({ status: "ok", value: 2 });
  expect(run).toHaveBeenCalledTimes(22);
});

test.each([0, Number.NaN])(
  "a delay of %d, as from a header that is absent, leaves the wait to the policy",
  async (ms) => {
    const { realm } = await fresh();
    const run = (_, { attempt }) => Promise.reject(new RetryAfter(ms, `try ${attempt}`));
    const kind = callerOf({ idempotent: true, retry: { initialMs: 60_000, forMs: 10_000 }, run });
    await work(realm, [kind]);
    await realm.process(kind, "a").send(1);
    expect(await stateWhen(realm.process(kind, "a"), Boolean)).toMatchObject({ reason: "try 1" });
  },
);

test("retries end with the last error when the policy's time is up, even with maintenance off", async () => {
  const { realm } = await fresh();
  await realm.policy.change([{ set_maintenance: { enabled: false } }]);
  const run = (_, { attempt }) =>
    Promise.reject(new RetryAfter(attempt === 1 ? 10 : 3_600_000, `try ${attempt}`));
  const kind = callerOf({ idempotent: true, retry: { forMs: 600_000 }, run });
  await work(realm, [kind]);
  await realm.process(kind, "a").send(1);
  expect(await stateWhen(realm.process(kind, "a"), Boolean)).toEqual({
    name: "act",
    status: "unknown",
    reason: "try 2",
  });
});

test.each([
  ["its own turn", (process) => process.send("cancel")],
  ["an operator", (process) => process.cancelEffects()],
])("an attempt is aborted, and none follows, when %s cancels it", async (_, cancel) => {
  const { realm } = await fresh();
  const run = vi.fn(
    (_, { signal }) =>
      new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason))),
  );
  const kind = callerOf({ idempotent: true, timeoutMs: 600_000, run });
  await work(realm, [kind], { heartbeatMs });
  const process = realm.process(kind, "a");
  await process.send(1);
  await until("it is under way", () => run.mock.calls.length === 1);
  await cancel(process);
  expect(await stateWhen(process, Boolean)).toMatchObject({ status: "unknown", reason: "it was cancelled" });
  expect(run).toHaveBeenCalledTimes(1);
});

test("suspending a process holds its retries, and retiring it ends them as a dead letter", async () => {
  const { realm } = await fresh();
  const run = vi.fn(() => Promise.reject(new RetryAfter(3_600_000, "service down")));
  const kind = callerOf({ idempotent: true, run });
  await work(realm, [kind]);
  await realm.process(kind, "a").send(1);
  await until(
    "it backs off",
    async () => run.mock.calls.length === 1 && (await dueEffects(realm)).length === 0,
  );
  const { pid } = await realm.process(kind, "a").info();
  await realm.operate({ suspend: { pid } });
  await realm.operate({ expedite: { pid } });
  await realm.command({ maintain: {} });
  expect(await dueEffects(realm)).toEqual([]);
  await realm.operate({ retire: { pid } });
  await until("it has ended", async () => (await pendingCount(realm)) === 0);
  expect(run).toHaveBeenCalledTimes(1);
  const [letter] = (await realm.inspect("dead_letters", {})).items;
  expect([letter.origin.effect.status, decodeValue(letter.value)]).toEqual([
    "unknown",
    { reason: "service down" },
  ]);
});

test("an effect that fails after its process retired is reported, and kept as a dead letter", async () => {
  const { realm } = await fresh();
  const refund = defineEffect({ name: "refund", run: () => Promise.reject(new EffectFailed("card closed")) });
  const onMessage = (turn) => {
    turn.effect(refund, 1);
    turn.retire();
  };
  const { problems } = await work(realm, [defineKind({ name: "order", effects: [refund], onMessage })]);
  await realm.process("order", "a").send(1);
  await until("it is reported", () => problems.length > 0);
  expect(problems).toEqual(['effect refund of order "a" ended failed after its process retired']);
  expect((await realm.inspect("dead_letters", {})).items).toMatchObject([
    { source: { kind: "order", key: "a" }, origin: { effect: { name: "refund", status: "failed" } } },
  ]);
});

test("a send only to a process that exists makes none, from outside or from a turn", async () => {
  const { realm } = await fresh();
  const relay = defineKind({
    name: "relay",
    onMessage: (turn, key) => turn.send(counter, key, 1, { ifExists: true }),
    onUndelivered: keep,
  });
  await work(realm, [relay, counter]);
  const target = realm.process(counter, "a");
  const ifExists = true;
  expect(await target.send(1, { ifExists })).toMatchObject({
    outcome: "rejected",
    error: { code: "ProcessNotFound" },
  });
  await target.send(1);
  expect(await target.call(1, { ifExists })).toEqual({ outcome: "replied", reply: 2 });
  const { pid } = await target.info();
  await realm.operate({ retire: { pid } });
  expect(await target.send(1, { ifExists })).toMatchObject({
    outcome: "rejected",
    error: { code: "ProcessRetired" },
  });
  await realm.process(relay, "r").send("a");
  expect(await stateWhen(realm.process(relay, "r"), Boolean)).toMatchObject({ code: "ProcessRetired" });
  expect(await target.info()).toMatchObject({ pid, phase: "retired" });
});

test("messages, replies, states and the values of effects can be large, and keep their order", async () => {
  const { realm } = await fresh();
  const text = "é".repeat(100_000);
  await Promise.all([text, 1, `${text}!`, 2].map((message) => realm.process("sink", "a").send(message)));
  const { pid } = await realm.process("sink", "a").info();
  const { inputs } = (await realm.query("inputs", { pid })).body;
  expect(inputs.map(({ value }) => (value.length === 2 ? decodeValue(value) : "large"))).toEqual([
    "large",
    1,
    "large",
    2,
  ]);

  const effect = defineEffect({ name: "double", run: (input) => input + input });
  const onMessage = (turn, message) => {
    turn.effect(effect, message);
    // Each of these would fit a command, and together they would not.
    for (const n of range(3)) turn.send("sink", "b", String(n).repeat(5000));
    return message;
  };
  const kind = defineKind({ name: "large", effects: [effect], onMessage, onEffect: keep });
  await work(realm, [kind]);
  expect(await realm.process(kind, "a").call(text)).toEqual({ outcome: "replied", reply: text });
  expect((await stateWhen(realm.process(kind, "a"), Boolean)).value).toBe(text + text);
});

test("an effect that no worker has shows as stuck, and goes on by itself once one has", async () => {
  const { realm } = await fresh();
  const old = callerOf({ run: () => "done" });
  const process = realm.process(old, "a");
  await process.send(1);
  const { pid } = await process.info();
  await realm.operate({
    turn: { pid, revision: 0, input: 1, outputs: [{ effect: { name: "act", value: "" } }] },
  });

  const renamed = await work(realm, [callerOf({ name: "renamed", run() {} })]);
  await until("it is counted", async () => (await realm.inspect("realm", {})).blocked === 1);
  expect((await realm.inspect("stuck", {})).items).toEqual([
    { source: { pid, kind: "caller", key: "a" }, reason: "this worker has no effect named act" },
  ]);
  await renamed.stop();
  await work(realm, [old]);
  expect(await stateWhen(process, Boolean)).toMatchObject({ status: "ok", value: "done" });
  expect(await realm.inspect("realm", {})).toMatchObject({ blocked: 0 });
});

test("a later version migrates each state once, and an earlier one leaves it alone", async () => {
  const { realm } = await fresh();
  const second = defineKind({
    name: "counter",
    version: 2,
    initial: () => ({ total: 0 }),
    migrate: (state, from) => ({ total: state.count, from }),
    onMessage: (turn, by) => (turn.state.total += by),
  });
  const [moved, stayed] = [realm.process(counter, "moved"), realm.process(counter, "stayed")];
  const earlier = await work(realm, [counter], { heartbeatMs });
  await Promise.all([moved.call(1), stayed.call(1)]);
  const later = await work(realm, [second], { heartbeatMs });
  await until("the later one serves it", async () => (await moved.call(0)) && (await moved.state()).from);
  expect(await Promise.all([moved.call(1), moved.call(1)])).toMatchObject([{ reply: 2 }, { reply: 3 }]);
  expect(await moved.state()).toEqual({ total: 3, from: 1 });

  await later.stop();
  await moved.send(1);
  expect(await stayed.call(1)).toMatchObject({ reply: 2 });
  expect(await inboxOf(realm, "counter", "moved")).toEqual([1]);
  const { pid, revision, next_input: input } = await moved.info();
  expect(await realm.operate({ turn: { pid, revision, input } })).toMatchObject({
    error: { code: "StaleOwner" },
  });
  expect(earlier.problems).toEqual([]);
});

test("a migration that returns nothing blocks the process, and leaves its state", async () => {
  const { realm } = await fresh();
  const process = realm.process(counter, "a");
  const earlier = await work(realm, [counter]);
  await process.call(5);
  await earlier.stop();
  await work(realm, [defineKind({ name: "counter", version: 2, migrate() {}, onMessage() {} })]);
  expect(await process.call(1)).toMatchObject({
    outcome: "blocked",
    reason: expect.stringContaining("migrate"),
  });
  expect(await process.state()).toEqual({ count: 5 });
});

test("an effect keeps to its limit, and a turn starts a run", async () => {
  const { realm } = await fresh();
  let [running, most] = [0, 0];
  const run = async () => {
    most = Math.max(most, ++running);
    await realm.inspect("realm", {});
    running--;
  };
  const workflow = defineWorkflow({ name: "after", run: (_, input) => input });
  const onEffect = (turn, { status }) => turn.start(workflow, turn.key, status);
  const kind = callerOf({ limit: () => ({ key: "api", concurrency: 1 }), run }, { onEffect });
  await work(realm, [kind], { workflows: [workflow] });
  await Promise.all(range(8).map((n) => realm.process(kind, `p${n}`).send(n)));
  for (const n of range(8))
    await until(
      "its run has ended",
      async () => (await realm.workflow(workflow, `p${n}`).result()).value === "ok",
    );
  expect(most).toBe(1);
});
