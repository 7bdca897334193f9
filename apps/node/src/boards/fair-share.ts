/**
 * A bounded amount that boards share. A board may take more only while it holds less than is free, so one
 * that floods the node gets half, two get a third each, and a quiet one always finds room.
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

  heldBy(board: string): number {
    return this.#held.get(board) ?? 0;
  }

  hasRoom(board: string, amount: number): boolean {
    const free = this.#capacity - this.#used;
    return amount <= free && this.heldBy(board) < free;
  }

  /** A negative amount gives back. */
  take(board: string, amount: number): void {
    const held = this.heldBy(board) + amount;
    this.#used += amount;
    if (held === 0) this.#held.delete(board);
    else this.#held.set(board, held);
  }
}
