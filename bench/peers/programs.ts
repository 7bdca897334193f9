import { execFileSync } from "node:child_process";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { reservePort } from "#harness/ports";
import { Program } from "#harness/program";
import { isInstalled } from "../../scripts/project.mjs";

export const serversFolder = join(import.meta.dirname, "servers");

/** The peers' npm packages are the benchmark's own, and never the product's. */
export function installPeerPackages(): void {
  if (isInstalled(serversFolder)) return;
  console.error("Installing the peers' npm packages in bench/peers/servers");
  execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund"], { cwd: serversFolder });
}

export function expectOnlyLoopback(peer: string): void {
  if (Object.keys(networkInterfaces()).some((name) => name !== "lo"))
    throw new Error(`${peer} is run only in a network namespace that has nothing but loopback`);
}

/** As Lakefront's servers set it. */
const v8Flag = "--no-allocation-site-pretenuring";

interface Listener {
  program: Program;
  url: string;
}

/** Starts a program of `servers`. */
export function startServer(file: string, ...args: number[]): Promise<Listener> {
  return startListener([join(serversFolder, file), ...args.map(String)]);
}

/** Runs Node with these arguments, and then a port. */
export async function startListener(args: string[]): Promise<Listener> {
  const port = await reservePort();
  const program = new Program(process.execPath, [v8Flag, ...args, String(port)]);
  await program.ready(`${args.join(" ")} is listening`, () => program.stdout.includes("listening"));
  return { program, url: `http://127.0.0.1:${port}` };
}

const versions: Record<string, string> = {};

/** Notes the version of a program that this run has used. */
export function noteVersion(name: string, command: string, flag = "--version"): void {
  versions[name] =
    /\d+\.\d+(\.\d+)?/.exec(execFileSync(command, [flag], { encoding: "utf8" }))?.[0] ?? "unknown";
}

export function versionsUsed(): Record<string, string> {
  return versions;
}
