import type { Ledger, Step, StepNote, StepOutcome, StepType } from "#client/transit/workflows/ledger";

/** These end without help from the rest of the run, so it can wait for them. */
const prompt = new Set<StepType>(["run", "board", "send", "start"]);
/** If a deploy has removed a run's last step, all that follow look added. After so many they are taken for its present. */
const inARowMax = 100;

/**
 * A deploy can add a step at a point that a run has long passed. Its outcome then comes before those that followed that
 * point. So the code gets its old outcomes in their old order, and each race keeps its winner.
 */
export class AddedSteps {
  /** The order of the last outcome that the code has had, but for those that it had ahead of their turn. */
  position = -1;
  readonly #ledger: Ledger;
  /** How many outcomes the ledger had before this replay. */
  readonly #replayed: number;
  /** Recorded steps that the code has neither asked for nor gone past, in the order in which they began. */
  readonly #ahead = new Set<Step>();
  /** Recorded steps with an effect that the code has not asked for. */
  readonly #effects = new Set<Step>();
  /** The prompt added steps that the code is waiting for, and how many outcomes had come before each. */
  readonly #open = new Map<string, number>();
  #inARow = 0;

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
    this.#replayed = ledger.ended.length;
    for (const step of ledger.steps.values()) {
      const { type, cancelled, overtook } = step.note;
      if (!overtook) this.#ahead.add(step);
      if ((prompt.has(type) || type === "child") && !cancelled) this.#effects.add(step);
    }
  }

  /** A step that the run has taken, and of which its compensations know nothing. */
  get unreachedEffect(): string | undefined {
    const [step] = this.#effects;
    return step?.id;
  }

  /** The same, if the code may be held up short of it by this step. */
  effectBehind({ note, index }: Step): string | undefined {
    if (note.added === undefined) return undefined;
    for (const step of this.#ahead) {
      if (step.index > index) break;
      if (this.#effects.has(step)) return step.id;
    }
    return undefined;
  }

  /** The `added` of a step that has no record. Unchanged code asks for none before it has asked for all that have one. */
  get mark(): number | undefined {
    const isInThePast = this.#ahead.size > 0 && this.position < this.#replayed && this.#inARow < inARowMax;
    return isInThePast ? this.#replayed : undefined;
  }

  /** The code has asked for a step. */
  asked(id: string, { added, type }: StepNote, recorded: Step | undefined): void {
    if (added !== undefined && prompt.has(type)) this.#open.set(id, added);
    if (!recorded) return;
    this.#inARow = 0;
    this.#ahead.delete(recorded);
    this.#effects.delete(recorded);
  }

  /** Which of the `ready` steps, the earliest of which is last, the code gets next, or -1. */
  nextOf(ready: readonly Step[]): number {
    const earliest = ready.at(-1);
    const mustWait = earliest && this.#open.size > 0 && this.#mustWait(orderOf(earliest));
    return mustWait ? ready.findLastIndex(({ id }) => this.#open.has(id)) : ready.length - 1;
  }

  /** It must give the same answer in every later replay, so it cannot go by `#replayed`. */
  #mustWait(order: number): boolean {
    for (const added of this.#open.values()) if (order < added) return true;
    for (let at = this.position + 1; at < order; at++)
      if (this.#ahead.has(this.#ledger.ended[at] as Step)) return true;
    return false;
  }

  /** The code gets a step's outcome. */
  resumed(step: Step, isCancelled: boolean): void {
    if (this.#open.delete(step.id) && !isCancelled) {
      this.#inARow++;
      return;
    }
    while (this.position < orderOf(step)) this.#ahead.delete(this.#ledger.ended[++this.position] as Step);
    for (const earlier of this.#ahead) {
      if (earlier.index > step.index) break;
      this.#ahead.delete(earlier);
    }
  }
}

export function orderOf({ outcome }: Step): number {
  return (outcome as StepOutcome).order;
}
