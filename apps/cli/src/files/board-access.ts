import { type Board, connect, ReadError } from "#client/node";
import { name } from "#protocol/board/rows";
import { OperatorError } from "#protocol/operator-error";
import { type SettingsOf, setting } from "#protocol/settings";
import { boardSettings, checkBoardSettings } from "../client-settings.ts";
import { printable, quoted } from "./terminal.ts";

export const accessSettings = {
  ...boardSettings,
  retryForMs: setting.whole(30_000, "How long to keep retrying a request that fails.", { min: 0 }),
};

/** A cluster that has not answered once is more likely a wrong URL than an outage. */
const firstContactMs = 2000;

/** Runs `work` on the board, and turns a failed read into a one-line message. */
export async function withBoard(
  given: SettingsOf<typeof accessSettings>,
  work: (board: Board) => Promise<void>,
): Promise<void> {
  checkBoardSettings(given);
  const { url, token, retryForMs } = given;
  await connect({ url, retry: { retryForMs: Math.min(retryForMs, firstContactMs) } })
    .time()
    .catch((error: ReadError) => {
      const remedy = "Start a cluster with `lakefront dev`, or name one with --url.";
      throw new OperatorError(`no cluster answers at ${new URL(url).origin}. ${error.message} ${remedy}`);
    });
  try {
    await work(connect({ url, token, retry: { retryForMs } }).board(given.board));
  } catch (error) {
    throw error instanceof ReadError ? new OperatorError(describeError(error)) : error;
  }
}

export function describeError({ _tag, message }: { _tag: string; message: string }): string {
  const remedy = _tag === "Unauthenticated" ? " Set LAKEFRONT_TOKEN or --token." : "";
  return printable(`${_tag}: ${message.replace(/\s*\n\s*/g, " ")}${remedy}`);
}

/** Checks the name of an entity or a column. */
export function checkName(what: string, text: string): void {
  const problem = name.safeParse(text).error?.issues[0]?.message;
  if (problem) throw new OperatorError(`${what} cannot be named ${quoted(text)}: ${problem}`);
}
