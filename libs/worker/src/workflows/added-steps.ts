import type { Ledger, Step, StepNote, StepType } from "#client/transit/workflows/ledger";

/** These end without help from the rest of the run, so it can wait for them. */
const prompt = new Set<StepType>(["run", "board", "send", "start"]);
/** If a deploy has removed a run's last step, all that follow look added. So many in a row are taken for its present. */
const inARowMax = 1000;

/**
 * A deploy can add a step at a point that a run has long passed. Such a step happens at that point: before any later
 * outcome, and before a cancellation. So the code gets its old outcomes in their old order, and comes to all its old steps.
 */
export class AddedSteps {
  /** The order of the last outcome that the code has had, but for those of added steps. */
  position = -1;
  readonly #ledger: Ledger;
  /** How many outcomes the ledger had before this replay. */
  readonly #replayed: number;
  /** Recorded steps that the code has not asked for, and may yet. */
  readonly #ahead = new Set<Step>();
  /** Recorded steps that have had an effect, or may have, and that the code has not asked for. */
  readonly #effects = new Set<Step>();
  /** The added steps whose outcome the code is waiting for. */
  readonly #open = new Set<string>();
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

  /** Whether a step that has no record is added. Steps are recorded in the order in which the code asks for them. */
  isAdded({ type }: StepNote): boolean {
    return (
      prompt.has(type) && this.#ahead.size > 0 && this.position < this.#replayed && this.#inARow < inARowMax
    );
  }

  /** The code has asked for a step. */
  asked(id: string, { added }: StepNote, recorded: Step | undefined): void {
    if (added) this.#open.add(id);
    if (!recorded) return;
    this.#inARow = 0;
    this.#ahead.delete(recorded);
    this.#effects.delete(recorded);
  }

  /** Which of the `ready` steps, the earliest of which is last, the code gets next, or -1. */
  nextOf(ready: readonly Step[]): number {
    return this.#open.size > 0 ? ready.findLastIndex(({ id }) => this.#open.has(id)) : ready.length - 1;
  }

  /** The code gets a step's outcome. */
  resumed(id: string, order: number): void {
    if (this.#open.delete(id)) this.#inARow++;
    else while (this.position < order) this.#ahead.delete(this.#ledger.ended[++this.position] as Step);
  }
}
