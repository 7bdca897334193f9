import { LRUCache } from "lru-cache";

export interface WarmingSettings {
  warmIntervalMs: number;
  warmsPerSecondMax: number;
}

/** A few hundred bytes each. A log that falls out only has to prove itself active again. */
const trackedLogsMax = 10_000;
/** A log that is touched once or twice is not worth a second node's memory. */
const requestsPerWarmMin = 4;
/** What a standby has missed, it must replay before it can answer a hedge. This many take it a few milliseconds. */
const requestsPerWarmMax = 256;

/** Decides when a log's standby node should catch up, so that a hedge finds it ready. */
export class Warming {
  readonly #settings: WarmingSettings;
  readonly #logs = new LRUCache<string, { requests: number; warmedAt: number }>({ max: trackedLogsMax });
  #nextAt = Number.NEGATIVE_INFINITY;

  constructor(settings: WarmingSettings) {
    this.#settings = settings;
  }

  /** Counts a request that was served, and says whether to warm its log now. */
  served(log: string, now: number): boolean {
    const { warmIntervalMs, warmsPerSecondMax } = this.#settings;
    if (warmsPerSecondMax === 0) return false;
    let activity = this.#logs.get(log);
    if (activity === undefined) {
      activity = { requests: 0, warmedAt: Number.NEGATIVE_INFINITY };
      this.#logs.set(log, activity);
    }
    activity.requests++;
    if (activity.requests < requestsPerWarmMin) return false;
    const due = activity.requests >= requestsPerWarmMax || now >= activity.warmedAt + warmIntervalMs;
    if (!due || now < this.#nextAt) return false;
    activity.requests = 0;
    activity.warmedAt = now;
    this.#nextAt = now + 1000 / warmsPerSecondMax;
    return true;
  }
}
