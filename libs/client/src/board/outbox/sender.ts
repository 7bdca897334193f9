// Tabs elect no leader. Any may send the first write, since all copies have one key and one stored time, and none sends
// the second until the first has an outcome in the storage. Taking turns only saves requests.
import type { BoardError, BoardErrorTag } from "#protocol/board/errors";
import { backoffMs } from "../../retry.ts";
import { pause } from "../../runtime.ts";
import type { BoardLink } from "../link.ts";
import { ReadError } from "../replies.ts";
import {
  type Contents,
  type Entry,
  end,
  giveUp,
  type OutboxOutcome,
  type RoundTrip,
  stamp,
} from "./contents.ts";
import { problemOf, type Queue } from "./queue.ts";

/** A tab leaves another's write alone for this long, and up to as long again, in case that tab is still open. */
export const takeoverMs = 1000;

/** No retry cures these, and a refusal is not an outcome, so the write is resolved. */
const lastingRefusals: BoardErrorTag[] = ["InvalidInput", "PayloadTooLarge", "Forbidden"];

export interface SenderOptions {
  /** Each of its calls makes one attempt. */
  link: BoardLink;
  queue: Queue;
  signal: AbortSignal;
  /** Whether this tab made the write. */
  isOwn(key: string): boolean;
  /** Is told why the writes are held up, and then `undefined` once they are not. */
  onProblem(problem: BoardError | undefined): void;
}

/** Sends an outbox's writes, one at a time, until the signal aborts. */
export class Sender {
  readonly #options: SenderOptions;
  /** The key of a write that this tab sends without waiting for others. At first, that is any write. */
  #taken: string | undefined;

  constructor(options: SenderOptions) {
    this.#options = options;
  }

  async run(): Promise<void> {
    const { link, signal, onProblem } = this.#options;
    const { policy, runtime } = link.api;
    for (let failures = 0; !signal.aborted; ) {
      const problem = await this.#step(failures > 0 || this.#taken === undefined).catch(problemOf);
      onProblem(problem);
      failures = problem ? failures + 1 : 0;
      if (!problem) continue;
      await pause(runtime.clock, backoffMs(failures, policy, runtime.random), signal);
    }
  }

  /** Returns what kept it from making progress. */
  async #step(mustRead: boolean): Promise<BoardError | undefined> {
    const { queue, isOwn, onProblem } = this.#options;
    if (mustRead) await queue.refresh();
    const [first] = queue.contents.pending;
    if (!first || (this.#taken !== undefined && first.key !== this.#taken && !isOwn(first.key))) {
      onProblem(undefined);
      await this.#untilFirstChanges();
      this.#taken = first?.key ?? "";
      return undefined;
    }
    this.#taken = first.key;
    if (first.write.sentAt !== undefined) return this.#send(first);
    const trip = await this.#roundTrip();
    await queue.update((contents) => this.#stamp(contents, trip));
    return undefined;
  }

  /**
   * A time from before an outage could be older than the board's memory of keys once the outage ends. So the time is
   * one that the board has just told, to this token.
   */
  async #roundTrip(): Promise<RoundTrip> {
    const watermark = await this.#options.link.head().catch((error: unknown) => {
      // The board rejects each write then, which the application must hear of.
      if (error instanceof ReadError && error._tag === "BoardDeleted") return 0;
      throw error;
    });
    const trip = this.#justShown(watermark);
    if (trip) return trip;
    throw new ReadError({ _tag: "NodeUnavailable", message: "The reply did not tell the cluster's time." });
  }

  #justShown(watermark: number): RoundTrip | undefined {
    const time = this.#options.link.api.endpoint.clusterTime();
    return time === undefined ? undefined : { time, watermark };
  }

  /** A write that is stamped and then left lying could outlast the board's memory. */
  #stamp(contents: Contents, trip: RoundTrip): void {
    if (!this.#options.signal.aborted) stamp(contents, trip);
  }

  async #send({ key, write, after = 0, givenUp }: Entry): Promise<BoardError | undefined> {
    const { link, queue } = this.#options;
    const result = await (givenUp ? link.writer.resolveOwn(write) : link.writer.send(link.board, write));
    if (result.outcome === "uncertain" && result.error._tag !== "HistoryReclaimed") {
      const { error } = result;
      if (!givenUp && lastingRefusals.includes(error._tag))
        await queue.update((contents) => giveUp(contents, key, error));
      return error;
    }

    const outcome: OutboxOutcome =
      result.outcome === "accepted"
        ? result
        : { outcome: result.outcome, error: (result.error._tag === "KeyClosed" && givenUp) || result.error };
    const trip = this.#justShown(result.outcome === "accepted" ? result.value.seq : after);
    this.#taken = await queue.update((contents) => {
      if (!end(contents, key, outcome)) return key;
      if (trip) this.#stamp(contents, trip);
      return contents.pending[0]?.key ?? key;
    });
    return undefined;
  }

  /** Or until it is time to take the first write over. */
  #untilFirstChanges(): Promise<void> {
    const { link, queue, signal } = this.#options;
    const { clock, random } = link.api.runtime;
    const key = queue.contents.pending[0]?.key;
    return new Promise((resolve) => {
      const wake = (): void => {
        stopListening();
        stopTimer?.();
        signal.removeEventListener("abort", wake);
        resolve();
      };
      const stopListening = queue.onChange(() => queue.contents.pending[0]?.key !== key && wake());
      // An idle outbox has no timer, so that it lets a program end.
      const stopTimer = key === undefined ? undefined : clock.after(takeoverMs * (1 + random()), wake);
      signal.addEventListener("abort", wake);
      if (signal.aborted) wake();
    });
  }
}
