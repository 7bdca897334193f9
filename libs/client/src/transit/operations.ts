import { type Invalid, invalid, malformed } from "#protocol/transit/canonical";
import { type Operation, type OperationInput, operation } from "#protocol/transit/commands";
import { transitLimits } from "#protocol/transit/limits";
import { Batcher, type BatchLimits } from "../batcher.ts";
import type { RealmApi } from "./api.ts";
import { LargeValues } from "./large-values.ts";
import { type CommandOutcome, itemOutcome, RealmError, rejection, rejectionOf } from "./outcomes.ts";
import { overloaded, type Sequencer } from "./sequencer.ts";

const batchLimits: BatchLimits = {
  itemsMax: transitLimits.batchItemsMax,
  /** The bytes that the longest realm name, counters and nonce leave of a request for its items. */
  sizeMax: transitLimits.canonicalBytesMax - 320,
  inFlightMax: 8,
  /** Two keep both ends busy. */
  partialInFlightMax: 2,
};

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
  if (bytes <= batchLimits.sizeMax) return { ok: true, value: parsed.data, bytes };
  return invalid(
    "RequestTooLarge",
    `the operation takes ${bytes} bytes, and the limit is ${batchLimits.sizeMax}`,
  );
}

export const operationBytesMax = batchLimits.sizeMax;

export function fits(items: number, bytes: number): boolean {
  return items <= batchLimits.itemsMax && bytes <= batchLimits.sizeMax;
}

/** Lets concurrent operations share a signature and a request. Order is kept, though some must first learn the time. */
export class Operations {
  readonly values: LargeValues;
  readonly #api: RealmApi;
  readonly #batcher: Batcher<Operation[], CommandOutcome[]>;
  /** Set while an operation waits for the time, or for its blocks. Later ones wait on it too, or they would overtake that one. */
  #timing: Promise<number> | undefined;

  constructor(api: RealmApi, sequencer: Sequencer) {
    this.#api = api;
    this.values = new LargeValues(api, sequencer);
    this.#batcher = new Batcher({
      ...batchLimits,
      clock: api.runtime.clock,
      waitMsMax: api.policy.retryForMs + api.policy.attemptMsMax,
      // It batches whole commands, retries and all, since the signature fixes a batch's bytes.
      async send(groups) {
        const { outcome, sent } = await sequencer.submit({
          batch: { items: groups.flat(), nonce: api.nonce() },
        });
        let item = 0;
        return groups.map((group) => group.map(() => itemOutcome(outcome, sent, item++)));
      },
      overloaded: (group) => group.map(overloaded),
    });
  }

  async submit(input: OperationInput): Promise<CommandOutcome> {
    const checked = checkOperation(input);
    const submit = (): Promise<CommandOutcome> => this.#submit(checked);
    return this.#timing ? this.#timing.then(submit, submit) : submit();
  }

  /** For operations that must be in the same batch, as one process's successive turns must. */
  submitTogether(operations: readonly CheckedOperation[]): Promise<CommandOutcome[]> {
    const items = operations.map(({ value }) => value);
    const bytes = operations.reduce((sum, next) => sum + next.bytes, 0);
    if (!fits(items.length, bytes) || items.some((item) => "turn" in item && item.turn.blocks.length > 0)) {
      throw new RangeError("operations that travel together must fit one batch, and have no blocks");
    }
    if (items.length === 0) return Promise.resolve([]);
    return this.#batcher.submit(this.#api.identity.realm, items, items.length, bytes);
  }

  /** For an operation that names the cluster's time. */
  async submitOnTime(build: (now: number) => OperationInput): Promise<CommandOutcome> {
    const submit = (now: number): Promise<CommandOutcome> => this.#submit(checkOperation(build(now)));
    const now = this.#timing ? undefined : this.#api.endpoint.clusterTime();
    if (now !== undefined) return submit(now);
    return (this.#timing ?? this.#holdUntil(this.#api.time())).then(submit, (error: unknown) => {
      if (error instanceof RealmError) return rejection(error);
      throw error;
    });
  }

  /**
   * What to put in the next operation for this value: itself, or a reference. In that case operations wait until
   * it is staged. If that fails, the realm rejects the operation.
   */
  carry(value: string): string {
    if (value.length <= 2 * transitLimits.valueBytesMax) return value;
    const { reference, staged } = this.values.stage(value);
    this.#holdUntil(Promise.allSettled([this.#timing, staged]).then(() => this.#api.time()));
    return reference;
  }

  #holdUntil(timing: Promise<number>): Promise<number> {
    const end = (): void => {
      if (this.#timing === timing) this.#timing = undefined;
    };
    this.#timing = timing;
    timing.then(end, end);
    return timing;
  }

  async #submit(operation: CheckedOperation | Invalid): Promise<CommandOutcome> {
    if (!operation.ok) return rejectionOf(operation);
    return (await this.submitTogether([operation]))[0] as CommandOutcome;
  }
}
