// Runs of workflows. workflows.ts runs this program, and reads the figures that it prints.
import { type Figure, growthOf, throughput } from "../figures.ts";
import { contest, type Effort } from "../load/contest.ts";
import { cpuMicrosOf, cpuMicrosSince } from "../load/usage.ts";
import { Dbos } from "../peers/dbos.ts";
import { Restate } from "../peers/restate.ts";
import { ProductWorkflows, running } from "../workflows.ts";

const effort: Effort = JSON.parse(process.argv[2] as string);
const product = await ProductWorkflows.start();

async function besidePeers(): Promise<Figure[]> {
  const [restate, dbos] = await Promise.all([Restate.start(1), Dbos.start()]);
  const entrants = { ours: running(product), restate: running(restate), dbos: running(dbos) };
  const scores = await contest(effort, 64, entrants);
  await Promise.all([restate.stop(), dbos.stop()]);
  const work = "Three-step workflows";
  return [
    throughput(work, scores.ours, "Restate", scores.restate, 2),
    throughput(work, scores.ours, "DBOS", scores.dbos, 3),
  ];
}

/** A young run and an old one take turns, at the steps on either side of their 1,000th and their 10,000th. */
async function lateStep(): Promise<Figure> {
  const [stretches, stretchSteps] = [4, 250];
  const steps = stretches * stretchSteps;
  const runs = [1000, 10_000].map((middle) => ({
    id: `around_${middle}`,
    before: middle - steps / 2,
    cpuMicros: {} as Record<string, number>,
  }));
  await Promise.all(runs.map(({ id, before }) => product.takeSteps(id, before)));
  for (let stretch = 0; stretch < stretches; stretch++) {
    for (const { id, cpuMicros } of runs) {
      const before = cpuMicrosOf(product.parts);
      await product.takeSteps(id, stretchSteps);
      for (const [part, micros] of Object.entries(cpuMicrosSince(before, product.parts, steps)))
        cpuMicros[part] = (cpuMicros[part] ?? 0) + micros;
    }
  }
  const [young, old] = runs as [(typeof runs)[0], (typeof runs)[0]];
  return growthOf("CPU of a run's 10,000th step", old, "its 1,000th", young);
}

const figures = [...(await besidePeers()), await lateStep()];
await product.stop();
process.stdout.write(JSON.stringify(figures), () => process.exit());
