import type { Result } from "#protocol/transit/commands";
import type { Tables } from "#state/state";
import type { Arguments } from "../invocation.ts";
import { first, pad, within } from "../keys.ts";
import { notify } from "../processes/inbox.ts";
import { scopes } from "../records.ts";
import {
  boardMarks,
  boardTails,
  outputs,
  pendingOutputs,
  type QueuedInput,
  writesResumed,
} from "../tables.ts";
import { done, type RealmTransaction, reject } from "../transaction.ts";
import { type OutputOf, queueOf, resolveOutput } from "./pending.ts";

/** Accepting one board's loss must not hide another's. */
function lossAcceptedAt(state: Tables, board: string): number {
  return Math.max(state.get(writesResumed, "") ?? 0, state.get(writesResumed, board) ?? 0);
}

/** Where the board's cursor for this source should be, or null if an operator has since said not to check. */
export function previousWrite(state: Tables, { source, board }: OutputOf<"board">): number | null {
  const tail = state.get(boardTails, pad(source.pid) + board) ?? { output: 0, position: source.pid };
  return tail.position < lossAcceptedAt(state, board) ? null : tail.output;
}

/** A `seq` that the board has given this realm since a loss was last accepted. */
export function markOf(state: Tables, board: string): number | null {
  const mark = state.get(boardMarks, board);
  return mark && mark.position >= lossAcceptedAt(state, board) ? mark.seq : null;
}

export function isBeforeLoss(state: Tables, { id, board }: OutputOf<"board">): boolean {
  return id < lossAcceptedAt(state, board);
}

function stepResult(step: string, result: Arguments<"acknowledge">["result"]): QueuedInput {
  const status = "rejected" in result ? "failed" : "unknown" in result ? "unknown" : "ok";
  const value =
    "rejected" in result ? result.rejected.error : "receipt" in result ? result.receipt.value : "";
  return { origin: { step: { step, status, attempts: 0 } }, value };
}

/** It reports what the board has already done, so it is taken even while the bridge is stopped. */
export function acknowledge(tx: RealmTransaction, { output, result }: Arguments<"acknowledge">): Result {
  const write = tx.get(outputs, output);
  if (write?.class !== "board") return reject("OutputNotFound");
  if (first(within(tx, pendingOutputs, queueOf(write)))?.[1] !== output) return reject("OutOfOrder");
  const { source, board } = write;
  if ("unknown" in result) {
    if (!isBeforeLoss(tx, write)) return reject("StaleCursor");
    resolveOutput(tx, write, "unknown");
  } else {
    resolveOutput(tx, write, "rejected" in result ? "rejected" : "applied");
    tx.set(boardTails, pad(source.pid) + board, { output, position: tx.position });
  }
  const seq = "applied" in result ? result.applied.seq : "receipt" in result ? result.receipt.seq : null;
  // A write from before the loss may bring a `seq` from before it, which would stop the bridge for it again.
  if (seq !== null && markOf(tx, board) === null && !isBeforeLoss(tx, write))
    tx.set(boardMarks, board, { seq, position: tx.position });
  if (write.step !== undefined) notify(tx, source.pid, stepResult(write.step, result));
  else if ("rejected" in result)
    notify(tx, source.pid, { origin: { board_rejection: { output, board } }, value: result.rejected.error });
  tx.wake(scopes.outputs("board"));
  return done;
}
