import { join } from "node:path";
import { expect, test } from "vitest";
import { connect } from "#client/node";
import { Program } from "#harness/program";
import { until } from "#harness/until";
import { range } from "../workers/realms.ts";
import { clusterWithWorkflows, started } from "./stage.ts";

const { fresh } = clusterWithWorkflows();

test("each saga ends done or compensated, and no step that is not idempotent runs twice, though workers are killed and frozen", async () => {
  const { realm, access } = await fresh();
  const programs: Program[] = [];
  const startWorker = async (...fate: string[]) => {
    const program = new Program(process.execPath, [
      join(import.meta.dirname, "worker-program.mjs"),
      JSON.stringify(access),
      ...fate,
    ]);
    programs.push(program);
    await until("the worker has started", () => program.stdout.includes("started"));
    return program;
  };
  const attemptsOf = ({ stdout }) => stdout.match(/^\{.*\}$/gm)?.map((line) => JSON.parse(line)) ?? [];
  const runs = [];
  const startSome = () =>
    Promise.all(
      range(16).map(async (n) => {
        const run = realm.workflow("saga", `run ${runs.length}`);
        runs.push(run);
        await started(realm, 0, { workflow: "saga", id: run.id });
        await run.signal("go", run.id);
        return n === 0 ? run : [];
      }),
    );
  const allEnded = () => Promise.all(runs.map((run) => run.result({ timeoutMs: 120_000 })));

  await startWorker();
  for (const step of ["repeatable", "once", "large", "child's"]) {
    for (const signal of ["SIGKILL", "SIGSTOP"] as const) {
      const victim = await startWorker(step, signal);
      do {
        const [cancelled] = (await startSome()).flat();
        await cancelled.cancel();
        await allEnded();
      } while (!attemptsOf(victim).some((attempt) => attempt.step === step));
      if (signal === "SIGKILL") continue;
      // It wakes with attempts and runs in memory that others have long since finished.
      victim.child.kill("SIGCONT");
      await startSome();
      await allEnded();
      await victim.kill();
    }
  }

  const results = await allEnded();
  const attempts = programs.flatMap(attemptsOf);
  const done = [];
  for (const [index, { id }] of runs.entries()) {
    const result = results[index];
    const made = (step) => attempts.filter((each) => each.run === id && each.step === step);
    expect(made("once").length, id).toBeLessThanOrEqual(1);
    expect(
      new Set(made("repeatable").map(({ idempotencyKey }) => idempotencyKey)).size,
      id,
    ).toBeLessThanOrEqual(1);
    expect(made("undo").length > 0, id).toBe(result.outcome !== "completed");
    if (result.outcome === "completed") {
      expect([result.value, made("once").length], id).toEqual([
        [true, 10_000, "from the child", true, "accepted"],
        1,
      ]);
      done.push(id);
    } else if (result.outcome !== "cancelled") {
      expect(result, id).toMatchObject({ outcome: "failed", error: { name: "StepUnknown", step: "once#1" } });
    }
  }
  expect(new Set(results.map(({ outcome }) => outcome))).toEqual(
    new Set(["completed", "failed", "cancelled"]),
  );
  const { rows } = await connect({ url: access.url }).board(access.realm).query("SELECT id FROM {{items}}");
  expect(rows.map(({ id }) => id).sort()).toEqual(done.sort());
  await until("nothing is pending", async () => (await realm.inspect("realm", {})).pending_outputs === 0);
  await programs[0].kill();
}, 280_000);
