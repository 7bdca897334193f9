import { LRUCache } from "lru-cache";

export interface WarmingSettings {
  warmIntervalMs: number;
  warmsPerSecondMax: number;
}

/** A few hundred bytes each. A log that falls out only has to prove itself active again. */
const trackedLogsMax = 10_000;
/** A log that is touched once or twice is not worth a second node's memory. */
const requestsPerWarmMin = 4;
/** What a standby has missed, it must replay before it can answer a hedge. This much takes it a few milliseconds. */
const missedBytesMax = 32 * 1024;
/** Keeps one busy log from using up the warm-ups of all. */
const warmsPerIntervalMax = 10;

interface Activity {
  requests: number;
  missedBytes: number;
  warmedAt: number;
}

/** Decides when a log's standby node should catch up, so that a hedge finds it ready. */
export class Warming {
  readonly #settings: WarmingSettings;
  readonly #logs = new LRUCache<string, Activity>({ max: trackedLogsMax });
  #nextAt = Number.NEGATIVE_INFINITY;

  constructor(settings: WarmingSettings) {
    this.#settings = settings;
  }

  /** Counts a request that was served, and says whether to warm its log now. */
  served(log: string, writtenBytes: number, now: number): boolean {
    const { warmIntervalMs, warmsPerSecondMax } = this.#settings;
    if (warmsPerSecondMax === 0) return false;
    let activity = this.#logs.get(log);
    if (activity === undefined) {
      activity = { requests: 0, missedBytes: 0, warmedAt: Number.NEGATIVE_INFINITY };
      this.#logs.set(log, activity);
    }
    activity.requests++;
    activity.missedBytes += writtenBytes;
    if (activity.requests < requestsPerWarmMin) return false;
    const pauseMs = warmIntervalMs / (activity.missedBytes >= missedBytesMax ? warmsPerIntervalMax : 1);
    if (now < activity.warmedAt + pauseMs || now < this.#nextAt) return false;
    activity.requests = 0;
    activity.missedBytes = 0;
    activity.warmedAt = now;
    this.#nextAt = now + 1000 / warmsPerSecondMax;
    return true;
  }
}
