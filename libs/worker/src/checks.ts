import { timerMsMax } from "#client/runtime";
import { name } from "#protocol/transit/values";

export function checkName(what: string, value: unknown): void {
  const problem = name.safeParse(value).error?.issues[0]?.message;
  if (problem) throw new TypeError(`${what} cannot be ${JSON.stringify(value)}: ${problem}`);
}

export function checkWhole(what: string, value: number, max: number = timerMsMax): void {
  if (!Number.isInteger(value) || value < 1 || value > max) {
    throw new RangeError(`${what} must be a whole number from 1 to ${max}, not ${value}`);
  }
}

export function checkNames(what: string, values: readonly string[]): void {
  if (!Array.isArray(values)) throw new TypeError(`${what} must be a list of names`);
  for (const value of values) checkName(`a name in ${what}`, value);
}
