/** A few milliseconds of the router's time, and of a node's. */
export const requestsPerTurn = 16;
/** Node accepts one connection in a turn, so while more may be waiting, this many turns in a row start no backlog. */
export const skippedTurnsMax = 64;

interface Waiting {
  start(): unknown;
  weight: number;
}

/**
 * Lets each tenant start only so many requests in one turn of the event loop. Left alone, a turn would serve all of a
 * flood's thousand connections, and another tenant would wait that long at every hop, and for every new connection.
 * Callers bound how many can wait.
 */
export class RequestPacer {
  /** Each tenant's starts in this turn. */
  readonly #started = new Map<string, number>();
  readonly #waiting = new Map<string, Set<Waiting>>();
  #scheduled = false;
  #isHurried = false;
  #skippedTurns = 0;

  /**
   * Calls `start`, now or in a later turn, and counts it as `weight` requests. It returns false if its request has been
   * given up meanwhile.
   */
  run(tenant: string, start: () => unknown, weight = 1): void {
    this.#schedule();
    const next = { start, weight };
    if (this.mustWait(tenant))
      this.#waiting.set(tenant, (this.#waiting.get(tenant) ?? new Set<Waiting>()).add(next));
    else this.#start(tenant, next);
  }

  mustWait(tenant: string): boolean {
    return this.#waiting.has(tenant) || !this.#hasRoom(tenant);
  }

  /** Says that a connection was accepted in this turn. */
  hurry(): void {
    this.#isHurried = true;
  }

  #hasRoom(tenant: string): boolean {
    return (this.#started.get(tenant) ?? 0) < requestsPerTurn;
  }

  #start(tenant: string, { start, weight }: Waiting): void {
    if (start() !== false) this.#started.set(tenant, (this.#started.get(tenant) ?? 0) + weight);
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => this.#beginTurn());
  }

  #beginTurn(): void {
    const skips = this.#isHurried && this.#skippedTurns < skippedTurnsMax;
    this.#skippedTurns = skips ? this.#skippedTurns + 1 : 0;
    this.#isHurried = false;
    this.#scheduled = false;
    this.#started.clear();
    if (this.#waiting.size === 0) return;
    this.#schedule();
    if (skips) return;
    for (const [tenant, backlog] of this.#waiting) {
      for (const next of backlog) {
        if (!this.#hasRoom(tenant)) break;
        backlog.delete(next);
        this.#start(tenant, next);
      }
      if (backlog.size === 0) this.#waiting.delete(tenant);
    }
  }
}
