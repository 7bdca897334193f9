import { findJsonLoss } from "#client/exact-json";
import { pause } from "#client/runtime";
import { encodeValue, encodeWrapped } from "#client/transit/json-values";
import { type CommandOutcome, RealmError } from "#client/transit/outcomes";
import type { EffectRecord } from "#client/transit/workflows/step-results";
import type { OperationInput } from "#protocol/transit/commands";
import type { EffectReference, EffectStatus } from "#protocol/transit/effects";
import type { WorkerContext } from "../context.ts";
import { reasonOf, withinTime } from "../user-code.ts";
import { type EffectAttempt, EffectFailed } from "./effect.ts";
import { type Retries, retryDelayMs } from "./retries.ts";
import { Slots } from "./slots.ts";

/** As many of the longest references as fit a query. */
const attemptsAskedMax = 20;

/** How an effect ended. `value` is an `EffectRecord` in hex, of any length. */
export interface Ending {
  status: EffectStatus;
  value: string;
}

/** An effect or a step, with the code that makes an attempt at it. */
export interface Job {
  /** Names it in reports. */
  what: string;
  tag: string | undefined;
  /** Undefined unless it is idempotent. */
  retries: Retries | undefined;
  timeoutMs: number;
  run(attempt: Pick<EffectAttempt, "attempt" | "signal">): unknown;
  /** Records the ending together with its source's next turn. If it answers false, the ending goes to the inbox. */
  deliver?(attempt: number, ending: Ending): Promise<boolean>;
  /** Told of an ending that went to the inbox. */
  concluded?(ending: Ending): void;
}

/** An attempt that the realm has recorded. `ageMs` is the time since the effect's first. */
export interface Recorded {
  effect: EffectReference;
  attempt: number;
  ageMs: number;
}

/** A slot, and the right to speak for one effect, from before its attempt is recorded. */
export interface Claim {
  /** Makes the attempt, records what came of it, and gives up the claim. It never rejects. */
  make(job: Job, attempt: number, ageMs: number): Promise<void>;
  giveUp(): void;
}

interface Running extends Omit<Recorded, "ageMs"> {
  since: number;
  abort: AbortController;
}

export function keyOf(effect: EffectReference): string {
  return "output" in effect ? String(effect.output) : `${effect.step.pid}/${effect.step.step}`;
}

/** The effect has ended, or another worker has made a later attempt. */
export function isOvertaken(sent: CommandOutcome): boolean {
  return sent.outcome === "rejected" && ["OutputNotFound", "StaleAttempt"].includes(sent.error.code);
}

export function endingOf(status: EffectStatus, record: EffectRecord): Ending {
  return { status, value: encodeValue(record, "the reason") };
}

/** Makes one kind's attempts, and records how they end. Between attempts an effect waits in the realm, not here. */
export class Attempts {
  readonly #context: WorkerContext;
  readonly #kind: string;
  readonly #slots: Slots;
  readonly #claimed = new Set<string>();
  /** Claims that have ended during the poll that is under way, which may still show them. */
  readonly #ended = new Set<string>();
  #isPolling = false;
  readonly #running = new Set<Running>();
  #onIdle: (() => void) | undefined;

  constructor(context: WorkerContext, kind: string, slots: number) {
    this.#context = context;
    this.#kind = kind;
    this.#slots = new Slots(slots);
  }

  /** Undefined if no slot is free. */
  claimNow(effect: EffectReference): Claim | undefined {
    if (this.#context.isStopping || this.#claimed.has(keyOf(effect))) return undefined;
    const free = this.#slots.takeNow();
    return free && this.#claim(effect, free);
  }

  /** Undefined if the effect is in hand already. */
  async claim(effect: EffectReference): Promise<Claim | undefined> {
    const free = await this.#slots.take();
    if (!this.#claimed.has(keyOf(effect))) return this.#claim(effect, free);
    free();
    return undefined;
  }

  /** Runs a poll, and answers whether an effect was in hand at any time during it. */
  async during<Found>(poll: () => Promise<Found>): Promise<[Found, (effect: EffectReference) => boolean]> {
    this.#ended.clear();
    this.#isPolling = true;
    try {
      return [await poll(), (effect) => this.#claimed.has(keyOf(effect)) || this.#ended.has(keyOf(effect))];
    } finally {
      this.#isPolling = false;
    }
  }

  #claim(effect: EffectReference, free: () => void): Claim {
    const key = keyOf(effect);
    this.#claimed.add(key);
    const giveUp = (): void => {
      free();
      this.#claimed.delete(key);
      if (this.#isPolling) this.#ended.add(key);
      if (this.#claimed.size === 0) this.#onIdle?.();
    };
    const make = async (job: Job, attempt: number, ageMs: number): Promise<void> => {
      const { clock } = this.#context.runtime;
      const since = clock.now();
      const result = await this.#run(job, { effect, attempt, since, abort: new AbortController() });
      // The next step may want the slot, and is begun as this one is recorded.
      free();
      const recorded = { effect, attempt, ageMs: ageMs + clock.now() - since };
      if ("error" in result) await this.doubt(job, recorded, result.error);
      else await this.#end(job, recorded, result);
    };
    return {
      giveUp,
      make: (job, attempt, ageMs) =>
        make(job, attempt, ageMs)
          .catch((error: unknown) => this.#context.report(`cannot record ${job.what}`, error))
          .finally(giveUp),
    };
  }

  /** An `error` means that the attempt may or may not have had its effect. */
  async #run(job: Job, running: Running): Promise<Ending | { error: unknown }> {
    const context = this.#context;
    const { attempt, abort, since } = running;
    const { metrics, runtime } = context;
    const kind = this.#kind;
    let result: Ending | { error: unknown };
    this.#running.add(running);
    metrics.running.inc({ kind });
    try {
      const value = await withinTime(
        job.run({ attempt, signal: abort.signal }),
        job.timeoutMs,
        runtime.clock,
      );
      result = endingWith(job, value, "step" in running.effect);
    } catch (error) {
      const isFailure = error instanceof EffectFailed;
      if (!isFailure && !abort.signal.aborted)
        context.report(`attempt ${attempt} at ${job.what} is in doubt`, error);
      abort.abort(error);
      result = isFailure ? endingOf("failed", { tag: job.tag, reason: reasonOf(error) }) : { error };
    }
    this.#running.delete(running);
    metrics.running.dec({ kind });
    metrics.attempts.inc({ kind, outcome: "error" in result ? "unknown" : result.status });
    metrics.attemptSeconds.observe({ kind }, (runtime.clock.now() - since) / 1000);
    return result;
  }

  /** Plans the next attempt after one that left doubt, or else ends the effect as unknown. */
  async doubt(job: Job, recorded: Recorded, error: unknown): Promise<void> {
    const context = this.#context;
    const { effect, attempt } = recorded;
    const reason = reasonOf(error);
    const delayMs = job.retries && retryDelayMs(job.retries, { ...recorded, error }, context.runtime.random);
    if (delayMs !== undefined) {
      const defer = (ms: number): Promise<string | undefined> =>
        this.#insist(() => ({ defer: { effect, attempt, after_ms: ms, error: reason } }));
      let refusal = await defer(delayMs);
      if (refusal === "ClockNotEnabled") {
        // The realm's maintenance is off, so the wait has to be here.
        await context.rest(delayMs);
        refusal = await defer(0);
      }
      if (refusal === undefined) return;
    }
    await this.#end(job, recorded, endingOf("unknown", { tag: job.tag, reason }));
  }

  async #end(job: Job, recorded: Recorded, ending: Ending): Promise<void> {
    if (await job.deliver?.(recorded.attempt, ending)) return;
    await this.conclude(recorded, ending);
    job.concluded?.(ending);
  }

  async conclude({ effect, attempt }: Omit<Recorded, "ageMs">, { status, value }: Ending): Promise<void> {
    await this.#insist(async () => ({
      conclude: { effect, attempt, status, value: await this.#context.values.store(value) },
    }));
  }

  /**
   * What came of an attempt exists only here, so it is offered until the realm answers. A repeat is overtaken by
   * its own success. Answers the code with which a deferral was turned down, if it was.
   */
  async #insist(build: () => OperationInput | Promise<OperationInput>): Promise<string | undefined> {
    const context = this.#context;
    for (let failures = 1; ; failures++) {
      try {
        const sent = await context.realm.operate(await build());
        if (sent.outcome === "accepted" || isOvertaken(sent)) return undefined;
        const { code } = sent.error;
        if (["EffectCancelled", "EffectNotRepeatable", "ClockNotEnabled"].includes(code)) return code;
        throw new RealmError(sent.error);
      } catch (error) {
        context.report(`cannot record a result among the effects of ${this.#kind}`, error);
      }
      if (context.isStopping) return undefined;
      await context.backOff(failures);
    }
  }

  /** Aborts attempts that are no longer wanted. Ends when the worker is stopping and every claim has ended. */
  async watch(): Promise<void> {
    const context = this.#context;
    while (!context.isStopping || this.#claimed.size > 0) {
      const idle = new AbortController();
      this.#onIdle = () => context.isStopping && idle.abort();
      if (context.isStopping) await pause(context.runtime.clock, context.heartbeatMs, idle.signal);
      else await context.rest(context.heartbeatMs);
      // Most attempts end sooner than it would pay to ask about them.
      const askedBefore = context.runtime.clock.now() - context.heartbeatMs / 2;
      await this.abortUnwanted(({ since }) => since < askedBefore);
    }
  }

  /** An aborted attempt is still waited for, since it may yet tell how it ended. It never rejects. */
  async abortUnwanted(isSuspect: (running: Running) => boolean): Promise<void> {
    const suspects = [...this.#running].filter(
      (running) => !running.abort.signal.aborted && isSuspect(running),
    );
    try {
      while (suspects.length > 0) {
        const asked = suspects.splice(0, attemptsAskedMax);
        const attempts = asked.map(({ effect, attempt }) => ({ effect, attempt }));
        const { wanted } = (await this.#context.realm.query("attempts", { attempts })).body;
        for (const [index, running] of asked.entries())
          if (wanted[index] === false && this.#running.has(running))
            running.abort.abort(new Error("it was cancelled"));
      }
    } catch (error) {
      this.#context.report(`cannot look for cancelled effects of ${this.#kind}`, error);
    }
  }
}

/** It has happened, whether or not its result can be stored. */
function endingWith({ tag }: Job, value: unknown, isStep: boolean): Ending {
  try {
    return { status: "ok", value: encodeWrapped({ tag }, "value", value, "its result") };
  } catch (error) {
    const reason = reasonOf(error);
    // A handler may take `failed` for "nothing happened", and has always been told `unknown` of what is not JSON.
    const isUnknown = !isStep && findJsonLoss(value) !== undefined;
    return isUnknown ? endingOf("unknown", { tag, reason }) : endingOf("failed", { tag, reason, ran: true });
  }
}
