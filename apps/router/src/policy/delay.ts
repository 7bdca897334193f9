import { LatencyWindow } from "./latency.ts";

export interface DelaySettings {
  hedgeDelayMsMin: number;
  hedgeDelayMsMax: number;
}

/** Used until there are `samplesMin` samples. The first requests of a kind meet cold caches. */
const initialDelayMs = 100;
const samplesMin = 8;
/** Longer than a demotion takes, so that a frozen node is demoted before it can stretch the delay. */
const refreshMs = 250;

/** How long one kind of request waits before it is hedged: twice its recent 95th percentile. */
export class HedgeDelay {
  readonly latency = new LatencyWindow();
  readonly #settings: DelaySettings;
  #ms: number;
  #refreshedAt = Number.NEGATIVE_INFINITY;

  constructor(settings: DelaySettings) {
    this.#settings = settings;
    this.#ms = this.#clamp(initialDelayMs);
  }

  get ms(): number {
    return this.#ms;
  }

  /** Takes the latency that the caller saw, hedge delay included, so that frequent hedging raises the delay. */
  record(latencyMs: number, now: number): void {
    this.latency.record(latencyMs);
    if (this.latency.size < samplesMin || now - this.#refreshedAt < refreshMs) return;
    this.#refreshedAt = now;
    this.#ms = this.#clamp(2 * (this.latency.quantile(0.95) ?? 0));
  }

  #clamp(ms: number): number {
    return Math.min(Math.max(Math.ceil(ms), this.#settings.hedgeDelayMsMin), this.#settings.hedgeDelayMsMax);
  }
}
