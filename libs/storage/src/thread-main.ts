// The storage thread. It answers jobs in the order in which they came. A job that throws ends it.
import { getPriority, setPriority } from "node:os";
import { parentPort } from "node:worker_threads";
import { runJob } from "./jobs.ts";

/** On a busy machine, requests get about three times the share of a merge. */
const niceness = 5;

// Only on Linux has each thread a priority of its own.
if (process.platform === "linux") setPriority(Math.min(getPriority() + niceness, 19));

parentPort?.on("message", ({ name, input }) => parentPort?.postMessage(runJob(name, input)));
