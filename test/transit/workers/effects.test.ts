import { expect, test, vi } from "vitest";
import { connectRealm } from "#client/node";
import { until } from "#harness/until";
import { defineEffect, defineKind, EffectFailed } from "#worker/index";
import {
  clusterWithWorkers,
  commandIn,
  gate,
  keep,
  lost,
  range,
  startProgram,
  stateWhen,
  tapped,
  whenBlocked,
} from "./realms.ts";

/** A kind that asks for the effect on each message, and keeps the outcome as its state. */
function callerOf(definition) {
  const effect = defineEffect({ name: "act", ...definition });
  return defineKind({
    name: "caller",
    effects: [effect],
    onMessage: (turn, input) => turn.effect(effect, input, { tag: `for ${input}` }),
    onEffect: keep,
  });
}

async function outcomeOf(realm, input = 1) {
  const process = realm.process("caller", `p${input}`);
  await process.send(input);
  return stateWhen(process, Boolean);
}

const throwing = (error) => () => Promise.reject(error);

const { fresh, work } = clusterWithWorkers();

test("an attempt is recorded before it is made, and its result returns as an input", async () => {
  const { realm } = await fresh();
  const run = async (input, { idempotencyKey, source }) => {
    const [{ effect }] = (await realm.query("outputs", { classes: ["effect"] })).body.items;
    return [input, source.key, effect.attempts, idempotencyKey === `${realm.name}/${effect.id}`];
  };
  await work(realm, [callerOf({ run })]);
  expect(await outcomeOf(realm)).toEqual({
    name: "act",
    tag: "for 1",
    status: "ok",
    value: [1, "p1", 1, true],
  });
});

test.each([
  ["EffectFailed", throwing(new EffectFailed("declined")), { status: "failed", reason: "declined" }],
  ["any other error", throwing(new Error("socket hang up")), { status: "unknown", reason: "socket hang up" }],
  ["no end", () => new Promise(() => {}), { status: "unknown", reason: "it did not finish within 50 ms" }],
  ["a result of 7 KB", () => "x".repeat(7000), { status: "ok", value: "x".repeat(7000) }],
  [
    "a result past 1 MiB",
    () => "x".repeat(2 ** 20),
    { status: "failed", ran: true, reason: "its result is 1048578 bytes as JSON, and the limit is 1048576" },
  ],
  [
    "a result that is not JSON",
    () => 1n,
    { status: "unknown", reason: expect.stringContaining("is a bigint") },
  ],
])("an effect that is not idempotent runs once, and after %s is reported truly", async (_, act, outcome) => {
  const { realm } = await fresh();
  const run = vi.fn(act);
  await work(realm, [callerOf({ timeoutMs: 50, run })]);
  expect(await outcomeOf(realm)).toEqual({ name: "act", tag: "for 1", ...outcome });
  expect(run).toHaveBeenCalledTimes(1);
});

test("an idempotent effect is repeated under one key until it ends, or its tries run out", async () => {
  const { realm } = await fresh();
  const keys = { 2: [], 9: [] };
  const run = (succeedsAt, { idempotencyKey, attempt }) => {
    keys[succeedsAt].push(idempotencyKey);
    if (attempt < succeedsAt) throw new Error("timeout");
    return attempt;
  };
  await work(realm, [callerOf({ idempotent: true, tries: 3, run })]);
  expect(await Promise.all([2, 9].map((input) => outcomeOf(realm, input)))).toMatchObject([
    { status: "ok", value: 2 },
    { status: "unknown", reason: "timeout" },
  ]);
  expect(keys).toEqual({ 2: Array(2).fill(keys[2][0]), 9: Array(3).fill(keys[9][0]) });
  expect(keys[2][0]).not.toBe(keys[9][0]);
});

test("an attempt whose record is in doubt is never made", async () => {
  const { realm, access } = await fresh();
  let [runs, isDeaf] = [0, false];
  const runtime = tapped(async (request, forward) => {
    const delivery = await forward();
    const command = commandIn(request);
    if (command?.batch?.items.some((item) => item.attempt)) isDeaf = true;
    return isDeaf && command ? lost : delivery;
  });
  const parent = connectRealm({ ...access, runtime, retry: { retryForMs: 0 } });
  const { problems } = await work(parent, [callerOf({ run: () => ++runs })]);
  const outcome = outcomeOf(realm);
  await until("the worker gives up", () => problems.some((problem) => problem.startsWith("effects of")));
  isDeaf = false;
  expect(await outcome).toMatchObject({ status: "unknown" });
  expect(runs).toBe(0);
});

test("a failure that no handler takes blocks the process", async () => {
  const { realm } = await fresh();
  const kind = callerOf({ run: throwing(new EffectFailed("declined")) });
  await work(realm, [defineKind({ ...kind, tries: 1, onEffect: undefined })]);
  await realm.process(kind, "a").send(1);
  expect((await whenBlocked(realm.process(kind, "a"))).failure).toContain("no onEffect");
});

test("attempts found after a kill are unknown, and only the idempotent one is repeated, with its key", async () => {
  const { realm, access } = await fresh();
  const terms = { kind: "caller", heartbeatMs: 100 };
  const runsOf = ({ stdout }) => stdout.match(/^\{.*\}$/gm)?.map((line) => JSON.parse(line)) ?? [];
  const first = await startProgram("worker", access, { ...terms, hangs: true });
  await realm.process("caller", "a").send(1);
  await until("both effects are running", () => runsOf(first).length === 2);
  await first.kill();

  const second = await startProgram("worker", access, terms);
  expect(await stateWhen(realm.process("caller", "a"), ({ once, repeatable }) => once && repeatable)).toEqual(
    {
      once: {
        name: "once",
        tag: "my once",
        status: "unknown",
        reason: "its worker was lost during the attempt",
      },
      repeatable: { name: "repeatable", tag: "my repeatable", status: "ok", value: "done" },
    },
  );
  await second.kill();
  expect(runsOf(second)).toEqual([
    { ...runsOf(first).find(({ input }) => input === "repeatable"), attempt: 2 },
  ]);
});

test("attempts that are running are left to their worker while another joins and it stops", async () => {
  const { realm, access } = await fresh();
  const { open, opened } = gate();
  const run = vi.fn(() => opened);
  const kind = callerOf({ run });
  const first = await work(realm, [kind]);
  const outcomes = Promise.all(range(12).map((n) => outcomeOf(realm, n)));
  await until("all are running", () => run.mock.calls.length === 12);

  const looks = new Map();
  const runtime = tapped(async (_, forward) => {
    const delivery = await forward();
    for (const [id] of delivery.text?.matchAll(/\{"id":\d+,"source"/g) ?? [])
      looks.set(id, (looks.get(id) ?? 0) + 1);
    return delivery;
  });
  await work(connectRealm({ ...access, runtime }), [kind]);
  const stopped = first.stop();
  await until(
    "the other has twice looked at each",
    () => [...looks.values()].filter((n) => n > 1).length === 12,
  );
  open();
  await stopped;
  expect((await outcomes).map(({ status }) => status)).toEqual(Array(12).fill("ok"));
  expect(run).toHaveBeenCalledTimes(12);
});
