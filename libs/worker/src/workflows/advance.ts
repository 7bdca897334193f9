import type { LargeValues } from "#client/transit/large-values";
import { operationBytesMax } from "#client/transit/operations";
import { transitLimits } from "#protocol/transit/limits";
import type { Advance, StepAction } from "#protocol/transit/runs";
import { untag } from "#protocol/transit/values";
import type { Claim } from "../effects/attempts.ts";
import type { Execution } from "./execution.ts";

export const advanceLimits = {
  /** A longer value is staged, so that any one step fits a command, and most commands have room for several. */
  inlineBytesMax: 2048,
  /** What a command leaves for its ends, its begins and its result. */
  bytesMax: operationBytesMax - 400,
  itemsMax: transitLimits.turnOutputsMax,
} as const;

export function bytesOf(part: object): number {
  return Buffer.byteLength(JSON.stringify(part)) + 1;
}

/** What a run's code does with the outcomes that it has, as far as one command can hold it. */
export class AdvanceDraft {
  readonly begins: Advance["begins"] = [];
  /** By step: the attempts that the command records, and that are to be made once it is accepted. */
  readonly claims = new Map<string, Claim>();
  finish: Execution["ending"];
  /** Some was left out for want of room, so another turn must follow. */
  isFull = false;
  readonly #values: LargeValues;
  readonly #claim: (step: string) => Claim | undefined;
  #bytes: number;

  constructor(values: LargeValues, bytesTaken: number, claim: (step: string) => Claim | undefined) {
    this.#values = values;
    this.#bytes = bytesTaken;
    this.#claim = claim;
  }

  async fill(execution: Execution, now: number): Promise<void> {
    // A step can end as it begins, as a wait does whose signal came early.
    do {
      await execution.run(now);
      await this.#beginSteps(execution);
    } while (execution.hasWork);
    const { ending } = execution;
    if (!ending || !execution.hasBegunAll) return;
    ending.value = await this.#values.store(ending.value, advanceLimits.inlineBytesMax);
    if (!this.#takeRoom(ending)) return;
    this.finish = ending;
    // The end would cancel these at once.
    this.giveUp();
    for (const begin of this.begins) {
      const { action } = begin;
      if (action && ("effect" in action || ("child" in action && !action.child.detached)))
        begin.action = null;
    }
  }

  giveUp(): void {
    for (const claim of this.claims.values()) claim.giveUp();
    this.claims.clear();
  }

  async #beginSteps(execution: Execution): Promise<void> {
    for (let next = execution.nextToBegin(); next && !this.isFull; next = execution.nextToBegin()) {
      const { id: step, action = null } = next;
      if (action && !("effect" in action)) await this.#stage(action);
      const begin = { step, note: JSON.stringify(next.note), action };
      this.isFull = this.begins.length === advanceLimits.itemsMax;
      if (!this.#takeRoom(begin)) return;
      if (action && "effect" in action && !action.effect.limit) {
        const claim = this.#claim(step);
        if (claim) this.claims.set(step, claim);
        action.effect.attempt = claim !== undefined;
      }
      this.begins.push(begin);
      execution.begin(next, begin);
    }
  }

  async #stage(action: Exclude<StepAction, { effect: unknown }>): Promise<void> {
    const store = (value: string): Promise<string> => this.#values.store(value, advanceLimits.inlineBytesMax);
    if ("board" in action) {
      action.board.mutation = await store(action.board.mutation);
    } else {
      const { body } = untag(action);
      body.value = await store(body.value);
    }
  }

  #takeRoom(part: object): boolean {
    this.#bytes += bytesOf(part);
    this.isFull ||= this.#bytes > advanceLimits.bytesMax;
    return !this.isFull;
  }
}
