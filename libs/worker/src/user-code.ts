import type { Clock } from "#client/runtime";

// Handlers and effects are the user's code, which may throw anything or never end.

const reasonLengthMax = 512;
const causeDepthMax = 3;
const causesMax = 4;

/** Whatever was thrown, as text that the realm takes for a reason. */
export function reasonOf(thrown: unknown): string {
  return textOf(thrown).slice(0, reasonLengthMax).toWellFormed();
}

/** With the causes, since `fetch` and `Promise.any` say nothing of their own. */
function textOf(thrown: unknown, depth = 0): string {
  try {
    if (!(thrown instanceof Error))
      return String((thrown as { message?: unknown } | undefined)?.message ?? thrown);
    const message = String(thrown.message);
    const causes: unknown[] = thrown instanceof AggregateError ? thrown.errors : [thrown.cause];
    const told = causes
      .slice(0, depth < causeDepthMax ? causesMax : 0)
      .flatMap((cause) => (cause instanceof Error ? textOf(cause, depth + 1) : []))
      .filter((text) => !message.includes(text));
    return [message, told.join("; ")].filter(Boolean).join(": ");
  } catch {
    return "a value that has no text was thrown";
  }
}

/** Rejects once `ms` have passed. That cannot stop the work, whose later failure is then ignored. */
export function withinTime<Value>(
  work: Value | PromiseLike<Value>,
  ms: number,
  clock: Clock,
): Promise<Value> {
  // The queries of many database libraries can be awaited, and are no `Promise`.
  if (typeof (work as PromiseLike<Value> | undefined)?.then !== "function") return Promise.resolve(work);
  return new Promise((resolve, reject) => {
    const stopTimer = clock.after(ms, () => reject(new Error(`it did not finish within ${ms} ms`)));
    Promise.resolve(work).then(resolve, reject).finally(stopTimer);
  });
}
