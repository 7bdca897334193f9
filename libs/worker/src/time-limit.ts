import type { Clock } from "#client/runtime";

/** Rejects once `ms` have passed. That cannot stop the work, whose later failure is then ignored. */
export function withinTime<Value>(work: Value | Promise<Value>, ms: number, clock: Clock): Promise<Value> {
  if (!(work instanceof Promise)) return Promise.resolve(work);
  return new Promise((resolve, reject) => {
    const stopTimer = clock.after(ms, () => reject(new Error(`it did not finish within ${ms} ms`)));
    work.then(resolve, reject).finally(stopTimer);
  });
}
