// A message sent and its turn committed. processes.ts runs this program, and reads the figures that it prints.
import { Counting, ProcessCounters } from "../counters.ts";
import { type Figure, latency, throughput } from "../figures.ts";
import { contest, type Effort, type Score } from "../load/contest.ts";
import { Restate } from "../peers/restate.ts";

const effort: Effort = JSON.parse(process.argv[2] as string);
const counters = await ProcessCounters.start();

async function beside(
  restate: Restate,
  clients: number,
  keys: number,
): Promise<Record<"ours" | "restate", Score>> {
  const prefix = `by_${clients}_of_${keys}`;
  const entrants = {
    ours: new Counting(counters, prefix, keys),
    restate: new Counting(restate, prefix, keys),
  };
  const scores = await contest(effort, clients, entrants);
  for (const counting of Object.values(entrants)) await counting.check();
  return scores;
}

// Restate does best on many keys with one partition, and on one key with its default of 24.
const onePartition = await Restate.start(1);
const many = await beside(onePartition, 64, 64);
const alone = await beside(onePartition, 1, 64);
await onePartition.stop();
const byDefault = await Restate.start(24);
const one = await beside(byDefault, 64, 1);
await Promise.all([byDefault.stop(), counters.stop()]);

const figures: Figure[] = [
  throughput("A call and its turn, 64 processes", many.ours, "Restate", many.restate, 3),
  latency("A call and its turn, p50, one client", alone.ours, "Restate", alone.restate, 1),
  throughput("A call and its turn, one process", one.ours, "Restate", one.restate, 5),
];
process.stdout.write(JSON.stringify(figures), () => process.exit());
