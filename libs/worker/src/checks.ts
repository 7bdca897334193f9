import { name } from "#protocol/transit/values";

/** The longest delay that `setTimeout` takes. It fires a longer one at once. */
const timerMsMax = 2 ** 31 - 1;

export function checkName(what: string, value: unknown): void {
  const problem = name.safeParse(value).error?.issues[0]?.message;
  if (problem) throw new TypeError(`${what} cannot be ${JSON.stringify(value)}: ${problem}`);
}

export function checkWhole(what: string, value: number, max: number = timerMsMax): void {
  if (!Number.isInteger(value) || value < 1 || value > max) {
    throw new RangeError(`${what} must be a whole number from 1 to ${max}, not ${value}`);
  }
}
