import type { z } from "zod";
import type { LogId } from "#journal/journal";
import { OperatorError, quoted } from "#operator/messages";
import { setting } from "#operator/settings";
import { type At, name as entityName, moment } from "#protocol/board/rows";
import { isLogName } from "#protocol/headers";
import type { Json } from "#protocol/json";

/** The word, if it has the shape. `what` names it in the complaint. */
export function checked<Value>(what: string, shape: z.ZodType<Value>, word: unknown): Value {
  const parsed = shape.safeParse(word);
  if (parsed.success) return parsed.data;
  throw new OperatorError(`${what} cannot be ${quoted(word as Json)}: ${parsed.error.issues[0]?.message}`);
}

/** Checks the id of a board or the name of a realm, as `flag` gave it. */
export function checkLogName(flag: string, name: string): void {
  if (isLogName(name)) return;
  throw new OperatorError(
    `${flag} must be 1 to 64 ASCII letters, digits or underscores, not ${quoted(name)}`,
  );
}

export function checkPrefix(prefix: string): void {
  if (prefix !== "") checkLogName("--prefix", prefix);
}

export function checkEntityName(name: string): void {
  const problem = entityName.safeParse(name).error?.issues[0]?.message;
  if (problem) throw new OperatorError(`an entity cannot be named ${quoted(name)}: ${problem}`);
}

/** The log that `--board` or `--realm` names, if either is given. */
export function chosenLog({ board, realm }: { board?: string; realm?: string }): LogId | undefined {
  if (board !== undefined && realm !== undefined)
    throw new OperatorError("give --board or --realm, not both");
  const name = board ?? realm;
  if (name === undefined) return undefined;
  const kind = board === undefined ? "realm" : "board";
  checkLogName(`--${kind}`, name);
  return { kind, name };
}

const secondsIn: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 };

export function secondsOf(flag: string, duration: string): number {
  const [, count, unit = ""] = /^([1-9]\d{0,8})([a-z])$/.exec(duration) ?? [];
  const seconds = secondsIn[unit];
  if (seconds === undefined) {
    throw new OperatorError(`${flag} must be like 90s, 15m, 1h or 30d, not ${JSON.stringify(duration)}`);
  }
  return Number(count) * seconds;
}

export const atFlag = setting.optionalText("Take the board as it was at this seq, or at this ISO 8601 time.");

export function parseAt(word: string | undefined): At | undefined {
  return word === undefined ? undefined : checked("--at", moment, /^\d+$/.test(word) ? Number(word) : word);
}
