import { execFile } from "node:child_process";
import { root } from "../../../scripts/project.mjs";

/** Runs `npm run simulate`'s program, and answers the lines that it printed. Its status must agree with them. */
export function runSimulator(...flags: string[]): Promise<string[]> {
  const program = ["--import", "tsx", "test/chaos/simulation/main.ts", ...flags];
  return new Promise((resolve, reject) => {
    execFile(process.execPath, program, { cwd: root, maxBuffer: 2 ** 28 }, (error, stdout, stderr) => {
      const failed = /^Seed \d+ failed|"violations":\[\{/m.test(stdout);
      if ((error?.code ?? 0) === Number(failed) && stderr === "") resolve(stdout.trimEnd().split("\n"));
      else reject(new Error(`the simulator exited with ${error?.code ?? 0}: ${stderr}`));
    });
  });
}
