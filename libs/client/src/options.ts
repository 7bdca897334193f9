/**
 * A misspelt option would otherwise be a default that nobody chose: no key, no expiry, every right. It throws,
 * even for a write: the call may repeat one that was applied, so `rejected` could be untrue.
 */
export function checkOptions<Options extends object>(
  what: string,
  options: Options,
  known: readonly (keyof NoInfer<Options> & string)[],
): void {
  if (typeof options !== "object" || options === null) {
    throw new TypeError(`${what}: expected an object with ${known.join(", ")}`);
  }
  const unknown = Object.keys(options).find((option) => !(known as readonly string[]).includes(option));
  if (unknown !== undefined) {
    throw new TypeError(`${what}: there is no option ${unknown}; expected ${known.join(", ")}`);
  }
}

/** For a method that was released with no options. Programs may pass it as a callback, as to `map`, which adds an index. */
export const checkAddedOptions: typeof checkOptions = (what, options, known) => {
  if (typeof options === "object") checkOptions(what, options, known);
};

/** A `sentAt` that is given, and is no time. That says nothing of the copies that had a good one. */
export function hasBadTime({ sentAt }: { sentAt?: number | undefined }): boolean {
  return sentAt !== undefined && !(Number.isSafeInteger(sentAt) && sentAt >= 0);
}

export const badTimeMessage = "sentAt must be a whole number of epoch milliseconds";

/** Unlike a spread, it takes an option that is undefined as left out. */
export function withDefaults<Options extends object>(
  defaults: Options,
  given: Partial<Options> = {},
): Options {
  return {
    ...defaults,
    ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)),
  };
}
