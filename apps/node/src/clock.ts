import type { Clocks, Interval } from "#authority/realm/context";
import type { Store } from "#journal/store";
import { clockSkewMsMax } from "#protocol/conditions";
import type { Conditions } from "./conditions.ts";

export type Cancel = () => void;

/** Time, handed in so that a simulation can drive it. */
export interface Timers {
  /** The wall clock, in epoch milliseconds. It may jump. */
  now(): number;
  /** Milliseconds from an arbitrary start, on a clock that never jumps. */
  elapsed(): number;
  after(ms: number, act: () => void): Cancel;
}

export const systemTimers: Timers = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after(ms, act) {
    const timer = setTimeout(act, ms);
    return () => clearTimeout(timer);
  },
};

/** Runs `step`, which must not throw, again `pauseMs` after each time that it ends. */
export function repeat(timers: Timers, pauseMs: number | (() => number), step: () => Promise<void>): Cancel {
  let stopped = false;
  let cancel: Cancel | undefined;
  const run = async (): Promise<void> => {
    await step();
    if (!stopped) cancel = timers.after(typeof pauseMs === "number" ? pauseMs : pauseMs(), run);
  };
  void run();
  return () => {
    stopped = true;
    cancel?.();
  };
}

/** How fast two clocks may part. NTP slews each by at most 500 parts in a million. */
const driftMax = 0.001;
/** The clock survives the loss of all but one of these. */
const samplesPerTrustedPeriod = 10;
/** How long a jump of the journal's clock may still turn out to be a mistake. */
const jumpDoubtedMs = 24 * 60 * 60 * 1000;

/** How long a node reports a log that holds times from wrong clocks, after the last write that met it. */
export const timeAheadLastsMs = 60_000;

/** The journal's clock lay in this interval when the monotonic clock read `at`. */
interface Sample extends Interval {
  at: number;
}

export interface ClockEnvironment {
  store: Pick<Store, "time">;
  timers: Timers;
  settings: { clockSampleMsMax: number };
  limits: { current: { clockErrorMs: number } };
  conditions: Pick<Conditions, "raise" | "clear">;
}

/** A node's time. It has two witnesses: the journal's clock, carried forward on the monotonic one, and its own. */
export class NodeClock {
  readonly #environment: ClockEnvironment;
  #sample: Sample | undefined;
  /** The latest sample from before a jump that is still doubted, or else the latest of all. */
  #beforeJump: Sample | undefined;
  #sampling: Promise<void> | undefined;
  #isSkewed = false;

  constructor(environment: ClockEnvironment) {
    this.#environment = environment;
  }

  /** Takes a first sample, and more until `stop` aborts. */
  async start(stop: AbortSignal): Promise<void> {
    const { timers, settings } = this.#environment;
    await this.sample();
    const pauseMs = settings.clockSampleMsMax / samplesPerTrustedPeriod;
    stop.addEventListener(
      "abort",
      repeat(timers, pauseMs, () => this.sample()),
    );
  }

  /** The cluster's time: this machine's, moved as little as is needed to agree with the journal's. */
  now(): number {
    const own = this.#environment.timers.now();
    if (!this.#sample) return own;
    const { earliest, latest } = this.#carried(this.#sample);
    const now = Math.floor(Math.min(Math.max(own, earliest), latest));
    // They may have jumped together since the last sample.
    if (!this.#isSkewed && Math.abs(own - now) > clockSkewMsMax) void this.sample();
    return now;
  }

  /** `now`, less any jump ahead that this node has seen in the last day, and that may yet be taken back. */
  steady(): number {
    const now = this.now();
    return this.#beforeJump ? Math.min(now, Math.floor(this.#carried(this.#beforeJump).latest)) : now;
  }

  /** Whether the two witnesses are too far apart for this node to serve. */
  async isSkewed(): Promise<boolean> {
    if (!this.#isSkewed && Math.abs(this.#skewMs()) > clockSkewMsMax) await this.sample();
    return this.#isSkewed;
  }

  /**
   * The interval spans both witnesses, so it holds the true time while either is within `clockErrorMs` of it.
   * Witnesses that disagree make it wide, and each realm refuses a width past its own bound.
   */
  read(): Clocks {
    const { timers, limits } = this.#environment;
    const own = timers.now();
    const witness = this.#trusted();
    const { clockErrorMs } = limits.current;
    const interval = witness && {
      earliest: Math.floor(Math.min(own, witness.earliest) - clockErrorMs),
      latest: Math.ceil(Math.max(own, witness.latest) + clockErrorMs),
    };
    return { now: this.now(), steady: this.steady(), interval };
  }

  /** `now` is the earliest that it can be, so that one fast clock cannot hurry collection. */
  readForMaintenance(): Clocks {
    const clocks = this.read();
    return { ...clocks, now: clocks.interval?.earliest ?? clocks.now };
  }

  /** Reads the journal's clock. If that fails, the last reading goes on ageing. */
  sample(): Promise<void> {
    this.#sampling ??= this.#takeSample().finally(() => {
      this.#sampling = undefined;
    });
    return this.#sampling;
  }

  async #takeSample(): Promise<void> {
    const { store, timers, conditions } = this.#environment;
    const askedAt = timers.elapsed();
    const time = await store.time().catch(() => undefined);
    if (time !== undefined) this.#note(time, askedAt);
    const skewMs = this.#skewMs();
    this.#isSkewed = Math.abs(skewMs) > clockSkewMsMax;
    if (!this.#isSkewed) return conditions.clear("clock_skew");
    const side = skewMs > 0 ? "ahead of" : "behind";
    conditions.raise("clock_skew", `this machine's clock is ${Math.abs(skewMs)} ms ${side} the journal's`);
  }

  #note(time: number, askedAt: number): void {
    const at = this.#environment.timers.elapsed();
    // The journal rounds down to a millisecond, and read its clock at some moment of the round trip.
    const fresh = { earliest: time, latest: time + 1 + (at - askedAt) };
    // A slow round trip says little, so what was known is kept unless the new reading contradicts it.
    const known = this.#trusted() ?? fresh;
    const earliest = Math.max(known.earliest, fresh.earliest);
    const latest = Math.min(known.latest, fresh.latest);
    this.#sample = earliest <= latest ? { earliest, latest, at } : { ...fresh, at };

    const before = this.#beforeJump;
    const expected = before && at - before.at < jumpDoubtedMs ? this.#carried(before) : fresh;
    const jumpMs = Math.max(fresh.earliest - expected.latest, expected.earliest - fresh.latest);
    if (jumpMs <= clockSkewMsMax) this.#beforeJump = this.#sample;
  }

  #skewMs(): number {
    return this.#environment.timers.now() - this.now();
  }

  #trusted(): Interval | undefined {
    const { timers, settings } = this.#environment;
    const sample = this.#sample;
    return sample && timers.elapsed() - sample.at <= settings.clockSampleMsMax
      ? this.#carried(sample)
      : undefined;
  }

  #carried({ earliest, latest, at }: Sample): Interval {
    const age = this.#environment.timers.elapsed() - at;
    return { earliest: earliest + age * (1 - driftMax), latest: latest + age * (1 + driftMax) };
  }
}
