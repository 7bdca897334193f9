import { type Head, sameHead } from "../entry.ts";
import { type Checkpoint, trimStepEntries } from "../journal.ts";
import { type Context, type Extent, keyOf, removeLeftovers, saveState, stateOf } from "./log-state.ts";
import { removeUnder, rowsUnder } from "./table.ts";

export function commitCheckpoint(
  { transaction, log }: Context,
  checkpoint: Checkpoint,
  replaces: string | undefined,
  takenBlobs: readonly string[] = [],
): boolean {
  const { head } = checkpoint;
  const state = stateOf(transaction, log);
  const current = transaction.get<Checkpoint>(keyOf("checkpoint", log));
  // To save the state of a log that has lost its head would make it read as a new one.
  if (current?.id !== replaces || state.head.position === 0) return false;
  if (!current || !sameHead(current.head, head)) {
    const extent = transaction.get<Extent>(keyOf("extent", log, head.position));
    if (head.position <= state.checkpointPosition || !extent || !sameHead(extent.head, head)) return false;
    saveState(transaction, log, {
      ...state,
      checkpointPosition: head.position,
      checkpointBytes: extent.bytes,
    });
  }
  transaction.put(keyOf("checkpoint", log), checkpoint);
  for (const key of takenBlobs) transaction.remove(keyOf("blob", log, key));
  removeUnder(transaction, keyOf("staging", log));
  removeUnder(transaction, keyOf("chunk", log));
  return true;
}

export function startLogAt(
  { transaction, log }: Context,
  start: Head,
  checkpoint: Checkpoint | undefined,
): boolean {
  const state = stateOf(transaction, log);
  if (state.head.position > 0 || state.quarantine) return false;
  removeLeftovers(transaction, log);
  if (checkpoint) transaction.put(keyOf("checkpoint", log), checkpoint);
  const checkpointPosition = checkpoint ? start.position : 0;
  saveState(transaction, log, { ...state, head: start, trimmedThrough: start.position, checkpointPosition });
  return true;
}

/** Answers whether there may be more to trim. */
export function trimStep({ transaction, log }: Context, through: number): boolean {
  const state = stateOf(transaction, log);
  const positions: number[] = [];
  for (const { value } of rowsUnder<Extent>(transaction, keyOf("extent", log))) {
    const { position } = value.head;
    if (position > Math.min(through, state.checkpointPosition) || positions.length === trimStepEntries) break;
    positions.push(position);
  }
  for (const position of positions) {
    transaction.remove(keyOf("entry", log, position));
    transaction.remove(keyOf("extent", log, position));
  }
  const trimmedThrough = positions.at(-1);
  if (trimmedThrough !== undefined) saveState(transaction, log, { ...state, trimmedThrough });
  return positions.length === trimStepEntries;
}
