import { readFile } from "node:fs/promises";
import { type Client, connect, everyItem, type Realm } from "#client/node";
import { OperatorError } from "#operator/messages";
import { type SettingsOf, setting } from "#operator/settings";
import type { BoardCursor } from "#protocol/transit/bridges";
import { transitLimits } from "#protocol/transit/limits";
import { clusterSettings } from "../cluster.ts";
import { realmSettings } from "./access.ts";

/** For a command that uses both surfaces. */
export const bridgeSettings = {
  ...realmSettings,
  token: clusterSettings.token,
  tokenFile: setting.optionalText(
    "A file that holds the token. It is read again when the token has expired.",
  ),
};

export async function connectBoards(given: SettingsOf<typeof bridgeSettings>): Promise<Client> {
  const { url, token, tokenFile, retryForMs } = given;
  if (tokenFile === undefined) return connect({ url, token, retry: { retryForMs } });
  if (token !== undefined) throw new OperatorError("give a token or --token-file, not both");
  const read = (): Promise<string> => readFile(tokenFile, "utf8");
  await read().catch((error: Error) => {
    throw new OperatorError(`cannot read the token file ${tokenFile}: ${error.message}`);
  });
  return connect({ url, token: read, retry: { retryForMs } });
}

export function cursorsOf(realm: Realm, subscription: string, from = ""): AsyncGenerator<BoardCursor> {
  const selector = { subscription, from, limit: transitLimits.pageItemsMax };
  return everyItem(async (after) => (await realm.query("cursors", { ...selector, after })).body);
}
