import { setTimeout as pause } from "node:timers/promises";
import type { Transport } from "#client/http/transport";
import type { MovableClock } from "./movable-clock.ts";

/** Work that takes longer is left to go on, since it may be waiting for the test itself. */
const patienceMs = 5000;

/** What a test's clients and workers have in progress. */
export class Activity {
  readonly #clock: MovableClock;
  readonly #inProgress = new Set<Promise<unknown>>();
  #hasWorked = false;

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
    this.#hasWorked = true;
    this.#follow(
      ended.then(() => {
        this.#hasWorked = true;
      }),
    );
  };

  /** Has each poll answered, and waits for what was in progress. Answers whether a task began or ended since the last round. */
  async round(): Promise<boolean> {
    const awaited = [...this.#inProgress];
    const deadline = performance.now() + patienceMs;
    do {
      this.#clock.wakeAll();
      await pause(1);
    } while (awaited.some((work) => this.#inProgress.has(work)) && performance.now() < deadline);
    for (const work of awaited) this.#inProgress.delete(work);
    const hasWorked = this.#hasWorked;
    this.#hasWorked = false;
    return hasWorked;
  }

  #follow(work: Promise<unknown>): void {
    this.#inProgress.add(work);
    void work.then(() => this.#inProgress.delete(work));
  }
}
