// What decisions and queries need to know of the last history that a restore or an accepted loss gave up.
import type { Reader } from "#state/state";
import { type Process, tombstone } from "./tables.ts";

/** A position above all of its own, and so above its revisions too. 0 if none was lost. */
export function lostBelow(state: Reader): number {
  return state.get(tombstone, "lostBelow") ?? 0;
}

/** A time after it, or -1. */
export function lostAt(state: Reader): number {
  return state.get(tombstone, "lostAt") ?? -1;
}

/** Whether what the realm said at a position may be of a history that it no longer has. */
export function mayBeLost(state: Reader, position: number): boolean {
  if (position >= lostBelow(state)) return false;
  const [from, through] = [state.get(tombstone, "survivedFrom"), state.get(tombstone, "survivedThrough")];
  return position < (from ?? 0) || position > (through ?? 0);
}

/**
 * A process that has outlived it goes on above it, so that nothing which was decided on what it held passes its
 * condition. That is done as the process is read, since a realm may have more of them than one record can change.
 */
export function pastLoss(state: Reader, process: Process): Process {
  const floor = lostBelow(state);
  const isStale = process.pid < floor && process.revision < floor;
  return isStale ? { ...process, revision: floor, generation: floor } : process;
}
