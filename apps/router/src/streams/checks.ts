/** A node must be unresponsive at two checks in a row, as moving its streams costs more than a short pause. */
const checkMs = 250;

/** Runs every open stream's check on one timer, since a timer for each would cost more than the checks. */
export class StreamChecks {
  readonly #checks = new Set<() => void>();
  #timer: NodeJS.Timeout | undefined;

  /** Answers the way to stop. */
  add(check: () => void): () => void {
    this.#checks.add(check);
    this.#timer ??= setInterval(() => {
      for (const each of this.#checks) each();
    }, checkMs);
    return () => {
      this.#checks.delete(check);
      if (this.#checks.size > 0) return;
      clearInterval(this.#timer);
      this.#timer = undefined;
    };
  }
}
