import { setTimeout as pause } from "node:timers/promises";

/** `n` counts a run's calls from 0. */
export type Call = (n: number) => Promise<unknown>;

export interface Run {
  perSecond: number;
  latenciesMs: number[];
}

export function quantile(values: readonly number[], share: number): number {
  const sorted = Float64Array.from(values).sort();
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * share))] ?? Number.NaN;
}

/** Each client makes its next call when its last is answered. Any failure fails the run. */
export async function closedLoop(clients: number, seconds: number, call: Call): Promise<Run> {
  const latenciesMs: number[] = [];
  const start = performance.now();
  let made = 0;
  const client = async (): Promise<void> => {
    for (let sentAt = start; sentAt < start + seconds * 1000; ) {
      await call(made++);
      const now = performance.now();
      latenciesMs.push(now - sentAt);
      sentAt = now;
    }
  };
  await Promise.all(Array.from({ length: clients }, client));
  return { perSecond: (made * 1000) / (performance.now() - start), latenciesMs };
}

/** Makes exactly `count` calls, for loading data. */
export async function repeat(count: number, clients: number, call: Call): Promise<void> {
  let made = 0;
  const client = async (): Promise<void> => {
    while (made < count) await call(made++);
  };
  await Promise.all(Array.from({ length: clients }, client));
}

/**
 * Calls at a fixed rate, whatever the replies do. A wait counts from when its call was due, so that a stall
 * cannot hide by slowing the load. `latenciesMs` is in the order of the calls.
 */
export async function openLoop(
  perSecond: number,
  seconds: number,
  call: Call,
): Promise<Run & { errors: number }> {
  const count = Math.floor(perSecond * seconds);
  const latenciesMs = new Array<number>(count).fill(0);
  const calls: Promise<unknown>[] = [];
  const start = performance.now();
  let errors = 0;
  for (let n = 0; n < count; n++) {
    const due = start + (n * 1000) / perSecond;
    while (performance.now() < due) await pause(due - performance.now());
    calls.push(
      call(n)
        .catch(() => errors++)
        .then(() => (latenciesMs[n] = performance.now() - due)),
    );
  }
  await Promise.all(calls);
  return { perSecond, latenciesMs, errors };
}
