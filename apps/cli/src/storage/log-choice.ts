import type { LogId } from "#journal/journal";
import { isLogName } from "#protocol/names";
import { OperatorError } from "#protocol/operator-error";

export function labelOf({ kind, name }: LogId): string {
  return `${kind} ${name}`;
}

export function checkLogName(flag: string, name: string): void {
  if (isLogName(name)) return;
  throw new OperatorError(
    `${flag} must be 1 to 64 ASCII letters, digits or underscores, not ${JSON.stringify(name)}`,
  );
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
