import { setTimeout as pause } from "node:timers/promises";
import type { Transport } from "#client/http/transport";
import type { MovableClock } from "./movable-clock.ts";

/** Work that takes longer is left to go on, since it may be waiting for the test itself. */
const patienceMs = 5000;

/** What a test's clients and workers have in progress. */
export class Activity {
  readonly #clock: MovableClock;
  readonly #inProgress = new Set<Promise<unknown>>();
  #tasksEnded = 0;
  #tasks = 0;

  constructor(clock: MovableClock) {
    this.#clock = clock;
  }

  /** Streams do not count, as they need never end. */
  watching(transport: Transport): Transport {
    return {
      stream: transport.stream,
      send: (request) => {
        const exchange = transport.send(request);
        this.#follow(exchange.delivery);
        return exchange;
      },
    };
  }

  readonly onTask = (ended: Promise<void>): void => {
    this.#tasks++;
    this.#follow(ended.then(() => this.#tasksEnded++));
  };

  /** Has each poll answered, and waits for what was in progress. Answers whether a task began or ended meanwhile. */
  async round(): Promise<boolean> {
    const before = this.#tasks + this.#tasksEnded;
    const awaited = [...this.#inProgress];
    const deadline = performance.now() + patienceMs;
    do {
      this.#clock.wakeAll();
      await pause(1);
    } while (awaited.some((work) => this.#inProgress.has(work)) && performance.now() < deadline);
    for (const work of awaited) this.#inProgress.delete(work);
    return this.#tasks + this.#tasksEnded > before;
  }

  #follow(work: Promise<unknown>): void {
    this.#inProgress.add(work);
    void work.then(() => this.#inProgress.delete(work));
  }
}
