import type { Outcome } from "#protocol/outcome";
import { checkOptions, withDefaults } from "./options.ts";
import { pause, type Runtime } from "./runtime.ts";

export interface RetryPolicy {
  /** No attempt starts later than this after the first. 0 means one attempt. */
  retryForMs: number;
  attemptMsMax: number;
  backoffMsMin: number;
  backoffMsMax: number;
}

export const defaultRetryPolicy: RetryPolicy = {
  retryForMs: 30_000, // Outlasts a restart of the router or a failover of the journal.
  attemptMsMax: 15_000, // Above the longest query that a node allows by default.
  backoffMsMin: 20,
  backoffMsMax: 2000,
};

/** A time that is no number would pass every deadline, and so retry for ever. */
export function retryPolicyOf(given: Partial<RetryPolicy> = {}, defaults = defaultRetryPolicy): RetryPolicy {
  checkOptions("retry", given, ["retryForMs", "attemptMsMax", "backoffMsMin", "backoffMsMax"]);
  const policy = withDefaults(defaults, given);
  for (const [name, ms] of Object.entries(policy)) {
    if (typeof ms === "number" && !Number.isNaN(ms)) continue;
    throw new RangeError(`retry.${name} must be a number of milliseconds, not the ${typeof ms} ${ms}`);
  }
  return policy;
}

/** What one copy of a request proved. `once` is for a cause that the first retry must cure. */
export type Attempt<Value, Failure> =
  { outcome: "accepted"; value: Value } | { outcome: "rejected"; error: Failure } | Unsettled<Failure>;

export interface Unsettled<Failure> {
  outcome: "refused" | "uncertain";
  error: Failure;
  retry: "yes" | "once" | "no";
  /** How far the work that the request waits for has come. Whenever this changes, the time to retry starts afresh. */
  progress?: number;
}

/** Doubles with each failure in a row. Half is random, so that clients that failed together part. */
export function backoffMs(failures: number, policy: RetryPolicy, random: () => number): number {
  const ceiling = Math.min(policy.backoffMsMax, policy.backoffMsMin * 2 ** (failures - 1));
  return (ceiling * (1 + random())) / 2;
}

export function mayRetry(failed: Unsettled<unknown>, previous: Unsettled<unknown> | undefined): boolean {
  return failed.retry === "yes" || (failed.retry === "once" && previous?.retry !== "once");
}

interface RetryOptions {
  deadline?: number | undefined;
  otherCopies?: boolean | undefined;
  /** No attempt follows once it has aborted. */
  signal?: AbortSignal | undefined;
}

/**
 * Repeats `attempt` until it is settled, or more attempts cannot help. A refusal becomes a rejection only
 * if no other copy may have run, here or, as `otherCopies` says, elsewhere. One attempt is made whatever the deadline.
 */
export async function retry<Value, Failure>(
  { policy, runtime: { clock, random } }: { policy: RetryPolicy; runtime: Pick<Runtime, "clock" | "random"> },
  attempt: () => Promise<Attempt<Value, Failure>>,
  { deadline = clock.now() + policy.retryForMs, otherCopies = false, signal }: RetryOptions = {},
): Promise<Outcome<Value, Failure>> {
  let inDoubt = otherCopies;
  let previous: Unsettled<Failure> | undefined;
  let progress: number | undefined;
  for (let failures = 1; ; failures++) {
    const result = await attempt();
    if (result.outcome === "accepted" || result.outcome === "rejected") return result;
    inDoubt ||= result.outcome === "uncertain";
    if (result.progress !== undefined && result.progress !== progress) {
      progress = result.progress;
      deadline = Math.max(deadline, clock.now() + policy.retryForMs);
    }
    const waitMs = backoffMs(failures, policy, random);
    const goesOn = mayRetry(result, previous) && clock.now() + waitMs <= deadline;
    if (goesOn) await pause(clock, waitMs, signal);
    if (!goesOn || signal?.aborted)
      return { outcome: inDoubt ? "uncertain" : "rejected", error: result.error };
    previous = result;
  }
}
