import type { Ledger, Step, StepNote, StepType } from "#client/transit/workflows/ledger";

/** These end without help from the rest of the run, and soon, so its other branches can wait for them. */
const prompt = new Set<StepType>(["run", "board", "send", "start"]);
const withEffect = new Set<StepType>([...prompt, "child"]);

/**
 * A deploy can add a step at a point that a run has long passed. The replay then stops there, short of steps that
 * have ended. This keeps the run from acting meanwhile as if those had never happened.
 */
export class AddedSteps {
  readonly #ledger: Ledger;
  readonly #isAskedFor: (step: Step) => boolean;
  /** The order of the last outcome that the code has had, but for those of added steps. */
  #position = -1;
  /** Where the last searches ended, for any step that has not been reached, and for one with an effect. */
  readonly #searched = { any: 0, effect: 0 };
  /** The prompt ones whose outcome the code is waiting for. */
  readonly #open = new Set<string>();
  #cutOff: { by: string; step: Step } | undefined;

  constructor(ledger: Ledger, isAskedFor: (step: Step) => boolean) {
    this.#ledger = ledger;
    this.#isAskedFor = isAskedFor;
  }

  /** Whether a step that the code asks for now, and that has no record, lies in the run's past. */
  get isInThePast(): boolean {
    return this.#firstUnreached("any") !== undefined;
  }

  opened(step: string, { added, type }: StepNote): void {
    if (added && prompt.has(type)) this.#open.add(step);
  }

  /**
   * Which of the `ready` steps, the earliest of which is last, the code gets next, or -1. While an added step keeps
   * the code from an earlier outcome, the later ones wait, or a race could get another winner than it had.
   */
  nextOf(ready: readonly Step[]): number {
    const earliest = ready.at(-1);
    const unreached = earliest && this.#open.size > 0 && this.#firstUnreached("any");
    return unreached && orderOf(unreached) < orderOf(earliest)
      ? ready.findLastIndex(({ id }) => this.#open.has(id))
      : ready.length - 1;
  }

  /** The code gets this step's outcome. */
  resumed(step: Step, throws: boolean): void {
    this.#open.delete(step.id);
    if (!step.note.added) this.#position = Math.max(this.#position, orderOf(step));
    const unreached = step.note.added && throws && !this.cutOff && this.#firstUnreached("effect");
    if (unreached) this.#cutOff = { by: step.id, step: unreached };
  }

  /** Why the run must not end: its compensations know nothing of a step that it has taken. */
  get cutOff(): string | undefined {
    if (!this.#cutOff || this.#isAskedFor(this.#cutOff.step)) return undefined;
    const { by, step } = this.#cutOff;
    return `step ${by} was added under the run and threw, so the code never came to ${step.id}, which the run has taken; catch its error or remove it, and retry the run`;
  }

  #firstUnreached(which: "any" | "effect"): Step | undefined {
    const { ended } = this.#ledger;
    const counts = (step: Step): boolean =>
      (which === "any" || (withEffect.has(step.note.type) && !step.note.cancelled)) &&
      !this.#isAskedFor(step);
    let at = Math.max(this.#searched[which], this.#position + 1);
    while (at < ended.length && !counts(ended[at] as Step)) at++;
    this.#searched[which] = at;
    return ended[at];
  }
}

export function orderOf({ outcome }: Step): number {
  return outcome?.order ?? Number.POSITIVE_INFINITY;
}
