/**
 * A bounded resource shared between logs. A log may hold no more than it leaves free, so one alone gets
 * half, and a flood on any few leaves room for the rest.
 */
export class FairShare {
  readonly #capacity: number;
  readonly #held = new Map<string, number>();
  #used = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get used(): number {
    return this.#used;
  }

  heldBy(log: string): number {
    return this.#held.get(log) ?? 0;
  }

  tryTake(log: string, amount: number): boolean {
    const held = this.heldBy(log);
    if (held + amount > this.#capacity - this.#used) return false;
    this.#held.set(log, held + amount);
    this.#used += amount;
    return true;
  }

  giveBack(log: string, amount: number): void {
    const held = this.heldBy(log) - amount;
    if (held > 0) this.#held.set(log, held);
    else this.#held.delete(log);
    this.#used -= amount;
  }
}
