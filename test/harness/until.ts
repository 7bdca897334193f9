import { setTimeout as pause } from "node:timers/promises";

/** Waits until `check` gives a truthy value without throwing, and returns it. The time limit catches hangs. */
export async function until<T>(
  what: string,
  check: () => T | Promise<T>,
  timeoutMs = 60_000,
): Promise<Exclude<T, false | null | undefined>> {
  const deadline = performance.now() + timeoutMs;
  let cause: unknown;
  for (let pauseMs = 5; performance.now() < deadline; pauseMs = Math.min(pauseMs * 2, 50)) {
    try {
      const value = await check();
      if (value) return value as Exclude<T, false | null | undefined>;
    } catch (error) {
      cause = error;
    }
    await pause(pauseMs);
  }
  throw new Error(`gave up waiting until ${what}`, { cause });
}
