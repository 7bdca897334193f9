import type { Clocks, Interval } from "#authority/realm/context";
import type { Journal } from "#journal/journal";
import type { NativeSettings } from "./settings.ts";
import type { Timers } from "./timers.ts";

/** How fast two clocks may part. NTP slews each by at most 500 parts in a million. */
const driftMax = 0.001;

/** The journal's clock lay in this interval when the monotonic clock read `at`. */
interface Sample extends Interval {
  at: number;
}

/**
 * The bounded-error clock. It has two witnesses: this machine's wall clock, and the journal's clock carried
 * forward on the monotonic one. The interval spans both, so it holds the true time while either is within
 * `clockErrorMs` of it. Witnesses that disagree make it wide, and each realm refuses a width past its own bound.
 */
export class BoundedClock {
  readonly #journal: Pick<Journal, "time">;
  readonly #timers: Timers;
  readonly #settings: Pick<NativeSettings, "clockErrorMs" | "clockSampleMsMax">;
  #sample: Sample | undefined;

  constructor(
    journal: Pick<Journal, "time">,
    timers: Timers,
    settings: Pick<NativeSettings, "clockErrorMs" | "clockSampleMsMax">,
  ) {
    this.#journal = journal;
    this.#timers = timers;
    this.#settings = settings;
  }

  /** `now` is the later witness's, so that one slow clock cannot shorten the time for which something is kept. */
  read(): Clocks {
    const now = this.#timers.now();
    const witness = this.#journalTime(this.#timers.elapsed());
    const { clockErrorMs } = this.#settings;
    const interval = witness && {
      earliest: Math.floor(Math.min(now, witness.earliest) - clockErrorMs),
      latest: Math.ceil(Math.max(now, witness.latest) + clockErrorMs),
    };
    return { now: Math.max(now, Math.floor(witness?.earliest ?? now)), interval };
  }

  /** `now` is the earliest that it can be, so that one fast clock cannot hurry collection. */
  readForMaintenance(): Clocks {
    const { now, interval } = this.read();
    return { now: interval?.earliest ?? now, interval };
  }

  /** Reads the journal's clock. If that fails, the last reading goes on ageing. */
  async sample(): Promise<void> {
    const askedAt = this.#timers.elapsed();
    const time = await this.#journal.time().catch(() => undefined);
    if (time === undefined) return;
    const at = this.#timers.elapsed();
    // The journal rounds down to a millisecond, and read its clock at some moment of the round trip.
    const fresh = { earliest: time, latest: time + 1 + (at - askedAt) };
    // A slow round trip says little, so what was known is kept unless the new reading contradicts it.
    const known = this.#journalTime(at) ?? fresh;
    const earliest = Math.max(known.earliest, fresh.earliest);
    const latest = Math.min(known.latest, fresh.latest);
    this.#sample = earliest <= latest ? { earliest, latest, at } : { ...fresh, at };
  }

  #journalTime(at: number): Interval | undefined {
    if (!this.#sample) return undefined;
    const age = at - this.#sample.at;
    if (age > this.#settings.clockSampleMsMax) return undefined;
    return {
      earliest: this.#sample.earliest + age * (1 - driftMax),
      latest: this.#sample.latest + age * (1 + driftMax),
    };
  }
}
