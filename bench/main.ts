import { Command, InvalidArgumentError, Option } from "commander";
import buildProduct from "#harness/build-product";
import { provide } from "../infra/tools/provide.mjs";
import { type Figure, medians } from "./figures.ts";
import type { Effort } from "./load/contest.ts";
import { describeMachine, watchStolenPercent } from "./load/machine.ts";
import { installPeerPackages, noteVersion, versionsUsed } from "./peers/programs.ts";
import { costsTable, figuresTable } from "./report.ts";
import { containment } from "./scenarios/containment.ts";
import { direct } from "./scenarios/direct.ts";
import { faults } from "./scenarios/faults.ts";
import { groups } from "./scenarios/groups.ts";
import { growth } from "./scenarios/growth.ts";
import { hedges } from "./scenarios/hedges.ts";
import { indexes } from "./scenarios/indexes.ts";
import { joined } from "./scenarios/joined.ts";
import { journals } from "./scenarios/journals.ts";
import { large } from "./scenarios/large.ts";
import { live } from "./scenarios/live.ts";
import { past } from "./scenarios/past.ts";
import { processes } from "./scenarios/processes.ts";
import { proxy } from "./scenarios/proxy.ts";
import { reads } from "./scenarios/reads.ts";
import { release } from "./scenarios/release.ts";
import { storage } from "./scenarios/storage.ts";
import { workflows } from "./scenarios/workflows.ts";
import { writes } from "./scenarios/writes.ts";

const scenarios = {
  direct,
  writes,
  joined,
  journals,
  reads,
  indexes,
  live,
  groups,
  processes,
  workflows,
  proxy,
  faults,
  hedges,
  growth,
  storage,
  large,
  past,
  release,
  containment,
};
type Name = keyof typeof scenarios;

function fromOneTo(max: number): (text: string) => number {
  return (text) => {
    if (/^[1-9]\d*$/.test(text) && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from 1 to ${max}.`);
  };
}

const names = Object.keys(scenarios) as Name[];
const options = new Command("npm run bench --")
  .description("Measures Lakefront beside its peers, on loopback.")
  .addOption(new Option("--only <scenario...>", "the scenarios to run").choices(names).default(names, "all"))
  .option("--seconds <n>", "the length of a round", fromOneTo(60), 2)
  .option("--rounds <n>", "rounds that count", fromOneTo(15), 5)
  .option("--warm-up <n>", "seconds of load before them", fromOneTo(60), 10)
  .option("--runs <n>", "runs of each scenario, of which the median and the range are given", fromOneTo(9), 1)
  .option(
    "--matching <pattern>",
    "only the work of direct or containment that matches, or of growth: rows, boards, watchers, processes",
  )
  .addOption(
    new Option("--quick", "about two minutes: only direct, in short rounds").implies({
      only: ["direct"],
      warmUp: 5,
      seconds: 1,
      rounds: 3,
    }),
  )
  .option("--plot <file>", "write the waits through the faults as SVG")
  .option("--json", "print JSON in place of tables")
  .parse()
  .opts<Effort & { only: Name[]; runs: number; matching?: string; plot?: string; json?: boolean }>();

// The harness stops its programs when this process exits, which a signal would skip.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

installPeerPackages();
noteVersion("Node", process.execPath);
noteVersion("Redis", await provide("redis-server"));
const removeBuild = await buildProduct();
const machine = describeMachine();
const figures: Figure[] = [];
const stolenPercent: Partial<Record<Name, number>> = {};
try {
  for (const name of names.filter((each) => options.only.includes(each))) {
    console.error(`Measuring ${name}`);
    const stolen = watchStolenPercent();
    const runs: Figure[][] = [];
    while (runs.length < options.runs) runs.push(await scenarios[name](options));
    figures.push(...medians(runs));
    stolenPercent[name] = stolen();
    console.error(`  The hypervisor took ${stolenPercent[name]} % of the CPU time for other guests`);
  }
} finally {
  // A scenario that fails leaves the figures of those before it.
  print();
  await removeBuild();
}
if (figures.length === 0) {
  console.error(`No work of ${options.only.join(", ")} matches ${options.matching}`);
  process.exitCode = 1;
}

function print(): void {
  const versions = versionsUsed();
  if (options.json) {
    const { warmUp, seconds, rounds, runs } = options;
    const report = { version: 1, machine, versions, warmUp, seconds, rounds, runs, stolenPercent, figures };
    console.log(JSON.stringify(report, null, 2));
    return;
  }
  const used = Object.entries(versions).map((pair) => pair.join(" "));
  console.log(`${machine}; ${used.join(", ")}\n\n${figuresTable(figures)}`);
  if (figures.some(({ cpuMicros }) => cpuMicros)) console.log(`\n${costsTable(figures)}`);
}
