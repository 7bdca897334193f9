import { Command } from "commander";
import buildProduct from "#harness/build-product";
import { cleanUp } from "#harness/program";
import { wholeNumber } from "../arguments.ts";
import { type SoakOptions, soak, type Tally } from "./soak.ts";

const options = new Command("npm run chaos --")
  .description("Runs a cluster under mixed faults and checks its history, until every minimum is reached.")
  .option("--seed <n>", "chooses the sequence of faults", wholeNumber, 1)
  .option("--seconds <n>", "the least time to run", wholeNumber, 60)
  .option("--operations <n>", "the least operations to check", wholeNumber, 0)
  .option("--faults <n>", "the least faults to inject", wholeNumber, 0)
  .option("--operations-per-fault <n>", "the least operations for each fault, on average", wholeNumber, 2000)
  .parse()
  .opts<SoakOptions>();

function printProgress({ rounds, seconds, operations, faultCount }: Tally) {
  const memory = Math.round(process.memoryUsage.rss() / 2 ** 20);
  console.log(
    `Round ${rounds} holds: ${seconds} s, ${operations} operations, ${faultCount} faults, ${memory} MiB`,
  );
}

const removeBuild = await buildProduct();

async function exit(code: number) {
  cleanUp();
  await removeBuild();
  process.exit(code);
}
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => exit(130));

try {
  const tally = await soak(options, printProgress);
  console.log("\nFaults");
  for (const name of Object.keys(tally.faults).sort())
    console.log(`${`${tally.faults[name]}`.padStart(6)}  ${name}`);
  console.log("\nReads, and writes by their first answer");
  console.table(tally.surfaces);
  console.log(
    `Seed ${options.seed}: ${tally.operations} operations and ${tally.faultCount} faults in ${tally.seconds} s.`,
    `${Math.round((100 * tally.realmOperations) / tally.operations)} % were on the realm.`,
    "None lost, doubled or falsely rejected.",
  );
  await exit(0);
} catch (error) {
  console.error(`Seed ${options.seed} failed.`, error);
  await exit(1);
}
