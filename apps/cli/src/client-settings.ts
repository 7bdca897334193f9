import { isLogName } from "#protocol/names";
import { OperatorError } from "#protocol/operator-error";
import { type SettingsOf, setting } from "#protocol/settings";

export const defaultPort = 8080;

/** How a client command reaches a cluster. */
export const clusterSettings = {
  url: setting.text(`http://127.0.0.1:${defaultPort}`, "A router, or a single node."),
  token: setting.optionalText("The bearer token, when auth is on. Prefer the variable: `ps` shows flags."),
};

export const boardSettings = {
  board: setting.requiredText("The board's id."),
  ...clusterSettings,
};

export function checkClusterUrl(url: string, flag = "--url"): void {
  if (!/^https?:\/\//.test(url) || !URL.canParse(url)) {
    throw new OperatorError(
      `${flag} must be like ${clusterSettings.url.default}, not ${JSON.stringify(url)}`,
    );
  }
}

export function checkBoardId(board: string): void {
  if (!isLogName(board)) {
    throw new OperatorError(
      `--board must be 1 to 64 ASCII letters, digits or underscores, not ${JSON.stringify(board)}`,
    );
  }
}

export function checkBoardSettings({ url, board }: SettingsOf<typeof boardSettings>): void {
  checkClusterUrl(url);
  checkBoardId(board);
}
