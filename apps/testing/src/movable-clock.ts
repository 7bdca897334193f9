import { type Clock, portableRuntime } from "#client/runtime";
import { type Cancel, systemTimers, type Timers } from "#node/clock";

/** The machine's time, and as much more as a test has asked for. */
export class MovableClock implements Timers {
  readonly #startMs: number;
  readonly #waiting = new Set<() => void>();
  #movedMs = 0;

  /** Clients and workers read the moved time, but wait in real time, so that a move times nothing of theirs out. */
  readonly forClients: Clock = { now: () => this.elapsed(), after: portableRuntime.clock.after };

  constructor(startsAt: number) {
    this.#startMs = startsAt - this.elapsed();
  }

  now(): number {
    return Math.floor(this.#startMs + this.elapsed());
  }

  elapsed(): number {
    return systemTimers.elapsed() + this.#movedMs;
  }

  after(ms: number, act: () => void): Cancel {
    const cancel = (): void => {
      stop();
      this.#waiting.delete(fire);
    };
    const fire = (): void => {
      cancel();
      act();
    };
    const stop = systemTimers.after(ms, fire);
    this.#waiting.add(fire);
    return cancel;
  }

  move(ms: number): void {
    this.#movedMs += ms;
  }

  /** Ends each of the node's pauses. Long polls answer, and its background work looks at the time again. */
  wakeAll(): void {
    for (const fire of [...this.#waiting]) if (this.#waiting.has(fire)) fire();
  }
}
