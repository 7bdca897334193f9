import type { RetiredCursor } from "#protocol/transit/bridges";
import { transitLimits } from "#protocol/transit/limits";
import { type Relay, tookEffect } from "./relay.ts";

/**
 * Has each board collect the cursors of the processes that the realm has collected. The realm forgets a cursor only
 * after the board has, and both steps can be repeated, so a relay may die anywhere.
 */
export async function collectRetiredCursors(relay: Relay): Promise<void> {
  const { context } = relay;
  /** A board that fails is left until the next pass, and holds up no other. */
  const failed = new Set<string>();
  let after: string | null = null;
  do {
    const paging: { after: string | null; limit: number } = { after, limit: transitLimits.pageItemsMax };
    const { items, next } = (await context.realm.query("retired_cursors", paging)).body;
    const boards = new Set(items.map(({ board }) => board).filter((board) => !failed.has(board)));
    const collect = (board: string): Promise<void> =>
      collectOn(
        relay,
        board,
        items.filter((cursor) => cursor.board === board),
      ).catch((error: unknown) => {
        failed.add(board);
        context.report(`the cursors of finished processes on board ${board} must wait`, error);
      });
    await Promise.all([...boards].map(collect));
    after = next;
  } while (after !== null && !context.isStopping);
}

async function collectOn({ context, boards }: Relay, board: string, retired: RetiredCursor[]): Promise<void> {
  const { realm } = context;
  await boards.board(board).collectCursors(
    realm.name,
    retired.map(({ pid, output }) => ({ pid, position: output })),
  );
  await Promise.all(
    retired.map(({ output }) => realm.operate({ forget_cursor: { output } }).then(tookEffect)),
  );
}
