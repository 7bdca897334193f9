/** A count of attempts that may be under way. Those who wait go first, so taking one at once starves nobody. */
export class Slots {
  #free: number;
  /** Each is a task of a poller, which bounds them. */
  readonly #waiting: (() => void)[] = [];

  constructor(count: number) {
    this.#free = count;
  }

  /** Returns a function that frees the slot, and that can be called again. Undefined if none is free. */
  takeNow(): (() => void) | undefined {
    if (this.#free === 0) return undefined;
    this.#free--;
    return this.#held();
  }

  async take(): Promise<() => void> {
    return this.takeNow() ?? new Promise((resolve) => this.#waiting.push(() => resolve(this.#held())));
  }

  #held(): () => void {
    let isHeld = true;
    return () => {
      if (!isHeld) return;
      isHeld = false;
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free++;
    };
  }
}
