/** A misspelt option would otherwise be a default that nobody chose: no key, no expiry, every right. */
export function unknownOption(options: object, known: readonly string[]): string | undefined {
  if (typeof options !== "object" || options === null) return `expected an object with ${known.join(", ")}`;
  const unknown = Object.keys(options).find((option) => !known.includes(option));
  return unknown === undefined ? undefined : `there is no option ${unknown}; expected ${known.join(", ")}`;
}

export function checkOptions<Options extends object>(
  what: string,
  options: Options,
  known: readonly (keyof NoInfer<Options> & string)[],
): void {
  const problem = unknownOption(options, known);
  if (problem) throw new TypeError(`${what}: ${problem}`);
}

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
