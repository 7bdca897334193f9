import type { Clock } from "./runtime.ts";

/** Local time counts for slightly less than it reads, which outweighs the drift of any working oscillator. */
const localRate = 0.999;
/** Past this age a reading is taken again, so the estimate lags by at most 0.3 s and one trip. */
const readingAgeMsMax = 300_000;

/** A lower bound on the cluster's time: a reply was stamped before it arrived. */
export class ClusterClock {
  readonly #clock: Clock;
  #clusterMs = 0;
  #readAt = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  observe(timeHeader: string | undefined): void {
    if (timeHeader === undefined || !/^\d{1,15}$/.test(timeHeader)) return;
    this.#clusterMs = Number(timeHeader);
    this.#readAt = this.#clock.now();
  }

  /** Epoch milliseconds, or nothing if no recent reply told the time. */
  now(): number | undefined {
    const ageMs = this.#clock.now() - this.#readAt;
    return ageMs > readingAgeMsMax ? undefined : this.#clusterMs + Math.floor(ageMs * localRate);
  }
}
