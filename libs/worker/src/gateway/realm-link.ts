import type { SendOutcome } from "#client/transit/keyed";
import { RealmError } from "#client/transit/outcomes";
import type { Realm } from "#client/transit/realm";
import type { RunResult } from "#client/transit/workflows/run";
import { transitLimits } from "#protocol/transit/limits";
import { type ContextOptions, WorkerContext } from "../context.ts";

/** What the operator must hear of. Any other failure is the caller's business. */
const troubles = new Set(["AccessDenied", "Unreachable", "InvalidResponse", "AuthorityUnavailable"]);

/**
 * The gateway's two sessions. A principal's operations wait while one of its large values is staged, so large
 * bodies have a session to themselves.
 */
export class RealmLink {
  readonly #small: WorkerContext;
  readonly #large: WorkerContext;
  readonly #waits = new Set<() => void>();
  #isStopping = false;

  static async open(realm: Realm, options: ContextOptions): Promise<RealmLink> {
    return new RealmLink(await WorkerContext.open(realm, options), await WorkerContext.open(realm, options));
  }

  private constructor(small: WorkerContext, large: WorkerContext) {
    this.#small = small;
    this.#large = large;
  }

  report(what: string, cause?: unknown): void {
    this.#small.report(what, cause);
  }

  /** `submit` may be called twice, so what it submits must have a key. */
  write(bodyBytes: number, submit: (realm: Realm) => Promise<SendOutcome>): Promise<SendOutcome> {
    // A webhook's headers go with its body, so there is room left for those.
    return this.#use(bodyBytes > transitLimits.valueBytesMax / 2 ? this.#large : this.#small, submit);
  }

  read(ask: (realm: Realm) => Promise<RunResult<unknown>>): Promise<RunResult<unknown>> {
    return this.#use(this.#small, ask);
  }

  /** Gives up when the gateway stops, so that no wait holds that up. */
  wait<Result>(result: Promise<Result>): Promise<Result | { outcome: "waiting" }> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => resolve({ outcome: "waiting" });
      this.#waits.add(giveUp);
      result.then(resolve, reject).finally(() => this.#waits.delete(giveUp));
      if (this.#isStopping) giveUp();
    });
  }

  endWaits(): void {
    this.#isStopping = true;
    for (const giveUp of this.#waits) giveUp();
  }

  async close(): Promise<void> {
    await Promise.all([this.#small, this.#large].map((context) => context.stop(async () => {})));
  }

  /** A session ends after an idle day, and in a restore. The request that finds that out is made again in a new one. */
  async #use<Result extends SendOutcome | RunResult<unknown>>(
    context: WorkerContext,
    act: (realm: Realm) => Promise<Result>,
  ): Promise<Result> {
    const { realm } = context;
    const result = await act(realm);
    const error = "error" in result && result.outcome !== "failed" ? result.error : undefined;
    if (!error || !troubles.has(error.code) || context.isStopping) return result;
    await context.recover("the gateway's request failed", new RealmError(error));
    return context.realm === realm ? result : act(context.realm);
  }
}
