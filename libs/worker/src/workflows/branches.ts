import { type Ledger, type Step, splitStepId } from "#client/transit/workflows/ledger";

/**
 * Parallel branches that share a step's name take its occurrences in the order in which they get there. A deploy can
 * change that order, and one branch would then take another's result while the other ran the step again. This notices
 * that from what each step followed. An outcome is known here by its order in the ledger.
 */
export class Branches {
  /** The outcome that the code is acting on. Undefined at the top of the function. */
  current: number | undefined;
  readonly #ledger: Ledger;
  #currentName: string | undefined;
  /** For each outcome that the code has had, the one that its step followed. */
  readonly #parents = new Map<number, number | undefined>();
  /** By name: how many steps the code is waiting for. */
  readonly #open = new Map<string, number>();
  /** Names whose only recorded step may have gone to the wrong branch, which matters once another asks for that name. */
  readonly #doubted = new Set<string>();

  constructor(ledger: Ledger) {
    this.#ledger = ledger;
  }

  opened(name: string): void {
    this.#open.set(name, (this.#open.get(name) ?? 0) + 1);
  }

  resumed(step: string, order: number, after: number | undefined): void {
    const { name } = splitStepId(step);
    const left = (this.#open.get(name) ?? 1) - 1;
    if (left > 0) this.#open.set(name, left);
    else this.#open.delete(name);
    this.#parents.set(order, after);
    this.current = order;
    this.#currentName = name;
  }

  /** Whether a step of this name, which the code now asks for, may belong to another branch. */
  maySwap(name: string, recorded: Step | undefined): boolean {
    if (this.#doubted.has(name)) return true;
    if (!recorded || recorded.note.after === this.current) return false;
    // What comes before the step has changed. That is harmless unless a like branch has yet to get this far.
    if (this.#currentName === undefined || !this.#open.has(this.#currentName)) return false;
    const { after } = recorded.note;
    if (after !== undefined && this.#parents.has(after) && !this.#follows(after)) return true;
    this.#doubted.add(name);
    return this.#ledger.steps.has(`${name}#2`);
  }

  #follows(outcome: number): boolean {
    let at = this.current;
    while (at !== undefined && at !== outcome) at = this.#parents.get(at);
    return at === outcome;
  }
}
