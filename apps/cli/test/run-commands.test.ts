import { beforeAll, expect, test } from "vitest";
import { type Cluster, startCluster } from "#harness/cluster";
import { EffectFailed, RetryAfter } from "#worker/index";
import { workersOfEachTest } from "../../../test/transit/workers/realms.ts";
import { completed, flow, stepOf, untilAborted, whenStatus } from "../../../test/transit/workflows/stage.ts";
import { realmShell } from "./realm-shell.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 1 });
});
const work = workersOfEachTest();

async function shellWith(run) {
  const shell = await realmShell(cluster);
  await shell.ok("realm clock --error-ms-max 1000");
  await work(shell.root, [], { workflows: [flow(run)] });
  return { ...shell, runOf: (id) => shell.root.workflow("flow", id) };
}

test("a run is started, signalled and shown with its times, attempts, errors and trace", async () => {
  const { ok, run, runOf } = await shellWith(async (ctx, input) => {
    const flaky = ({ attempt }) =>
      attempt < 2 ? Promise.reject(new RetryAfter(1, "busy\x1b[2J")) : "x".repeat(99);
    await ctx.run("call", flaky, { idempotent: true });
    return [input.length, await ctx.waitFor("go")];
  });
  const trace = "ab".repeat(16);
  const start = `run start flow/a/1 --input "${"i".repeat(9000)}" --label tenant=acme --traceparent 00-${trace}-${"cd".repeat(8)}-01`;
  expect(await ok(start)).toBe("Accepted the start of flow/a/1\n");
  await stepOf(runOf("a/1"), "go");
  expect(await ok("run show flow/a/1")).toMatch(/^status +running$.*^go#1 +wait +pending /ms);
  for (const _ of [1, 2]) await ok("run signal flow/a/1 go --value 7 --deduplication-key k");
  expect(await run(`${start} --wait 1m`)).toMatchObject({ code: 0, out: "[9000,7]\n" });

  const shown = await ok("run show flow/a/1");
  for (const line of [
    /^labels +tenant=acme$/m,
    new RegExp(`^trace +${trace}$`, "m"),
    /^result +\[9000,7]$/m,
    /^call#1 +run +completed +20\S+Z +[\d.]+m?s +2 +[\da-f]{16} +"x{58}…$/m,
    /^call#1 +1 +20\S+Z +busy\\u001b\[2J$/m,
  ])
    expect(shown).toMatch(line);
  expect(JSON.parse(await ok("run show flow/a/1 --json"))).toMatchObject({
    status: "completed",
    result: { value: [9000, 7] },
    steps: [{ attempts: 2, result: "x".repeat(99) }, { name: "go" }],
  });
});

test("no count of attempts is shown for a step that makes none, or whose first is under way", async () => {
  const { ok, runOf } = await shellWith(async (ctx, isChild) => {
    if (isChild) throw new Error("no");
    await ctx.run("once", () => {});
    await ctx.child("flow", true, { id: "kid" }).catch(() => {});
    await Promise.all([ctx.board("b").delete(["a"]), ctx.run("slow", untilAborted)]);
  });
  await ok("run start flow/a");
  await stepOf(runOf("a"), "slow");
  const shown = await ok("run show flow/a");
  for (const line of [
    /^once#1 +run +completed +\S+Z +\S+s +1$/m,
    /^flow#1 +child flow\/kid +failed +\S+Z +\S+s$/m,
    /^b\/items.delete#1 +board b +pending +\S+Z$/m,
    /^slow#1 +run +pending +\S+Z$/m,
    /^flow#1 +\S+Z +no$/m,
  ])
    expect(shown).toMatch(line);
  await ok("run cancel flow/a");
});

test("only a start that did nothing has status 1", async () => {
  const { run } = await shellWith((ctx, fails) =>
    fails ? ctx.run("pay", () => Promise.reject(new EffectFailed("declined"))) : ctx.waitFor("never"),
  );
  for (const [line, code, said] of [
    ["run start flow/a --input true --wait 1m", 5, "StepFailed: declined"],
    ["run start flow/b --wait 1s", 4, "No result yet"],
    ["run start flow/a --input 2", 1, "rejected: DeduplicationKeyReused"],
    ["run start flow/c --sent-at 9999999999999", 3, "uncertain: InvalidSentAt"],
    ["run start flow", 1, "WORKFLOW/ID"],
    ["run start flow/c --label tenant", 1, "NAME=VALUE"],
    ["run start flow/c --input {", 1, "--input must be JSON"],
    ["run signal flow/c go --deduplication-key k", 3, "uncertain: ProcessNotFound"],
    ["run signal flow/a go", 1, "rejected: ProcessRetired"],
    ["run show flow/c", 1, "no run"],
    ["run cancel", 1, "name one run"],
    ["run cancel --yes", 1, "name one run"],
    ["run retry flow/b --status running", 1, "name one run"],
  ])
    expect(await run(line), line).toMatchObject({ code, err: expect.stringContaining(said) });
});

test("runs are listed by status, label and age, and a bulk command acts only with --yes", async () => {
  let isMended = false;
  const { ok, run, lines, runOf } = await shellWith((ctx) =>
    ctx.run("call", () => isMended || Promise.reject(new RetryAfter(3_600_000)), { idempotent: true }),
  );
  for (const id of ["a1", "a2", "b1", "b2", "c1"]) {
    await ok(`run start flow/${id} --label tenant=${id[0]}`);
    await stepOf(runOf(id), "call", ({ errors }) => errors.length > 0);
  }
  const idsOf = async (flags) => (await lines(`run list ${flags}`)).map(({ id }) => id);
  expect(await idsOf("--label tenant=a --newer-than 1h")).toEqual(["a2", "a1"]);
  expect([await idsOf("--older-than 1h"), await idsOf("--workflow other")]).toEqual([[], []]);

  expect(await run("run cancel --label tenant=a")).toMatchObject({
    code: 1,
    out: expect.stringMatching(/flow\/a2 +running.*\nflow\/a1 +running.*\n$/),
    err: "nothing has changed; add --yes to cancel 2 runs",
  });
  expect((await runOf("a1").info()).cancelRequested).toBe(false);
  expect(await ok("run cancel --label tenant=a --yes")).toBe("Accepted the cancel of 2 runs\n");
  await ok("run cancel flow/c1");
  for (const id of ["a1", "a2", "c1"]) await whenStatus(runOf(id), "cancelled");
  expect(await idsOf("--status cancelled")).toEqual(["c1", "a2", "a1"]);
  expect(await ok("run cancel --label tenant=a")).toContain("no run to cancel");

  isMended = true;
  await ok("run retry flow/b1");
  await completed(runOf("b1"));
  expect(await ok("run retry --workflow flow --yes")).toBe("Accepted the retry of 1 run\n");
  await completed(runOf("b2"));
});

test("a bulk cancel tells of a shielded run, and reaches the run that this hands over to", async () => {
  const { ok, runOf } = await shellWith(async (ctx) => {
    if (ctx.id === "saga") return ctx.start("flow", null, { id: "refund", cancellable: false });
    if (ctx.id === "refund") await ctx.start("flow", null, { id: "next" });
    await ctx.waitFor("never");
  });
  await ok("run start flow/saga");
  await stepOf(runOf("next"), "never");
  expect(await ok("run cancel --workflow flow --yes")).toMatch(/of 1 run\n.* over 1 shielded run/);
  await whenStatus(runOf("next"), "cancelled");
  expect(await ok("run cancel --workflow flow")).toMatch(
    /flow\/refund +running, shielded.*over 1 shielded run/s,
  );
  await ok("run cancel flow/refund");
  await whenStatus(runOf("refund"), "cancelled");
});
