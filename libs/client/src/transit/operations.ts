import type { Invalid } from "#protocol/transit/canonical";
import type { OperationInput } from "#protocol/transit/commands";
import { Batcher, type CheckedOperation, checkOperation } from "./batcher.ts";
import type { RealmLink } from "./link.ts";
import { type CommandOutcome, RealmError, rejection, rejectionOf } from "./outcomes.ts";
import type { Sequencer } from "./sequencer.ts";

/** Hands operations to the batcher in the order of the calls, though some must first learn the time. */
export class Operations {
  readonly #link: RealmLink;
  readonly #batcher: Batcher;
  /** Set while an operation waits for the time. Later ones wait on it too, or they would overtake that one. */
  #timing: Promise<number> | undefined;

  constructor(link: RealmLink, sequencer: Sequencer) {
    this.#link = link;
    this.#batcher = new Batcher(link, sequencer);
  }

  async submit(input: OperationInput): Promise<CommandOutcome> {
    const checked = checkOperation(input);
    const submit = (): Promise<CommandOutcome> => this.#submit(checked);
    return this.#timing ? this.#timing.then(submit, submit) : submit();
  }

  /** For operations that must be in the same batch, as one process's successive turns must. */
  submitTogether(operations: readonly CheckedOperation[]): Promise<CommandOutcome[]> {
    return this.#batcher.submit(operations);
  }

  /** For an operation that names the cluster's time. */
  async submitOnTime(build: (now: number) => OperationInput): Promise<CommandOutcome> {
    const submit = (now: number): Promise<CommandOutcome> => this.#submit(checkOperation(build(now)));
    const now = this.#timing ? undefined : this.#link.endpoint.clusterClock.now();
    if (now !== undefined) return submit(now);
    if (!this.#timing) {
      const end = (): void => {
        this.#timing = undefined;
      };
      this.#timing = this.#link.time();
      this.#timing.then(end, end);
    }
    return this.#timing.then(submit, (error: unknown) => {
      if (error instanceof RealmError) return rejection(error);
      throw error;
    });
  }

  async #submit(operation: CheckedOperation | Invalid): Promise<CommandOutcome> {
    if (!operation.ok) return rejectionOf(operation);
    return (await this.#batcher.submit([operation]))[0] as CommandOutcome;
  }
}
