// A process that is collected leaves a note of each board's cursor, until a bridge has had the board collect that too.
import type { Task } from "#protocol/task";
import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Tables } from "#state/state";
import type { Arguments } from "../invocation.ts";
import { first, pad, part, unpad, within } from "../keys.ts";
import { oldBoardWrites, outputs, type RetiredCursor, retiredCursors } from "../tables.ts";
import { done, type RealmTransaction, realmOf, reject } from "../transaction.ts";

/** Call `indexBoardWrites` through `output` first. */
export function retireCursor(tx: RealmTransaction, output: number, cursor: RetiredCursor): void {
  tx.set(retiredCursors, pad(output), cursor);
  const oldest = tx.size(retiredCursors) > realmLimits.retiredCursorsKept && tx.first(retiredCursors);
  if (oldest) tx.delete(retiredCursors, oldest[0]);
}

/**
 * Brings `oldBoardWrites` up to the output `through`, and answers whether the budget lasted. Nearly every write has
 * ended long before, and so never costs a row there.
 */
export function* indexBoardWrites(
  tx: RealmTransaction,
  through: number,
  hasBudget: () => boolean,
): Task<boolean> {
  for (let after = realmOf(tx).writesIndexedThrough ?? 0; after < through; ) {
    if (!hasBudget()) return false;
    const output = first(tx.entries(outputs, after + 1, through + 1))?.[1];
    if (output?.class === "board") tx.set(oldBoardWrites, part(output.board) + pad(output.id), output.id);
    after = output?.id ?? through;
    tx.updateRealm({ writesIndexedThrough: after });
    yield;
  }
  return true;
}

/**
 * Once a board has collected a cursor, it refuses the first write of any process at or below that cursor's position.
 * So the cursor must wait for every earlier write to the board.
 */
export function mayCollect(state: Tables, key: string, { board }: RetiredCursor): boolean {
  const oldest = first(within(state, oldBoardWrites, part(board)))?.[1];
  return oldest === undefined || oldest > unpad(key);
}

export function forgetCursor(tx: RealmTransaction, { output }: Arguments<"forget_cursor">): Result {
  if (!tx.get(retiredCursors, pad(output))) return reject("OutputNotFound");
  tx.delete(retiredCursors, pad(output));
  return done;
}
