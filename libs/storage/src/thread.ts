import { Worker } from "node:worker_threads";
import { type JobInput, type JobName, type JobResult, runJob } from "./jobs.ts";

/** A job on fewer bytes takes less time than handing it over would. */
const offloadedBytesMin = 32 * 1024;

interface Waiting {
  resolve(result: never): void;
  reject(error: unknown): void;
}

/** Encodes and merges beside the serving thread. It starts with its first large job. Its callers bound how many wait. */
export class StorageThread {
  #worker: Worker | undefined;
  readonly #waiting: Waiting[] = [];

  /** `program` is the built `storage-thread.js`. Without it, as in a command, the caller's thread does the work. */
  constructor(private readonly program: string | undefined) {}

  async run<Name extends JobName>(
    name: Name,
    input: JobInput<Name>,
    bytes: number,
  ): Promise<JobResult<Name>> {
    if (this.program === undefined || bytes < offloadedBytesMin) return runJob(name, input);
    this.#worker ??= this.#start(this.program);
    this.#worker.postMessage({ name, input });
    this.#worker.ref();
    return new Promise((resolve, reject) => this.#waiting.push({ resolve, reject }));
  }

  #start(program: string): Worker {
    const worker = new Worker(program, { resourceLimits: { maxYoungGenerationSizeMb: 8 } });
    worker.on("message", (result) => {
      this.#waiting.shift()?.resolve(result as never);
      if (this.#waiting.length === 0) worker.unref();
    });
    worker.on("error", (error) => {
      this.#worker = undefined;
      worker.removeAllListeners("message");
      for (const { reject } of this.#waiting.splice(0)) reject(error);
    });
    return worker;
  }
}
