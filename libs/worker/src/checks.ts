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

/** A misspelt field would otherwise be a handler that never runs, or a default that nobody chose. */
export function checkFields(what: string, value: object, known: readonly string[]): void {
  const unknown = Object.keys(value).find((field) => !known.includes(field));
  if (unknown) throw new TypeError(`${what} has no field ${unknown}. It takes ${known.join(", ")}`);
}
