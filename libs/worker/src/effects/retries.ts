import { checkOptions, withDefaults } from "#client/options";
import { delayMsMax } from "#protocol/transit/effects";
import { checkWhole } from "../checks.ts";

/** How an idempotent effect or step is repeated. It ends `unknown` at whichever of `tries` and `forMs` comes first. */
export interface RetryOptions {
  /** The first delay, 100 ms by default. Each is `factor` times the last, 2 by default, up to `maxMs`, 10 s. */
  initialMs?: number | undefined;
  factor?: number | undefined;
  maxMs?: number | undefined;
  /** Attempts in all: 20 by default, or no limit if `forMs` is given. */
  tries?: number | undefined;
  /** No attempt is planned for later than this after the first. */
  forMs?: number | undefined;
}

export type Retries = { [Name in keyof RetryOptions]-?: number };

/** Says that the service named a delay, as with `Retry-After`. It takes the place of the policy's. */
export class RetryAfter extends Error {
  override readonly name = "RetryAfter";
  readonly ms: number;

  constructor(ms: number, message = `the service asked for a delay of ${ms} ms`) {
    super(message);
    this.ms = ms;
  }
}

const defaults: Retries = { initialMs: 100, factor: 2, maxMs: 10_000, tries: 20, forMs: delayMsMax };

export function retriesOf(what: string, given: RetryOptions = {}): Retries {
  checkOptions(`retry of ${what}`, given, ["initialMs", "factor", "maxMs", "tries", "forMs"]);
  const tries = given.forMs === undefined ? defaults.tries : Number.MAX_SAFE_INTEGER;
  const maxMs = Math.max(defaults.maxMs, given.initialMs ?? 0);
  const retries = withDefaults({ ...defaults, tries, maxMs }, given as Partial<Retries>);
  for (const name of ["initialMs", "maxMs", "forMs"] as const)
    checkWhole(`retry.${name} of ${what}`, retries[name], delayMsMax);
  checkWhole(`retry.tries of ${what}`, retries.tries, Number.MAX_SAFE_INTEGER);
  if (!(retries.factor >= 1)) throw new RangeError(`retry.factor of ${what} must be at least 1`);
  return retries;
}

/** The wait before the next attempt, or undefined if there is to be none. Up to half of a backoff is left out at random. */
export function retryDelayMs(
  { initialMs, factor, maxMs, tries, forMs }: Retries,
  failed: { attempt: number; ageMs: number; error: unknown },
  random: () => number,
): number | undefined {
  const { attempt, ageMs, error } = failed;
  // A header that is absent gives 0, and one that is a date NaN.
  const named = error instanceof RetryAfter && error.ms > 0 ? error.ms : undefined;
  const ms = Math.ceil(named ?? (Math.min(maxMs, initialMs * factor ** (attempt - 1)) * (1 + random())) / 2);
  return attempt < tries && ageMs + ms <= forMs ? ms : undefined;
}
