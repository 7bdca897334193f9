import { expect, test } from "vitest";
import { describeBlock } from "#protocol/transit/blocks";
import { referenceTo } from "#protocol/transit/large-values";
import { accepted, day, hour, LocalRealm, minute, named, onKind } from "./local-realm.ts";

const effect = { idempotent: true, attempt: true, timeout_ms: hour, shielded: false };
const finish = { status: "completed", value: "31", keep_ms: 3 * day };

function realmWithRuns() {
  const realm = new LocalRealm();
  const { root } = realm;
  const start = (key: string, fields = {}) =>
    root.try({ start: { kind: "flow", key, value: "", sent_at: realm.now, ...fields } });
  const advanceOf = (pid: number, fields = {}) => {
    const { revision, generation, queued } = root.process(pid);
    return { advance: { pid, revision, generation, at: realm.now, inputs: queued, ...fields } };
  };
  const advance = (pid: number, fields = {}) => root.try(advanceOf(pid, fields));
  const begin = (pid: number, ...effects) =>
    advance(pid, {
      begins: effects.map((terms, n) => ({
        step: `s${n}`,
        note: "",
        action: { effect: { ...effect, ...terms } },
      })),
    });
  const info = (key: string) => root.ask({ run: named(key, "flow") }).run;
  const due = () => root.list("effects");
  return { realm, root, start, advanceOf, advance, begin, info, due };
}

test("a finished run is kept for its stated time, and after that a late start is uncertain and runs nothing", () => {
  const { realm, root, start, advance, info } = realmWithRuns();
  const sentAt = realm.now;
  advance(start("a"), { finish });
  const result = () => root.ask({ replies: { sends: [{ run: { kind: "flow", key: "a" } }] } }).replies[0];
  realm.pass(3 * day - minute);
  expect(result()).toEqual({ ended: { status: "completed", value: "31" } });
  expect(accepted(start("a"))).toBe(true);
  expect(root.try({ spawn: { kind: "flow", key: "a" } })).toBe("ProcessExists");
  realm.pass(2 * minute);
  expect(result()).toEqual({ forgotten: {} });
  for (const late of [sentAt, sentAt + 2 * day])
    expect(start("a", { sent_at: late })).toBe("HistoryReclaimed");
  expect(info("a")).toBeNull();
  const deduplication = { key: "k", sent_at: realm.now - 23 * hour };
  expect(accepted(root.send(named("other"), "", { deduplication }))).toBe(true);
  expect(accepted(start("a"))).toBe(true);
});

test("after a restore, runs in flight wait for an operator, and a start that may be lost is uncertain", () => {
  const { realm, root, start, advanceOf, begin, info, due } = realmWithRuns();
  const pid = start("a");
  begin(pid, { idempotent: false }, { attempt: false });
  const restore = realm.backUp();
  const remembered = advanceOf(pid);
  const sentAt = realm.now;
  start("lost");
  realm.pass(minute);
  restore();
  root.greet();
  expect(info("a").status).toBe("suspended");
  expect(due()).toEqual([]);
  const [{ id: output }] = root.list("pending_effects");
  expect(root.try({ attempt: { output, attempt: 1 } })).toBe("WrongPhase");
  expect(start("lost", { sent_at: sentAt })).toBe("HistoryReclaimed");
  root.do({ resume: { pid } });
  expect(root.try({ advance: { ...remembered.advance, revision: root.process(pid).revision } })).toBe(
    "StaleOwner",
  );
  expect(root.inputs(pid)).toMatchObject([{ origin: { step: { step: "s0", status: "unknown" } } }]);
  expect(due()).toMatchObject([{ step: "s1" }]);
});

test("a run shows as stuck while no worker takes its input or its step, and not while it merely waits", () => {
  const { realm, root, start, advance, begin, info } = realmWithRuns();
  start("unseen");
  advance(start("asleep"), { alarm: realm.now + day });
  begin(start("unattempted"), { attempt: false });
  begin(start("under way"), {});
  const newer = start("newer");
  advance(newer, { version: 3, alarm: 0 });
  expect(root.list("runs", { status: "stuck" })).toEqual([]);
  realm.pass(2 * minute);
  const remedy = "is waiting; start a worker that has this workflow, or see the log of the one that should";
  const { kind } = info("unseen");
  expect(root.list("runs", { status: "stuck" }).map(({ key, reason }) => [key, reason])).toEqual([
    ["newer", `no worker is serving workflow ${kind} at version 3 or later, so its next input ${remedy}`],
    ["unattempted", `no worker is serving workflow ${kind}, so its step s0 ${remedy}`],
    ["unseen", `no worker is serving workflow ${kind}, so its next input ${remedy}`],
  ]);
  expect(advance(newer, { version: 2 })).toBe("StaleOwner");
  realm.pass(hour);
  expect([info("asleep").status, info("under way").status]).toEqual(["running", "stuck"]);
  const stuck = root.list("inspection.stuck", { limit: 1 }).map(({ source }) => source.key);
  expect(stuck).toEqual(["newer", "unseen", "unattempted", "under way"]);
});

test("a run whose writes no bridge delivers is stuck after a minute, and is listed once", () => {
  const { realm, root, start, advance, begin, info } = realmWithRuns();
  const writes = ["one", "two"].map((board) => ({
    step: board,
    note: "",
    action: { board: { board, mutation: "7b7d" } },
  }));
  advance(start("writing"), { begins: writes });
  const both = start("both");
  begin(both, {});
  advance(both, { begins: writes });
  expect(info("writing").status).toBe("running");
  realm.pass(2 * minute);
  const reason =
    "no bridge has delivered its write to board one; start one with `lakefront bridge run`, or see the log of the one that is running";
  expect(info("writing")).toMatchObject({ status: "stuck", reason });
  expect(
    root.list("inspection.stuck", { limit: 1 }).map(({ source, reason }) => [source.key, reason]),
  ).toEqual([
    ["both", reason],
    ["writing", reason],
  ]);
});

test("no span of a rate's window holds more attempts than its count, even after workers were away", () => {
  const { realm, root, start, begin, due } = realmWithRuns();
  const limit = { key: "api", rate: { count: 5, per_ms: 1000 } };
  begin(start("a"), ...Array(40).fill({ attempt: false, limit }));
  realm.pass(hour);
  const times = [];
  for (let tick = 0; times.length < 40; tick++) {
    for (const { id: output } of due().slice(0, 1 + (tick % 3))) {
      root.do({ attempt: { output, attempt: 1 } });
      root.do({ conclude: { effect: { output }, attempt: 1, status: "ok", value: "" } });
      times.push(realm.now);
    }
    realm.pass(10);
  }
  expect(Math.min(...times.slice(5).map((time, n) => time - times[n]))).toBeGreaterThanOrEqual(1000);
  expect(times[39] - times[0]).toBeLessThan(7 * 1100);
});

test("an effect gives up its place in a limit while it backs off, and cannot be attempted out of turn", () => {
  const { realm, root, start, begin, due } = realmWithRuns();
  begin(start("a"), ...Array(2).fill({ attempt: false, limit: { key: "api", concurrency: 1 } }));
  expect(begin(start("b"), { limit: { key: "api", concurrency: 1 } })).toBe("StaleAttempt");
  const [first, second] = root.list("pending_effects").map(({ id }) => id);
  expect(root.try({ attempt: { output: second, attempt: 1 } })).toBe("StaleAttempt");
  root.do({ attempt: { output: first, attempt: 1 } });
  const defer = { effect: { output: first }, attempt: 1, after_ms: hour, error: "down" };
  root.do({ defer });
  expect(root.try({ defer })).toBe("StaleAttempt");
  expect(root.try({ attempt: { output: first, attempt: 2 } })).toBe("StaleAttempt");
  realm.pass(hour);
  expect(due()).toMatchObject([{ id: second }]);
  root.do({ conclude: { effect: { output: second }, attempt: 0, status: "failed", value: "" } });
  expect(due()).toMatchObject([{ id: first, attempts: 1, error: "down", age_ms: hour, running_by: null }]);
});

test("once a cancellation is accepted no attempt is recorded, until the run has taken it", () => {
  const { root, start, advance, begin } = realmWithRuns();
  const pid = start("a");
  begin(pid, { attempt: false });
  root.do({ cancel: { run: { pid } } });
  const [{ id: output }] = root.list("effects");
  expect(root.try({ attempt: { output, attempt: 1 } })).toBe("EffectCancelled");
  const begins = [{ step: "undo", note: "", action: { effect } }];
  expect(advance(pid, { inputs: 0, begins })).toBe("EffectCancelled");
  expect(accepted(advance(pid, { begins }))).toBe(true);
  expect(root.list("effects").map(({ cancelled }) => cancelled)).toEqual([true, false]);
});

test("a run's turn needs the rights of all that it does", () => {
  const { realm, start, advanceOf } = realmWithRuns();
  const pid = start("a");
  const executor = realm.enroll("executor", onKind(8, "flow"));
  const beginning = (action) => executor.try(advanceOf(pid, { begins: [{ step: "s", note: "", action }] }));
  expect(beginning({ effect })).toBe("AccessDenied");
  expect(beginning({ child: { kind: "flow", key: "b", value: "", detached: true } })).toBe("AccessDenied");
  expect(accepted(beginning({ effect: { ...effect, attempt: false } }))).toBe(true);
});

test("a staged block is kept while a value refers to it, and a reference to one that has gone is rejected", () => {
  const { realm, root } = realmWithRuns();
  const [used, unused] = ["used", "unused"].map((words) => {
    const body = Buffer.from(words);
    root.do({ stage_blocks: { blocks: [describeBlock(body)] } }, { body });
    return describeBlock(body).digest;
  });
  const pid = root.spawn();
  root.turn(pid, { state: referenceTo([used]) });
  realm.pass(day);
  expect([...realm.blobs.keys()]).toEqual([used]);
  expect(root.turn(pid, { state: referenceTo([used, unused]) })).toBe("ValueNotFound");
  root.turn(pid, { state: "" });
  expect(root.ask({ value_blocks: { digests: [used] } }).items).toHaveLength(1);
  realm.pass(2 * minute);
  expect(root.ask({ value_blocks: { digests: [used] } })).toBe("ValueNotFound");
  expect(realm.blobs.size).toBe(0);
});

test("a batch moves only so much into histories, and its other turns can be sent again", () => {
  const { root, start, advanceOf } = realmWithRuns();
  const pids = ["a", "b", "c", "d"].map((key) => start(key));
  for (const pid of pids) for (let n = 0; n < 63; n++) root.send(pid, "x".repeat(6144));
  const items = pids.map((pid) => advanceOf(pid));
  expect(root.submit({ batch: { items } }).rejected).toEqual([{ item: 3, err: "Overloaded" }]);
  root.do(items[3]);
});
