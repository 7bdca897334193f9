import { Command } from "commander";
import { wholeNumber } from "../arguments.ts";
import { planted } from "../planted/plant.ts";
import { plants } from "../planted/plants.ts";
import { loadSimulation } from "./build.ts";
import type { Run } from "./run.ts";

const options = new Command("npm run simulate --")
  .description("Runs the deterministic simulation. Odd seeds simulate a board, and even seeds a realm.")
  .option("--seeds <count>", "how many seeds to run", wholeNumber, 1000)
  .option("--from <seed>", "the first seed", wholeNumber, 1)
  .option("--rules", "simulate a board with rules and schema changes, whatever the seed")
  .option("--trace", "print every message, append and fault")
  .option("--plant <name>", "plant this bug first, and stop at the seed that catches it")
  .option("--json", "print each run as a line of JSON, and nothing else")
  .parse()
  .opts();

const plant = plants.find(({ name }) => name === options.plant);
if (options.plant !== undefined && !plant) {
  console.error(`The plants are:\n${plants.map(({ name }) => `  ${name}`).join("\n")}`);
  process.exit(2);
}

const hasRules = options.rules || plant?.surface === "rules";
const { simulate, simulateRules, surfaceOf } = await loadSimulation(plant ? [planted(plant)] : []);
const totals: Record<string, Partial<Record<Run["surface"], number>>> = {};
const began = process.cpuUsage();
let failures = 0;

for (let seed = options.from; seed < options.from + options.seeds; seed++) {
  if (plant && !hasRules && surfaceOf(seed) !== plant.surface) continue;
  const run = await (hasRules ? simulateRules : simulate)(seed, options.trace ? console.log : undefined);
  for (const [what, count] of Object.entries({ seeds: 1, ...run.counts })) {
    totals[what] = { ...totals[what], [run.surface]: (totals[what]?.[run.surface] ?? 0) + count };
  }
  if (options.json) console.log(JSON.stringify(run));
  else if (run.violations.length > 0) report(run);
  if (run.violations.length > 0) failures++;
  if (run.violations.some(({ lie }) => lie === plant?.caughtBy)) break;
}

if (!options.json) {
  const { user, system } = process.cpuUsage(began);
  console.table(Object.fromEntries(Object.entries(totals).sort(([a], [b]) => a.localeCompare(b))));
  console.log(`${failures} seeds failed, in ${Math.round((user + system) / 1e6)} s of CPU time`);
}
process.exitCode = failures > 0 ? 1 : 0;

function report({ seed, violations }: Run) {
  const planting = plant ? ` --plant "${plant.name}"` : hasRules ? " --rules" : "";
  console.log(
    `Seed ${seed} failed. Replay it: npm run simulate -- --from ${seed} --seeds 1 --trace${planting}`,
  );
  const firstOfEach = new Map(violations.toReversed().map(({ lie, detail }) => [lie, detail]));
  for (const [lie, detail] of firstOfEach) console.log(`  ${lie}: ${detail}`);
}
