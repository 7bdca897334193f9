import { defaultConcurrency } from "#client/board/across-boards";
import { type Board, type Client, connect, ReadError } from "#client/node";
import { OperatorError, printable } from "#operator/messages";
import { type SettingsOf, setting } from "#operator/settings";
import { checkLogName } from "./arguments.ts";

export const defaultPort = 8080;

/** How a client command reaches a cluster. */
export const clusterSettings = {
  url: setting.text(`http://127.0.0.1:${defaultPort}`, "A router, or a single node."),
  token: setting.optionalText("The bearer token, when auth is on. Prefer the variable: `ps` shows flags."),
};

export const retrySettings = {
  retryForMs: setting.whole(30_000, "How long to keep retrying a request that fails.", { min: 0 }),
};

/** A cluster that has not answered once is more likely a wrong URL than an outage. */
const firstContactMs = 2000;

export function firstContactRetry(retryForMs: number): { retryForMs: number } {
  return { retryForMs: Math.min(retryForMs, firstContactMs) };
}

export function noClusterAt(url: string, cause?: string): OperatorError {
  const remedy = "Start a cluster with `lakefront dev`, or name one with --url.";
  return new OperatorError(
    `no cluster answers at ${new URL(url).origin}. ${cause ? `${cause} ` : ""}${remedy}`,
  );
}

export function checkClusterUrl(url: string, flag = "--url"): void {
  if (!/^https?:\/\//.test(url) || !URL.canParse(url)) {
    throw new OperatorError(
      `${flag} must be like ${clusterSettings.url.default}, not ${JSON.stringify(url)}`,
    );
  }
}

export const boardAccessSettings = {
  board: setting.requiredText("The board's id."),
  ...clusterSettings,
  ...retrySettings,
};

export const clusterAccessSettings = { ...clusterSettings, ...retrySettings };

export const concurrencyFlag = setting.whole(defaultConcurrency, "How many boards to work on at a time.", {
  max: 256,
});

/** Runs `work` with a client, and turns a failed read into a one-line message. */
export async function withClient(
  { url, token, retryForMs }: SettingsOf<typeof clusterAccessSettings>,
  work: (client: Client) => Promise<void>,
): Promise<void> {
  checkClusterUrl(url);
  await connect({ url, retry: firstContactRetry(retryForMs) })
    .time()
    .catch((error: ReadError) => {
      throw noClusterAt(url, error.message);
    });
  try {
    await work(connect({ url, token, retry: { retryForMs } }));
  } catch (error) {
    throw error instanceof ReadError ? new OperatorError(describeError(error)) : error;
  }
}

export async function withBoard(
  given: SettingsOf<typeof boardAccessSettings>,
  work: (board: Board) => Promise<void>,
): Promise<void> {
  checkLogName("--board", given.board);
  await withClient(given, (client) => work(client.board(given.board)));
}

export function describeError({ _tag, message }: { _tag: string; message: string }): string {
  const remedy = _tag === "Unauthenticated" ? " Set LAKEFRONT_TOKEN or --token." : "";
  return printable(`${_tag}: ${message.replace(/\s*\n\s*/g, " ")}${remedy}`);
}
