import { execFileSync } from "node:child_process";
import { Endpoint } from "./endpoint.ts";
import type { Program } from "./program.ts";
import { until } from "./until.ts";

/** Waits for a program that runs `lakefront dev` to be ready, and returns its router. */
export async function routerOfDev(dev: Program, timeoutMs?: number): Promise<Endpoint> {
  const url = () => /ready at (\S+)[\s\S]*Ctrl-C/.exec(dev.stdout)?.[1];
  await dev.ready("dev is ready", url, timeoutMs);
  return new Endpoint(url() as string);
}

function liveProcesses() {
  return execFileSync("ps", ["-A", "-o", "pid=,ppid=,stat="], { encoding: "utf8" })
    .trim()
    .split("\n")
    .map((line) => line.trim().split(/\s+/))
    .filter(([, , state]) => !state.startsWith("Z"))
    .map(([pid, parent]) => ({ pid: Number(pid), parent: Number(parent) }));
}

export function descendantsOf(ancestor: number, processes = liveProcesses()): number[] {
  const children = processes.filter(({ parent }) => parent === ancestor);
  return children.flatMap(({ pid }) => [pid, ...descendantsOf(pid, processes)]);
}

export function survivorsOf(pids: number[]): number[] {
  return liveProcesses()
    .map(({ pid }) => pid)
    .filter((pid) => pids.includes(pid));
}

/** Signals a program and all below it, as Ctrl-C does, and waits until none is left. */
export async function interrupt(program: Program) {
  const family = [program.pid, ...descendantsOf(program.pid)];
  process.kill(-program.pid, "SIGINT");
  await until("every process has ended", () => survivorsOf(family).length === 0);
}
