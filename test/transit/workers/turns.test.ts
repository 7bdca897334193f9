import { setTimeout as pause } from "node:timers/promises";
import { expect, test } from "vitest";
import { action, connectRealm, generateKey } from "#client/node";
import { onProcesses } from "#harness/transit-realm";
import { until } from "#harness/until";
import { defineEffect, defineKind, startWorker } from "#worker/index";
import {
  clusterWithWorkers,
  commandIn,
  counter,
  enrolled,
  gate,
  inboxOf,
  keep,
  lost,
  range,
  tapped,
} from "./realms.ts";

const { fresh, work } = clusterWithWorkers();

test("a call gets its turn's reply, and the state can be read", async () => {
  const { realm } = await fresh();
  const { problems } = await work(realm, [counter]);
  const process = realm.process(counter, "käse/1");
  expect(await process.state()).toBeUndefined();
  expect(await process.call(2)).toEqual({ outcome: "replied", reply: 2 });
  expect(await process.call(3)).toEqual({ outcome: "replied", reply: 5 });
  expect(await process.state()).toEqual({ count: 5 });
  expect(problems).toEqual([]);
});

test("a call that runs out of time is waiting, and its reply can be fetched later", async () => {
  const { realm } = await fresh();
  const process = realm.process(counter, "a");
  const { outcome, sent } = await process.call(1, { timeoutMs: 20 });
  expect(outcome).toBe("waiting");
  await work(realm, [counter]);
  expect(await process.result(sent)).toEqual({ outcome: "replied", reply: 1 });
});

test("queued turns of one process share commands, and each caller gets its own reply", async () => {
  const { realm, access } = await fresh();
  const process = realm.process(counter, "a");
  const sent = await Promise.all(range(600).map(() => process.send(1)));
  const batches = new Map();
  const runtime = tapped((request, forward) => {
    const items = commandIn(request)?.batch?.items.filter((item) => item.turn) ?? [];
    if (items.length > 0) batches.set(request.body, items.length);
    return forward();
  });
  await work(connectRealm({ ...access, runtime }), [counter]);
  const results = await Promise.all(sent.map(({ value }) => process.result(value)));
  expect(results.map(({ reply }) => reply)).toEqual(range(600).map((n) => n + 1));
  expect(batches.size).toBeLessThan(60);
});

test("turns whose requests and replies are lost are applied once", async () => {
  const { realm, access } = await fresh();
  let commands = 0;
  const runtime = tapped(async (request, forward) => {
    const fault = commandIn(request)?.batch?.items.some((item) => item.turn) ? ++commands % 3 : 0;
    if (fault === 1) return lost;
    const delivery = await forward();
    return fault === 2 ? lost : delivery;
  });
  await work(connectRealm({ ...access, runtime }), [counter]);
  for (const n of range(4)) expect((await realm.process(counter, "a").call(1)).reply).toBe(n + 1);
  await until("each turn has been sent three times", () => commands === 12);
  expect(await realm.process(counter, "a").state()).toEqual({ count: 4 });
});

test("on a slow network, calls are answered while more keep coming", async () => {
  const { realm, access } = await fresh();
  const runtime = tapped(async (request, forward) => {
    const delivery = await forward();
    if (request.headers["x-transit-wait"]) await pause(150);
    return delivery;
  });
  const distant = await connectRealm({ ...access, runtime }).session();
  const onMessage = (turn, n) => pause(30 + (n % 10) * 20, turn.key);
  await work(distant, [defineKind({ name: "echo", onMessage })]);
  const calls = [];
  let answered = 0;
  const caller = setInterval(() => {
    const call = distant.process("echo", `k${calls.length}`).call(calls.length);
    calls.push(call.finally(() => answered++));
  }, 10);
  await until("some are answered", () => answered >= 20, 20_000).finally(() => clearInterval(caller));
  expect((await Promise.all(calls)).map(({ reply }) => reply)).toEqual(calls.map((_, n) => `k${n}`));
  expect(await realm.inspect("realm", {})).toMatchObject({ inputs: 0 });
});

test("processes do not share an initial state, even if `initial` does", async () => {
  const { realm } = await fresh();
  const shared = { count: 0 };
  await work(realm, [defineKind({ ...counter, initial: () => shared })]);
  for (const key of ["a", "b"]) expect((await realm.process(counter, key).call(1)).reply).toBe(1);
});

test("a failed run leaves no trace, and the next starts from the committed state", async () => {
  const { realm } = await fresh();
  let runs = 0;
  const flaky = defineKind({
    ...counter,
    onMessage(turn) {
      turn.send("sink", "k", ++runs);
      turn.state.count++;
      if (runs < 3) throw new Error("not yet");
      return turn.state.count;
    },
  });
  await work(realm, [flaky], { deliverTo: ["sink"] });
  expect((await realm.process(flaky, "a").call(0)).reply).toBe(1);
  await until("it is delivered", async () => (await realm.process(flaky, "a").info()).pending_outputs === 0);
  expect(await inboxOf(realm, "sink", "k")).toEqual([3]);
});

test("a poison input blocks its own process after the set tries, and is kept until skipped", async () => {
  const { realm } = await fresh();
  let tries = 0;
  const picky = defineKind({
    ...counter,
    tries: 3,
    onMessage(turn, by) {
      if (by === "poison") throw new Error(`cannot add, try ${++tries}`);
      return counter.onMessage(turn, by);
    },
  });
  const process = realm.process(picky, "a");
  const sent = await Promise.all([1, "poison", 10].map((message) => process.send(message)));
  const { problems } = await work(realm, [picky]);
  expect(await Promise.all(sent.map(({ value }) => process.result(value)))).toMatchObject([
    { outcome: "replied", reply: 1 },
    { outcome: "blocked", reason: "cannot add, try 3" },
    { outcome: "blocked" },
  ]);
  expect((await realm.process(picky, "b").call(7)).reply).toBe(7);
  await until("it is reported", () =>
    problems.includes('counter "a" is blocked on input 2: cannot add, try 3'),
  );
  expect(await inboxOf(realm, "counter", "a")).toEqual(["poison", 10]);

  await realm.operate({ skip: { pid: (await process.info()).pid } });
  expect(await process.result(sent[1].value)).toEqual({ outcome: "discarded" });
  expect(await process.result(sent[2].value)).toEqual({ outcome: "replied", reply: 11 });
  expect(tries).toBe(3);
});

const fail = (thrown) => () => {
  throw thrown;
};
test.each([
  [
    "a state past its limit",
    (turn) => keep(turn, "x".repeat(2 ** 20)),
    "the state is 1048578 bytes as JSON, and the limit is 1048576",
  ],
  ["a state that JSON would change", (turn) => keep(turn, { at: new Date() }), "at is a Date"],
  ["a reply that JSON cannot hold", () => 1n, "the reply cannot be stored"],
  ["too many outputs", (turn) => range(65).map(() => turn.send("k", "k", 1)).length, "turn.outputs"],
  [
    "a turn past one command",
    (turn) => range(3).map((n) => turn.resource("r").set(`k${n}`, "x".repeat(4000))).length,
    "take 11.8 KiB of JSON, and the limit is 7.8 KiB",
  ],
  ["a bad key", (turn) => turn.send("k", "a\nb", 1), "control characters"],
  [
    "a bad board write",
    (turn) => turn.board("b").insert([{ title: "no id" }]),
    "the board write is not valid: rows.0",
  ],
  ["an unlisted effect", (turn) => turn.effect(defineEffect({ name: "e", run() {} })), "e is not among"],
  ["a write to a missing resource", (turn) => turn.resource("none").set("k", 1), "ResourceNotFound"],
  ["a read of a missing resource", (turn) => turn.resource("none").get("k"), "ResourceNotFound"],
  ["a handler that hangs", () => new Promise(() => {}), "did not finish within 1000 ms"],
  ["a long error that is cut inside a character", fail(new Error(`x${"😀".repeat(400)}`)), "x😀"],
  ["a thrown value with no text", fail(Object.create(null)), "no text"],
  ["a missing handler", undefined, "has no onMessage"],
])("%s blocks the process with its cause", async (_, onMessage, reason) => {
  const { realm } = await fresh();
  await work(realm, [defineKind({ name: "bad", tries: 1, timeoutMs: 1000, onMessage })]);
  expect(await realm.process("bad", "a").call(1)).toMatchObject({
    outcome: "blocked",
    reason: expect.stringContaining(reason),
  });
});

test("a slow handler holds up neither other processes nor its own earlier replies", async () => {
  const { realm } = await fresh();
  const { open, opened } = gate();
  const kind = defineKind({
    name: "slow",
    onMessage: (_, waits) => (waits ? opened.then(() => "late") : "soon"),
  });
  const process = realm.process(kind, "a");
  const sent = await Promise.all([false, true].map((waits) => process.send(waits)));
  await work(realm, [kind]);
  expect((await process.result(sent[0].value)).reply).toBe("soon");
  expect((await realm.process(kind, "b").call(false)).reply).toBe("soon");
  open();
  expect((await process.result(sent[1].value)).reply).toBe("late");
});

test("no more than `processesMax` are in a turn at once, and busy keys starve no others", async () => {
  const { realm } = await fresh();
  const inTurn = { now: 0, most: 0 };
  const restless = defineKind({
    name: "restless",
    async onMessage(turn, again) {
      inTurn.most = Math.max(inTurn.most, ++inTurn.now);
      await new Promise(setImmediate);
      inTurn.now--;
      if (again) turn.send("restless", turn.key, true);
    },
  });
  await Promise.all(range(8).map((n) => realm.process(restless, `a${n}`).send(true)));
  await work(realm, [restless], { processesMax: 2 });
  expect((await realm.process(restless, "z").call(false)).outcome).toBe("replied");
  expect(inTurn.most).toBe(2);
});

test("a turn that is used after its handler has returned throws", async () => {
  const { realm } = await fresh();
  const kept = [];
  await work(realm, [defineKind({ name: "leaky", onMessage: (turn) => kept.push(turn) })]);
  await realm.process("leaky", "a").call(1);
  expect(() => kept[0].send("k", "k", 1)).toThrow("this turn is over");
});

test("a process that retires replies, discards what is queued, and frees its key", async () => {
  const { realm } = await fresh();
  const kind = defineKind({
    name: "brief",
    onMessage(turn) {
      turn.retire();
      return turn.pid;
    },
  });
  const process = realm.process(kind, "a");
  const sent = await Promise.all([process.send(1), process.send(2)]);
  await work(realm, [kind]);
  const [first, second] = await Promise.all(sent.map(({ value }) => process.result(value)));
  expect(second).toEqual({ outcome: "discarded" });
  expect((await process.call(3)).reply).toBeGreaterThan(first.reply);
});

test("stopping commits the turn in hand, and starts no other", async () => {
  const { realm } = await fresh();
  const [entered, allowed] = [gate(), gate()];
  const kind = defineKind({
    name: "slow",
    onMessage() {
      entered.open();
      return allowed.opened;
    },
  });
  await Promise.all([1, 2].map((n) => realm.process(kind, "a").send(n)));
  const worker = await work(realm, [kind]);
  await entered.opened;
  const stopped = worker.stop();
  allowed.open();
  await stopped;
  expect(await inboxOf(realm, "slow", "a")).toEqual([2]);
  expect((await realm.query("workers", { group: "slow" })).body.members).toEqual([]);
});

test("an owned process takes turns from a worker that signs as its owner", async () => {
  const { realm } = await fresh();
  await realm.command({ spawn: { kind: "counter", key: "a", state: "", owner: 0 } });
  await work(realm, [counter], { session: false });
  expect((await realm.process(counter, "a").call(1)).reply).toBe(1);
});

test("a worker that cannot work says why at its start", async () => {
  const root = await fresh();
  const stranger = connectRealm({ ...root.access, key: generateKey().secretKey });
  await expect(startWorker(stranger, { kinds: [counter] })).rejects.toMatchObject({ code: "AccessDenied" });
  const sender = connectRealm((await enrolled(root, onProcesses(action.send))).access);
  await expect(work(sender, [counter])).rejects.toMatchObject({ code: "AccessDenied" });
  await expect(startWorker(root.realm, { kinds: [counter, counter] })).rejects.toThrow("same name");
  await expect(startWorker(root.realm, { kinds: [{ name: "raw" }] })).rejects.toThrow("defineKind");
  await expect(startWorker(root.realm, { kinds: [counter], processesMax: 0 })).rejects.toThrow(
    "processesMax",
  );
  expect(() => defineKind({ name: "two words" })).toThrow('a kind\'s name cannot be "two words"');
  expect(() => defineKind({ name: "k", onMesage() {} })).toThrow("onMesage");
});
