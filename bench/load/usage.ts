import { readFileSync } from "node:fs";

/** The processes of one system, by the part that they play. */
export type Parts = Record<string, number[]>;

/** Empty if the process has ended since it was listed, as the child that rewrites Redis's file soon does. */
function procFile(pid: number, name: string): string {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch (error) {
    if (["ENOENT", "ESRCH"].includes((error as NodeJS.ErrnoException).code ?? "")) return "";
    throw error;
  }
}

function withDescendants(pid: number): number[] {
  const children = procFile(pid, `task/${pid}/children`).match(/\d+/g) ?? [];
  return [pid, ...children.map(Number).flatMap(withDescendants)];
}

/** Linux counts in hundredths of a second. Children that have ended are in their parent's count. */
function cpuMicros(pid: number): number {
  const fields = procFile(pid, "stat")
    .replace(/^.*\) /s, "")
    .split(" ");
  return sum(fields.slice(11, 15).map(Number)) * 10_000;
}

export function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The CPU time so far of each part, with its children, and of the load generator. */
export function cpuMicrosOf(parts: Parts): Record<string, number> {
  const { user, system } = process.cpuUsage();
  const each = Object.entries(parts).map(([part, pids]) => [
    part,
    sum(pids.flatMap(withDescendants).map(cpuMicros)),
  ]);
  return { load: user + system, ...Object.fromEntries(each) };
}

export function cpuMicrosSince(
  before: Record<string, number>,
  parts: Parts,
  operations: number,
): Record<string, number> {
  const now = Object.entries(cpuMicrosOf(parts));
  return Object.fromEntries(now.map(([part, micros]) => [part, (micros - (before[part] ?? 0)) / operations]));
}

/** Of a process and its children: now, or with `VmHWM` the sum of their peaks. */
export function residentMebibytes(pid: number, field: "VmRSS" | "VmHWM" = "VmRSS"): number {
  const kibibytes = (each: number): number =>
    Number(new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(procFile(each, "status"))?.[1] ?? 0);
  return sum(withDescendants(pid).map(kibibytes)) / 1024;
}
