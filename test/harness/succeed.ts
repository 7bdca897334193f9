import type { SpawnOptions } from "node:child_process";
import { Program } from "./program.ts";

/** Runs a program to its end and returns what it printed. Fails, with its output, unless it succeeds. */
export async function succeed(command: string, args: string[], options: SpawnOptions = {}): Promise<string> {
  const program = new Program(command, args, options);
  const code = await program.exited;
  if (code === 0) return program.stdout;
  throw new Error(`${command} ${args.join(" ")} ended with ${code}:\n${program.output.slice(-4000)}`);
}

/** The environment for an npm run of its own: this one without what `npm test` added, using npm's cache. */
export function npmEnvironment(): NodeJS.ProcessEnv {
  const ofThisRun = /^(npm_(package|lifecycle)_|npm_config_local_prefix$|NODE_ENV$|LAKEFRONT_)/;
  return {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !ofThisRun.test(name))),
    npm_config_prefer_offline: "true",
    npm_config_audit: "false",
    npm_config_fund: "false",
  };
}
