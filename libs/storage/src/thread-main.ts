// The storage thread. It answers jobs in the order in which they came. A job that throws ends it.
import { parentPort } from "node:worker_threads";
import { runJob } from "./jobs.ts";

parentPort?.on("message", ({ name, input }) => parentPort?.postMessage(runJob(name, input)));
