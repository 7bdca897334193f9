import type { SpawnOptions } from "node:child_process";
import { chownSync, existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { provide } from "../../infra/tools/provide.mjs";
import { scratchFolder } from "./program.ts";

/** PostgreSQL and PgBouncer refuse to run as root. */
const nobody = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : undefined;

/** Gives a file or a folder to the user who runs the servers. */
export function handOver(path: string) {
  if (nobody) chownSync(path, nobody.uid, nobody.gid);
  return path;
}

export function serverFolder() {
  return handOver(scratchFolder());
}

/** The folder of PostgreSQL's programs, which must all be of one version, and the variables that they need. */
export async function postgresInstallation() {
  const postgres = await provide("postgres");
  // A copy that infra/tools installed is a launcher, which names its program.
  const launcher = /^#!.*^exec '(.*)' /ms.exec(readFileSync(postgres, "latin1").slice(0, 4096));
  const exports = [...(launcher?.[0] ?? "").matchAll(/^export (\w+)='(.*)'$/gm)];
  return {
    bin: dirname(launcher?.[1] ?? realpathSync(postgres)),
    variables: Object.fromEntries(exports.map(([, name, value]) => [name, value])),
  };
}

/** How to run a program in `folder` as the servers' user. No PG variable of the caller's can point it elsewhere. */
export function asServerUser(folder: string, variables: NodeJS.ProcessEnv = {}): SpawnOptions {
  return { ...nobody, cwd: folder, env: { PATH: process.env.PATH, HOME: folder, LC_ALL: "C", ...variables } };
}

/** The command line of one of PostgreSQL's programs, for `Program` or `succeed`. */
export async function postgresCommand(name: string, args: string[], folder: string) {
  const { bin, variables } = await postgresInstallation();
  // Debian's clients are a package of their own, which is not unpacked if the system has it.
  const program = existsSync(join(bin, name)) ? join(bin, name) : name;
  return [program, args, asServerUser(folder, variables)] as const;
}
