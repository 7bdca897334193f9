import { closeSync, fdatasyncSync, openSync, readFileSync, writeSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { join } from "node:path";
import { scratchFolder } from "#harness/program";
import { quantile } from "./loops.ts";

/** On the disk that every system stores its data on. A folder in memory would make it free. */
function fsyncMs(): number {
  const file = openSync(join(scratchFolder(), "fsync"), "a");
  const times = Array.from({ length: 200 }, () => {
    const start = performance.now();
    writeSync(file, "x".repeat(200));
    fdatasyncSync(file);
    return performance.now() - start;
  });
  closeSync(file);
  return quantile(times, 0.5);
}

export function describeMachine(): string {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${cpus().length} cores of ${cpus()[0]?.model}, ${memory}, fsync in ${fsyncMs().toFixed(2)} ms`;
}

/** Starts counting the share of this virtual machine's CPU time that its host gives to others. */
export function watchStolenPercent(): () => number {
  const stolenMs = (): number => Number(readFileSync("/proc/stat", "utf8").split(/ +/)[8]) * 10;
  const [start, before] = [performance.now(), stolenMs()];
  return () => Math.round((100 * (stolenMs() - before)) / ((performance.now() - start) * cpus().length));
}
