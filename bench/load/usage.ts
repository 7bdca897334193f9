import { readdirSync, readFileSync } from "node:fs";

/** The processes of one system, by the part that they play. */
export type Parts = Record<string, number[]>;

function withDescendants(pid: number): number[] {
  const children = readdirSync(`/proc/${pid}/task`).flatMap(
    (thread) => readFileSync(`/proc/${pid}/task/${thread}/children`, "utf8").match(/\d+/g) ?? [],
  );
  return [pid, ...children.map(Number).flatMap(withDescendants)];
}

/** Linux counts in hundredths of a second. Children that have ended are in their parent's count. */
function cpuMicros(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8")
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

/** Of a process and its children. */
export function residentMebibytes(pid: number): number {
  const kibibytes = (each: number): number =>
    Number(/^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${each}/status`, "utf8"))?.[1]);
  return sum(withDescendants(pid).map(kibibytes)) / 1024;
}
