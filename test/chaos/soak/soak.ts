import { setTimeout as pause } from "node:timers/promises";
import { startRedis } from "#harness/redis";
import { scaledToCache } from "#harness/small-cache";
import { until } from "#harness/until";
import { countOperations } from "../history/check.ts";
import type { Fault } from "../matrix/fault.ts";
import { linkFaults, tiers } from "../matrix/link-faults.ts";
import { drainFault, processFaults } from "../matrix/process-faults.ts";
import { redisAilments, redisOutages } from "../matrix/redis-faults.ts";
import { Rig } from "../matrix/rig.ts";
import { Round } from "../matrix/round.ts";
import { sqlFaults } from "../matrix/sql-faults.ts";
import { Random } from "../random.ts";

/** It runs until all three of `seconds`, `operations` and `faults` are reached. */
export interface SoakOptions {
  seed: number;
  seconds: number;
  operations: number;
  faults: number;
  operationsPerFault: number;
}

/** Each round is checked and then forgotten, so memory holds one round's history however long the soak is. */
const roundOperations = 40_000;
const pace = {
  bulkCallers: [0, 1024],
  bulkSenders: Math.ceil(scaledToCache(128)),
  sagaCallers: 12,
  // These callers never wait for the realm, so where that is slower they must rest longer to leave it its third.
  restMsMax: 200 / scaledToCache(1),
  stallMs: 0,
};
const holdMsMax = 100;

/** A board keeps more than a round, which the checks need, and far less than a soak: it trims and forgets keys. */
const nodeFlags = [
  ...["--retain-records", "80000", "--keys-max", "80000"],
  ...["--checkpoint-bytes-min", "1000000", "--sql-silence-ms-max", "1500", "--watch-poll-ms", "200"],
];

const oneLink = tiers.slice(1).flatMap((tier) => linkFaults(tier, "one link"));
const everyLink = tiers.flatMap((tier) => linkFaults(tier, "every link"));
const crashes = [...processFaults, drainFault, ...redisOutages];

/** Faults that overlap, in the order of their start. The second must need no traffic to prove itself. */
function pickFaults(random: Random): Fault[] {
  const share = random.next();
  if (share < 0.3) return [random.pick(oneLink)];
  if (share < 0.55) return [random.pick(oneLink), random.pick(crashes)];
  if (share < 0.7) return [random.pick(everyLink)];
  if (share < 0.75) return [random.pick(everyLink), random.pick(crashes)];
  if (share < 0.88) return [random.pick(processFaults)];
  return [random.pick([...sqlFaults, ...redisAilments])];
}

export class Tally {
  rounds = 0;
  readonly faults: Record<string, number> = {};
  readonly surfaces: Record<string, Record<string, number>> = { board: {}, realm: {}, sagas: {} };
  private readonly began = performance.now();

  get seconds() {
    return Math.round((performance.now() - this.began) / 1000);
  }

  get faultCount() {
    return Object.values(this.faults).reduce((sum, count) => sum + count, 0);
  }

  get operations() {
    return this.operationsOn("board") + this.realmOperations;
  }

  get realmOperations() {
    return this.operationsOn("realm") + this.operationsOn("sagas");
  }

  private operationsOn(surface: string) {
    const { reads = 0, accepted = 0, rejected = 0, uncertain = 0 } = this.surfaces[surface];
    return reads + accepted + rejected + uncertain;
  }
}

/** Throws at the first round that holds a lie, or in which service does not resume. */
export async function soak(options: SoakOptions, afterRound: (tally: Tally) => void = () => {}) {
  const journal = await startRedis(["auto-aof-rewrite-min-size 16mb"]);
  const rig = await Rig.start({
    journal,
    nodeFlags,
    workers: 2,
    gateways: 2,
    heartbeatMs: 400,
    boards: ["soak_1", "soak_2"],
  });
  // The faults have a generator of their own, so a seed repeats their sequence whatever the timing.
  const [schedule, random] = [new Random(options.seed), new Random(options.seed + 2 ** 32)];
  const tally = new Tally();
  const isDone = (unchecked: number) =>
    tally.seconds >= options.seconds &&
    tally.faultCount >= options.faults &&
    tally.operations + unchecked >= options.operations;

  async function strike(round: Round) {
    const faults = pickFaults(schedule);
    const heals = [];
    for (const fault of faults) {
      round.note(fault.name);
      heals.push(await fault.inject(round));
    }
    await pause(schedule.between(0, holdMsMax));
    // Links first, since a program that starts again needs them.
    for (const heal of heals) await heal();
    await round.advance(1);
    for (const { name } of faults) tally.faults[name] = (tally.faults[name] ?? 0) + 1;
  }

  async function strikeRepeatedly(round: Round) {
    const faultsBefore = tally.faultCount;
    do {
      await strike(round);
      const due = (tally.faultCount - faultsBefore) * options.operationsPerFault;
      await until("the next fault is due", () => round.operations >= Math.min(due, roundOperations));
    } while (round.operations < roundOperations && !isDone(round.operations));
  }

  do {
    for (const history of await Round.run(rig, random, strikeRepeatedly, pace)) {
      const counts = tally.surfaces[history.surface];
      for (const [name, count] of Object.entries(countOperations(history)))
        counts[name] = (counts[name] ?? 0) + count;
    }
    tally.rounds++;
    afterRound(tally);
  } while (!isDone(0));
  return tally;
}
