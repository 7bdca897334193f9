import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect } from "vitest";
import { startRedis } from "#harness/redis";
import { scaledToCache } from "#harness/small-cache";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { checkHistory } from "../history/check.ts";
import { verdictOf } from "../history/format.ts";
import { Random } from "../random.ts";
import { freeze, processFaults } from "./process-faults.ts";
import { redisAilments, redisOutages, wipe } from "./redis-faults.ts";
import { Rig, rigTools } from "./rig.ts";
import { Round } from "./round.ts";
import { expectNoLie } from "./scenario.ts";
import { expectNoService } from "./service.ts";
import { sqlFaults } from "./sql-faults.ts";

const test = await testWith(...rigTools);

let rig: Rig;
beforeAll(async () => {
  rig = await Rig.start({
    journal: await startRedis(),
    workers: 2,
    gateways: 1,
    heartbeatMs: 150,
    rules: true,
    nodeFlags: ["--sql-silence-ms-max", "1500"],
  });
});

for (const [seed, fault] of [...processFaults, ...sqlFaults, ...redisOutages, ...redisAilments].entries()) {
  test(`${fault.name}: ${fault.causesDoubt ? "writes are left in doubt, and " : ""}no answer is a lie`, () =>
    expectNoLie(rig, fault, seed));
}

test("races on a board with rules run into each rule, and break none", async () => {
  await Round.run(rig, new Random(1), async ({ rules: { calls } }) => {
    for (const tag of ["UniqueViolation", "ReferenceViolation", "CheckFailed"])
      await until(`a write has got ${tag}`, () =>
        calls.writes.some((write) => verdictOf(write)?.error === tag),
      );
    const hasNumbers = ({ values = {} }) => Object.values(values).some((row) => "number" in row);
    await until("three nodes have answered one write with its numbers", () =>
      calls.writes.some(({ answers }) => answers.filter(hasNumbers).length >= 3),
    );
  });
});

test("a worker that was taken for dead and comes back doubles no turn and no effect", async () => {
  const members = async () => (await rig.root.query("workers", { group: "actor" })).body.members;
  await Round.run(rig, new Random(1), async (round) => {
    await until("both workers are members", async () => (await members()).length === 2);
    const thaw = await freeze(rig.workers[0]);
    await until("its peer has taken over", async () => (await members()).length === 1);
    await round.advance(scaledToCache(30));
    await thaw();
    await until("it is a member again", async () => (await members()).length === 2);
  });
});

test("a wiped Redis is never taken for empty boards and realms, and no node starts on it", async () => {
  await Round.run(rig, new Random(1), async () => {
    const restore = await wipe(rig.redis);
    const [node] = await Promise.all([
      rig.operate("node", "--id", "late", "--port", "0"),
      expectNoService(rig, rig.boards[0]),
    ]);
    expect(node).toMatchObject({ code: 1, stderr: expect.stringMatching(/lakefront init/) });
    await restore();
  });
});

test("a round in which a write is really doubled fails, and keeps its history and logs", async () => {
  const failure = await Round.run(rig, new Random(1), async ({ boards: [{ calls }], realm }) => {
    const isAccepted = (write) => verdictOf(write)?.outcome === "accepted";
    const [written, sent] = [calls.writes.find(isAccepted), realm.calls.writes.find(isAccepted)];
    await rig.client.board(rig.boards[0]).entity(calls.entity).delete(["absent"], { meta: written.id });
    await rig.root.process("relay", sent.action.process).send(sent.id);
  }).then(
    () => expect.fail("the round passed"),
    (error) => error,
  );
  const folder = failure.message.split(" are in ").at(-1);
  const kept = JSON.parse(readFileSync(join(folder, "histories.json"), "utf8"));
  expect(readdirSync(folder)).toEqual(expect.arrayContaining(["faults.txt", "n1.log", "router.log"]));
  rmSync(folder, { recursive: true });
  expect(failure.message).toContain("doubled");
  expect(kept.map((history) => checkHistory(history)[0]?.lie)).toEqual([
    "doubled",
    "doubled",
    undefined,
    undefined,
  ]);
});
