import type { BoardCursor } from "#protocol/transit/bridges";
import type { Board } from "../board/board.ts";
import type { Client } from "../board/client.ts";
import { ReadError } from "../board/replies.ts";

/** Where a stopped cursor can go on, and what it gives up by that, if anything. Throws `ReadError`. */
export async function resumePoint(
  boards: Client,
  { board: id, seq, partial }: BoardCursor,
): Promise<{ after: number; loss: string | null }> {
  const board = boards.board(id);
  // Listed first, so that it cannot pass over what is written once the board is reopened.
  const { value: listed } = await boards.boards(id).next();
  try {
    const after = await oldestReadable(board, seq);
    if (after !== seq) return { after, loss: `its cursor is at ${seq}, and its feed begins after ${after}` };
    const isWhole =
      !partial || (await board.changes(partial.seq - 1, { limit: 1 })).changes[0]?.seq === partial.seq;
    return { after, loss: isWhole ? null : `it lost change ${partial.seq}, which was partly fed` };
  } catch (error) {
    if (!(error instanceof ReadError && error._tag === "BoardDeleted" && listed?.board === id)) throw error;
    return { after: listed.watermark, loss: "it is dropped" };
  }
}

/** The lowest watermark from which the board's feed can still be read, or `seq` if it can be from there. */
async function oldestReadable(board: Board, seq: number): Promise<number> {
  const isGone = async (after: number): Promise<boolean> =>
    (await board.changes(after, { limit: 1 })).resync !== undefined;
  let kept = (await board.get([])).watermark;
  let gone = Math.min(seq, kept);
  if (!(await isGone(gone))) return gone;
  while (kept - gone > 1) {
    const middle = gone + Math.floor((kept - gone) / 2);
    if (await isGone(middle)) gone = middle;
    else kept = middle;
  }
  return kept;
}
