import { fetchTransport } from "./http/fetch-transport.ts";
import type { Transport } from "./http/transport.ts";

export interface Clock {
  /** Milliseconds that only go forward, from any origin. The wall clock is never read. */
  now(): number;
  /** Returns a function that stops the timer. */
  after(ms: number, action: () => void): () => void;
}

/** Nearly 25 days. `setTimeout` fires at once if asked for more. */
export const timerMsMax = 2 ** 31 - 1;

/** All that a client takes from its surroundings, so that a simulation can stand in for them. */
export interface Runtime {
  transport: Transport;
  clock: Clock;
  /** In [0, 1), for jitter. */
  random(): number;
  /** Never the same twice, in this program or any other. */
  uniqueId(): string;
  /** Is told of each task that a worker takes in hand, so that a test can wait for them. */
  onTask?(ended: Promise<void>): void;
}

export const portableRuntime: Runtime = {
  transport: fetchTransport,
  clock: {
    now: () => performance.now(),
    after(ms, action) {
      const timer = setTimeout(action, Math.min(ms, timerMsMax));
      return () => clearTimeout(timer);
    },
  },
  random: Math.random,
  uniqueId: () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join(""),
};

/** Ends early, without an error, when `signal` aborts. */
export function pause(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      stopTimer();
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const stopTimer = clock.after(ms, end);
    signal?.addEventListener("abort", end);
    if (signal?.aborted) end();
  });
}
