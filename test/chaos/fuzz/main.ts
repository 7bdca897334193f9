import { spawnSync } from "node:child_process";
import { Command } from "commander";
import { root } from "../../../scripts/project.mjs";
import { wholeNumber } from "../arguments.ts";

const { rounds, from, only } = new Command("npm run fuzz --")
  .description("Fuzzes the parsers for longer than `npm test` does, which runs the round of seed 1.")
  .option("--rounds <count>", "how many seeds to run", wholeNumber, 100)
  .option("--from <seed>", "the first seed", wholeNumber, 1)
  .option("--only <pattern>", "only the targets whose names match", ".")
  .parse()
  .opts();

const env = { ...process.env, LAKEFRONT_FUZZ_ROUNDS: `${rounds}`, LAKEFRONT_FUZZ_FROM: `${from}` };
const vitest = [
  "node_modules/vitest/vitest.mjs",
  "run",
  "test/chaos/fuzz",
  "--reporter=verbose",
  `-t=${only}`,
];
process.exitCode = spawnSync(process.execPath, vitest, { cwd: root, env, stdio: "inherit" }).status ?? 1;
