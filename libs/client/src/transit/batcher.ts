import { type Invalid, invalid, malformed } from "#protocol/transit/canonical";
import { type Operation, type OperationInput, operation } from "#protocol/transit/commands";
import { transitLimits } from "#protocol/transit/limits";
import type { RealmLink } from "./link.ts";
import { type CommandOutcome, itemOutcome } from "./outcomes.ts";
import { overloaded, type Sequencer, waitingMax } from "./sequencer.ts";

const batchLimits = {
  /** What the longest realm name, counters and nonce leave of a request for its items. */
  bytesMax: transitLimits.canonicalBytesMax - 320,
  itemsMax: transitLimits.batchItemsMax,
  /** Batches in flight past which one that has room waits to fill. Two keep both ends busy. */
  partialInFlightMax: 2,
  fullInFlightMax: 8,
} as const;

export interface CheckedOperation {
  ok: true;
  value: Operation;
  /** Its share of a batch's canonical text. */
  bytes: number;
}

const utf8 = new TextEncoder();

/** Checks an operation by itself, so that a bad one cannot spoil the batch that it would join. */
export function checkOperation(input: OperationInput): CheckedOperation | Invalid {
  const parsed = operation.safeParse(input);
  if (!parsed.success) return malformed(parsed.error);
  const bytes = utf8.encode(JSON.stringify(parsed.data)).length + 1;
  if (bytes <= batchLimits.bytesMax) return { ok: true, value: parsed.data, bytes };
  return invalid(
    "RequestTooLarge",
    `the operation takes ${bytes} bytes, and the limit is ${batchLimits.bytesMax}`,
  );
}

interface Group {
  items: Operation[];
  bytes: number;
  since: number;
  resolve(outcomes: CommandOutcome[]): void;
  reject(error: unknown): void;
}

/** Lets concurrent operations share a signature and a request. Nothing waits on a timer, and order is kept. */
export class Batcher {
  readonly #link: RealmLink;
  readonly #sequencer: Sequencer;
  readonly #waiting: Group[] = [];
  #inFlight = 0;
  #isDispatchDue = false;

  constructor(link: RealmLink, sequencer: Sequencer) {
    this.#link = link;
    this.#sequencer = sequencer;
  }

  /** The operations travel in one batch, side by side. */
  submit(operations: readonly CheckedOperation[]): Promise<CommandOutcome[]> {
    const items = operations.map(({ value }) => value);
    const bytes = operations.reduce((sum, next) => sum + next.bytes, 0);
    if (!fits(items.length, bytes) || items.some((item) => "turn" in item && item.turn.blocks.length > 0)) {
      throw new RangeError("operations that travel together must fit one batch, and have no blocks");
    }
    if (items.length === 0 || this.#waiting.length >= waitingMax)
      return Promise.resolve(items.map(overloaded));
    if (!this.#isDispatchDue) {
      this.#isDispatchDue = true;
      Promise.resolve().then(() => this.#dispatch());
    }
    const since = this.#link.runtime.clock.now();
    return new Promise((resolve, reject) => this.#waiting.push({ items, bytes, since, resolve, reject }));
  }

  #dispatch(): void {
    this.#isDispatchDue = false;
    this.#expire();
    while (this.#waiting.length > 0 && this.#inFlight < batchLimits.fullInFlightMax) {
      const count = this.#groupsThatFit();
      if (count === this.#waiting.length && this.#inFlight >= batchLimits.partialInFlightMax) return;
      this.#send(this.#waiting.splice(0, count));
    }
  }

  /** Behind batches that each run to their deadline, a long queue would outlast any caller. */
  #expire(): void {
    const { runtime, policy } = this.#link;
    const oldest = runtime.clock.now() - policy.retryForMs - policy.attemptMsMax;
    const fresh = this.#waiting.findIndex(({ since }) => since >= oldest);
    for (const group of this.#waiting.splice(0, fresh < 0 ? this.#waiting.length : fresh)) {
      group.resolve(group.items.map(overloaded));
    }
  }

  #groupsThatFit(): number {
    let items = 0;
    let bytes = 0;
    const firstLeftOut = this.#waiting.findIndex((group) => {
      items += group.items.length;
      bytes += group.bytes;
      return !fits(items, bytes);
    });
    return firstLeftOut < 0 ? this.#waiting.length : firstLeftOut;
  }

  async #send(groups: Group[]): Promise<void> {
    this.#inFlight++;
    try {
      const batch = { items: groups.flatMap(({ items }) => items), nonce: this.#link.nonce() };
      const { outcome, sent } = await this.#sequencer.submit({ batch });
      let item = 0;
      for (const group of groups) group.resolve(group.items.map(() => itemOutcome(outcome, sent, item++)));
    } catch (error) {
      for (const group of groups) group.reject(error);
    }
    this.#inFlight--;
    this.#dispatch();
  }
}

export function fits(items: number, bytes: number): boolean {
  return items <= batchLimits.itemsMax && bytes <= batchLimits.bytesMax;
}
