import { setImmediate } from "node:timers/promises";
import type { Task } from "#protocol/task";

/** How long one query keeps the process's one JavaScript thread before other boards have a turn. */
const turnMs = 10;
const stallMs = 250;
/** Handling less text than this takes long only on a busy machine, which is not the query's fault. */
const blamelessChars = 256 * 1024;

/** Shares the thread between one query and the others of its process. */
export class Pace {
  readonly #signal: AbortSignal;
  readonly #onStall: () => void;
  #turnStart = performance.now();

  constructor(signal: AbortSignal, onStall: () => void) {
    this.#signal = signal;
    this.#onStall = onStall;
  }

  get isDue(): boolean {
    return performance.now() - this.#turnStart > turnMs;
  }

  /** Lets others run if it is their turn. Throws once the query is interrupted. */
  async rest(): Promise<void> {
    if (this.isDue) {
      await setImmediate();
      this.#turnStart = performance.now();
    }
    this.#signal.throwIfAborted();
  }

  async run<Result>(task: Task<Result>): Promise<Result> {
    for (;;) {
      const step = task.next();
      if (step.done) return step.value;
      if (this.isDue) await this.rest();
    }
  }

  /** Does work that cannot be divided, and reports it if it was large and held everyone up. */
  whole<Result>(work: () => Result, charsOf: (result: Result | undefined) => number): Result {
    const start = performance.now();
    let result: Result | undefined;
    try {
      result = work();
      return result;
    } finally {
      if (performance.now() - start > stallMs && charsOf(result) > blamelessChars) this.#onStall();
    }
  }
}
