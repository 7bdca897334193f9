import { transitLimits } from "#protocol/transit/limits";
import { type ReplyStatus, type SendReference, sendReference } from "#protocol/transit/processes";
import { waitingMax } from "../batcher.ts";
import type { RealmApi } from "./api.ts";
import { RealmError, type RealmFailure } from "./outcomes.ts";

const watchLimits = {
  sendsMax: 240,
  /** What a query leaves for its references. That many sends fit, but runs have names. */
  bytesMax: transitLimits.canonicalBytesMax - 320,
  /** Each holds one of a node's wait slots. */
  pollsMax: 2,
  /** How long past two round trips a new send waits for a poll to end, before one is cut short to take it in. */
  joinMsMax: 15,
  /** The wait of a poll while other sends queue for their turn. */
  crowdedWaitMs: 50,
} as const;

/** The latest that is known of a send. `error` says why no more could be learnt. */
export interface Watched {
  reference: SendReference;
  status: ReplyStatus | undefined;
  error?: RealmFailure;
}

interface Watch extends Watched {
  isOver: boolean;
  end(error?: RealmFailure): void;
}

/** Lets every wait for a reply share a few long polls. */
export class ReplyWatcher {
  readonly #api: RealmApi;
  #waiting: Watch[] = [];
  readonly #polls = new Set<AbortController>();
  #watches = 0;
  #isDispatchDue = false;
  #stopJoinTimer: (() => void) | undefined;

  constructor(api: RealmApi) {
    this.#api = api;
  }

  /** Resolves when the input is consumed, blocked or gone, or else after `timeoutMs`. */
  watch(reference: SendReference, timeoutMs: number): Promise<Watched> {
    // Checked here, since the query that it would spoil is shared with other waits.
    if (!sendReference.safeParse(reference).success) {
      throw new TypeError("expected the `value` of an accepted send, or the `sent` of a result");
    }
    if (this.#watches >= waitingMax) {
      const error = { code: "Overloaded", message: `${waitingMax} replies are awaited already.` } as const;
      return Promise.resolve({ reference, status: undefined, error });
    }
    this.#watches++;
    return new Promise((resolve) => {
      const end = (error?: RealmFailure): void => {
        if (watch.isOver) return;
        watch.isOver = true;
        stopTimer();
        this.#watches--;
        resolve({ reference: watch.reference, status: watch.status, error });
      };
      const watch: Watch = { reference, status: undefined, isOver: false, end };
      const stopTimer = this.#api.runtime.clock.after(timeoutMs, () => end());
      this.#waiting.push(watch);
      if (this.#isDispatchDue) return;
      this.#isDispatchDue = true;
      Promise.resolve().then(() => this.#takeInNew());
    });
  }

  #takeInNew(): void {
    this.#isDispatchDue = false;
    this.#dispatch();
    if (this.#waiting.length === 0) return;
    const joinMs = watchLimits.joinMsMax + 2 * this.#api.roundTripMs;
    // The oldest always runs to its end, or steady sends on a slow network would let none finish.
    this.#stopJoinTimer ??= this.#api.runtime.clock.after(joinMs, () => [...this.#polls].at(-1)?.abort());
  }

  #dispatch(): void {
    while (this.#waiting.length > 0 && this.#polls.size < watchLimits.pollsMax) {
      this.#stopJoinTimer?.();
      this.#stopJoinTimer = undefined;
      const watches = this.#waiting.splice(0, countThatFit(this.#waiting)).filter(({ isOver }) => !isOver);
      if (watches.length > 0) this.#poll(watches);
    }
  }

  async #poll(watches: Watch[]): Promise<void> {
    const poll = new AbortController();
    this.#polls.add(poll);
    const ms = this.#waiting.length > 0 ? watchLimits.crowdedWaitMs : transitLimits.waitMsMax;
    try {
      const sends = watches.map(({ reference }) => reference);
      // No realm is at position 0, so the node waits only if it has nothing to tell.
      const options = { wait: { position: 0, ms }, signal: poll.signal };
      const { body, position } = await this.#api.query("replies", { sends }, options);
      for (const [index, watch] of watches.entries()) learn(watch, body.replies[index], position);
    } catch (error) {
      if (!(error instanceof RealmError)) throw error;
      if (!poll.signal.aborted)
        for (const watch of watches) watch.end({ code: error.code, message: error.message });
    }
    this.#polls.delete(poll);
    this.#waiting = this.#waiting.concat(watches.filter(({ isOver }) => !isOver));
    this.#dispatch();
  }
}

function countThatFit(watches: readonly Watch[]): number {
  let bytes = 0;
  const firstLeftOut = watches.findIndex(({ reference }, index) => {
    bytes += bytesAtMost(reference);
    return index === watchLimits.sendsMax || bytes > watchLimits.bytesMax;
  });
  return firstLeftOut < 0 ? watches.length : firstLeftOut;
}

function bytesAtMost(reference: SendReference): number {
  // A UTF-16 unit takes at most three bytes.
  if ("run" in reference) return 32 + reference.run.kind.length + 3 * reference.run.key.length;
  return "input_at" in reference ? 97 : 66;
}

function learn(watch: Watch, status: ReplyStatus | undefined, position: number): void {
  if (status === undefined || "unsent" in status) return;
  watch.status = status;
  if ("queued" in status) {
    // A sequence names a send only while the realm keeps its outcome.
    const { pid, number, failure } = status.queued;
    if (!("input_at" in watch.reference)) watch.reference = { input_at: { pid, number, position } };
    if (failure === null) return;
  }
  if ("running" in status && status.running.failure === null) return;
  watch.end();
}
