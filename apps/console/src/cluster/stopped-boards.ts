import { type Client, ReadError } from "#client/index";
import { type Concern, stoppedLog } from "../concern.ts";
import { firstOf } from "../read.ts";

/** Asking a board makes a node load it, so only so many are asked, a few at a time. */
const boardsAskedMax = 200;
const asksAtOnce = 4;

async function concernOf(client: Client, board: string, signal: AbortSignal): Promise<Concern | undefined> {
  try {
    await client.board(board).get([], { signal });
  } catch (error) {
    if (!(error instanceof ReadError)) throw error;
    if (error._tag === "LogQuarantined" || error._tag === "LogCorrupt")
      return stoppedLog(error._tag, `Board ${board}`, error.message);
  }
  return undefined;
}

/** `/status` needs no token and so names no board. This asks the boards that the token may list. */
export async function findStoppedBoards(client: Client, signal: AbortSignal): Promise<Concern[]> {
  const { items, hasMore } = await firstOf(client.boards("", { signal }), boardsAskedMax);
  const found: Concern[] = [];
  while (items.length > 0) {
    const asked = items.splice(0, asksAtOnce).map(({ board }) => concernOf(client, board, signal));
    found.push(...(await Promise.all(asked)).filter((concern) => concern !== undefined));
  }
  const detail = `Only the first ${boardsAskedMax} were asked whether they are quarantined`;
  return hasMore ? [...found, { label: "more", tone: "warn", subject: "Further boards", detail }] : found;
}
