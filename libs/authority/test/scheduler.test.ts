import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { hurriedTurnsMax, Scheduler, turnMs } from "../src/replica/runtime.ts";

/** A thread whose clock only tasks move. `steps` has the name of each step, and `|` for each turn of the loop. */
function thread() {
  let now = 0;
  const steps: string[] = [];
  const scheduler = new Scheduler({
    now: () => now,
    nextTurn: () => setImmediate().then(() => steps.push("|")),
    sleep: (ms) => setImmediate().then(() => steps.push(`(${ms})`)),
  });
  function* work(name: string, ms: number) {
    for (let left = ms; left > 0; left--) {
      now++;
      steps.push(name);
      if (left > 1) yield;
    }
    return name;
  }
  return {
    scheduler,
    steps,
    run: (log: string, ms: number, name = log) => scheduler.run(log, work(name, ms)),
  };
}

test("short work is done at once, and long work lets the event loop turn", async () => {
  const { run, steps } = thread();
  const short = run("a", 1);
  expect(steps).toEqual(["a"]);
  await Promise.all([short, run("b", 100)]);
  const stretches = steps.join("").split("|");
  expect(Math.max(...stretches.map(({ length }) => length))).toBe(turnMs);
});

test("a log that has used little time goes before any number of another's requests", async () => {
  const { run, steps } = thread();
  const flood = Array.from({ length: 1000 }, () => run("n", 1));
  await run("q", 1);
  expect(steps.slice(0, steps.indexOf("q")).join("")).toBe(`${"n".repeat(turnMs)}|`);
  await Promise.all(flood);
});

test("logs get equal time, whether theirs is one long task or many short ones", async () => {
  const { run, steps } = thread();
  const many = Array.from({ length: 400 }, () => run("m", 1));
  await run("l", 200);
  expect(Math.abs(steps.filter((step) => step === "m").length - 200)).toBeLessThanOrEqual(2 * turnMs);
  await Promise.all(many);
});

test("a task that another of its log began is not lost when both outlast the turn", async () => {
  const { scheduler, run, steps } = thread();
  const outer = (function* () {
    void run("a", 2 * turnMs, "inner");
    yield;
  })();
  await scheduler.run("a", outer);
  await run("a", 1);
  expect(steps.filter((step) => step === "inner")).toHaveLength(2 * turnMs);
});

test("one log's tasks end in order, and one that throws fails no other", async () => {
  const { scheduler, run } = thread();
  const ended: string[] = [];
  const broken = (function* () {
    yield;
    throw new Error("a bug");
  })();
  const tasks = [run("a", 30, "long"), scheduler.run("a", broken).catch(String), run("a", 1, "short")];
  await Promise.all(tasks.map((task) => task.then((name) => ended.push(name))));
  expect(ended.filter((name) => !name.includes("bug"))).toEqual(["long", "short"]);
  expect(ended).toContain("Error: a bug");
});

test("a busy log rests after a full turn, but only while it has a neighbour", async () => {
  const { run, steps } = thread();
  await run("n", 300);
  expect(steps).not.toContain(`(${turnMs})`);
  await run("q", 1);
  await run("n", 4 * turnMs);
  expect(steps).toContain(`(${turnMs})`);
});

test("while connections keep arriving, a quiet log runs in every turn, and a busy one in few", async () => {
  const { scheduler, run, steps } = thread();
  await run("n", 200);
  const flood = Array.from({ length: 100 }, () => run("n", 1));
  steps.length = 0;
  for (let turn = 0; turn < 2 * (hurriedTurnsMax + 1); turn++) {
    scheduler.hurry();
    await setImmediate();
    if (turn === 5) await run("q", 1);
  }
  const turns = steps.join("").split("|");
  expect(turns.findIndex((turn) => turn.includes("q"))).toBe(6);
  expect(turns.filter((turn) => turn.includes("n"))).toHaveLength(2);
  await Promise.all(flood);
});
