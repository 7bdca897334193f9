// A process writes under the cursor `REALM/PID`, at the positions of its outputs, which rise through the whole realm.
// So, as for keys, one horizon tells the writes of forgotten cursors from new ones, whichever processes live on.
import type { Reader } from "#state/state";
import { table } from "#state/table";

/** Covers every cursor of one realm that the board has collected. */
export interface CursorHorizon {
  firstPid: number;
  lastPid: number;
  position: number;
}

/** By realm. A row is never removed, not even by a drop. */
export const cursorHorizons = table<string, CursorHorizon>("cursorHorizons");

const ofProcess = /^(.+)\/([1-9]\d*)$/;

/** For a source of which the board has no cursor: the horizon, if that may have been at `position` or past it. */
export function horizonOver(state: Reader, source: string, position: number): CursorHorizon | undefined {
  const [, realm, digits] = ofProcess.exec(source) ?? [];
  const horizon = realm === undefined ? undefined : state.get(cursorHorizons, realm);
  const pid = Number(digits);
  return horizon && horizon.firstPid <= pid && pid <= horizon.lastPid && position <= horizon.position
    ? horizon
    : undefined;
}

export function widened(horizon: CursorHorizon | undefined, pid: number, position: number): CursorHorizon {
  return {
    firstPid: Math.min(horizon?.firstPid ?? pid, pid),
    lastPid: Math.max(horizon?.lastPid ?? pid, pid),
    position: Math.max(horizon?.position ?? position, position),
  };
}
