import { expect } from "vitest";
import { startRedis } from "#harness/redis";
import { scaledToCache } from "#harness/small-cache";
import { testWith } from "#harness/tools";
import { until } from "#harness/until";
import { mostAtOnce } from "../history/check-sagas.ts";
import type { SagaHistory } from "../history/format.ts";
import { Random } from "../random.ts";
import { freeze, kill, processFaults } from "./process-faults.ts";
import { Rig, rigTools } from "./rig.ts";
import { Round } from "./round.ts";

const test = await testWith(...rigTools);

const sagas = scaledToCache(1000);
/** The other traffic is slight. */
const pace = { bulkCallers: [], bulkSenders: 0, sagaCallers: 32, restMsMax: 2000, stallMs: 60 };
const faults = processFaults.filter(({ name }) => /worker|gateway|node/.test(name));

test(`${sagas} sagas each end booked or compensated, while workers, gateways and nodes are killed and frozen`, async () => {
  const rig = await Rig.start({
    journal: await startRedis(),
    workers: 2,
    gateways: 2,
    sagaConcurrency: Math.ceil(scaledToCache(16)),
    heartbeatMs: 400,
  });
  const members = async () => (await rig.root.query("workers", { group: "saga" })).body.members.length;

  /** Stops a worker in a step that is not idempotent, for so long that its peer takes the step for lost. */
  async function loseWorker(round: Round, strike: typeof kill) {
    await until("both workers are members", async () => (await members()) === 2);
    const worker = round.random.pick(rig.workers);
    round.note("a worker stops within a step");
    await worker.stopWithin("card");
    const heal = await strike(worker);
    await until("its peer has taken over", async () => (await members()) === 1);
    await round.sagas.advance(20);
    await heal();
  }

  async function strikeEach(round: Round) {
    const strikes = [
      ...[kill, freeze].map((strike) => () => loseWorker(round, strike)),
      ...faults.map((fault) => async () => {
        round.note(fault.name);
        const heal = await fault.inject(round);
        await round.sagas.advance(10);
        await heal();
      }),
    ];
    for (const [index, strike] of strikes.entries()) {
      await strike();
      while (round.sagas.calls.writes.length < (sagas * (index + 1)) / strikes.length)
        await round.sagas.advance(5);
    }
  }

  const histories = await Round.run(rig, new Random(1), strikeEach, pace);
  const history = histories.find(({ surface }) => surface === "sagas") as SagaHistory;
  const { runs, writes, reads, terms } = history;
  const count = <Item>(items: Item[], counts: (item: Item) => unknown) => items.filter(counts).length;
  const seen = {
    booked: count(runs, ({ ending }) => ending === "booked"),
    compensated: count(runs, ({ ending }) => ending === "compensated"),
    cancelled: count(runs, ({ wasCancelled }) => wasCancelled),
    "with a step that ended unknown": count(runs, ({ steps }) => steps.card?.status === "unknown"),
    "started in doubt": count(writes, ({ answers }) => answers[0].outcome === "uncertain"),
  };
  console.log(seen);
  expect(seen.booked + seen.compensated).toBeGreaterThanOrEqual(sagas);
  for (const [what, times] of Object.entries(seen)) expect(times, what).toBeGreaterThan(0);
  // A limit that was never reached would have held by itself.
  for (const step of ["hotel", "seat"]) {
    const most = Math.max(mostAtOnce(history, step), ...reads.map((read) => read.seen[step] ?? 0));
    expect(most, step).toBe(terms[step].concurrency);
  }
}, 900_000);
