import { until } from "./until.ts";

const callsMax = 200_000;

/** Runs `call` in several loops at once until stopped. A call that throws fails whoever waits on the load. */
export function startLoad(loops: number, call: (n: number) => Promise<unknown>) {
  let started = 0;
  let finished = 0;
  let stopped = false;
  const done = Promise.all(
    Array.from({ length: loops }, async () => {
      while (!stopped && started < callsMax) {
        await call(started++);
        finished++;
      }
    }),
  ).finally(() => (stopped = true));
  done.catch(() => {});
  return {
    /** Waits until this many more calls have finished. */
    async advance(calls: number) {
      const goal = finished + calls;
      await until(`${calls} more calls have finished`, () => stopped || finished >= goal);
      if (stopped) await done;
    },
    /** Answers how many calls were made. */
    async stop() {
      stopped = true;
      await done;
      return finished;
    },
  };
}
