import type { LogId } from "#journal/journal";
import { OperatorError } from "#protocol/operator-error";
import { checkLogName } from "../names.ts";

export function labelOf({ kind, name }: LogId): string {
  return `${kind} ${name}`;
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
