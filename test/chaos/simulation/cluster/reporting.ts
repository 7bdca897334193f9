import type { Logger } from "pino";

/** Stands in for metrics: it takes any call, and so does whatever it returns. */
export const unobserved: never = new Proxy(() => {}, {
  get: () => unobserved,
  apply: () => unobserved,
}) as never;

/** A log that keeps only the lines which carry a stack: no fault of the surroundings should cause one. */
export function logOf(broke: (message: string) => void): Logger {
  const line = (fields: { cause?: unknown; err?: Error }) => {
    const stack = fields.cause ?? fields.err?.stack;
    if (stack !== undefined) broke(String(stack));
  };
  const isLevelEnabled = (level: string) => level === "warn" || level === "error";
  return { isLevelEnabled, debug: line, info: line, warn: line, error: line } as unknown as Logger;
}
