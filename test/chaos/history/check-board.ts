import { isDeepStrictEqual } from "node:util";
import { checkOutcomes } from "./check-outcomes.ts";
import {
  type BoardAction,
  type BoardHistory,
  type Cell,
  type FeedEntry,
  type Violation,
  verdictOf,
} from "./format.ts";
import { countWhile, never, type Placed, placeRead, Timeline } from "./timeline.ts";

/** Errors that claim only that the write was not applied, and nothing about the rows. */
export const statelessErrors = new Set(["KeyClosed", "NodeUnavailable", "Overloaded", "LogQuarantined"]);

type RowAt = (row: string) => Cell | undefined;

/** Every version of every row. */
class Versions {
  readonly byRow = new Map<string, { position: number; value: number | null }[]>();

  set(row: string, position: number, value: number | null) {
    if (!this.byRow.has(row)) this.byRow.set(row, []);
    this.byRow.get(row)?.push({ position, value });
  }

  at(position: number): RowAt {
    return (row) => {
      const versions = this.byRow.get(row) ?? [];
      const version = versions[countWhile(versions, (each) => each.position <= position) - 1];
      return version && version.value !== null ? (version as Cell) : undefined;
    };
  }

  /** The positions from `low` to `high` at which these rows can look different. */
  turningPoints(rows: string[], low: number, high: number): number[] {
    const positions = rows.flatMap((row) => this.byRow.get(row) ?? []).map(({ position }) => position);
    return [low, ...positions.filter((position) => position > low && position <= high)];
  }
}

const rowsOf = (action: BoardAction) => ("to" in action ? [action.row, action.to] : [action.row]);

/** The rows that an action leaves, or the error that it must get. */
function perform(action: BoardAction, rowAt: RowAt): Record<string, number | null> | string {
  const { row } = action;
  const cell = rowAt(row);
  switch (action.kind) {
    case "insert":
      return cell ? "DuplicateId" : { [row]: action.value };
    case "put":
      return { [row]: action.value };
    case "add":
      return cell ? { [row]: cell.value + action.value } : "RowNotFound";
    case "swap":
      if (!cell) return "RowNotFound";
      return cell.position === action.expect ? { [row]: action.value } : "StaleRow";
    case "delete":
      return cell ? { [row]: null } : {};
    case "drop":
      return { [row]: null, [action.to]: null };
    case "transfer": {
      const other = rowAt(action.to);
      if (!cell || !other) return "RowNotFound";
      return { [row]: cell.value - action.value, [action.to]: other.value + action.value };
    }
  }
}

/** Replays the feed on a model, and holds every answer, read and watcher to it. */
export function* checkBoard({ writes, reads, feed, watched }: BoardHistory): Generator<Violation> {
  yield* checkOutcomes(
    writes,
    feed.map(({ write }) => write),
  );

  const byId = new Map(writes.map((write) => [write.id, write]));
  const versions = new Versions();
  const placed: Placed[] = reads.map(placeRead);
  let previous = 0;
  for (const entry of feed) {
    const { position, rows } = entry;
    const write = byId.get(entry.write);
    const verdict = write && verdictOf(write);
    const about = () => `the feed has ${JSON.stringify(entry)} for ${JSON.stringify(write)}`;
    if (position <= previous || (verdict?.outcome === "accepted" && verdict.position !== position)) {
      yield { lie: "wrong position", detail: `after ${previous}, ${about()}` };
    }
    if (write) {
      const expected = perform(write.action, versions.at(previous));
      if (!isDeepStrictEqual(expected, rows)) {
        yield { lie: "wrong change", detail: `the model gives ${JSON.stringify(expected)}, but ${about()}` };
      }
      placed.push({ subject: write, call: write.call, at: verdict?.at ?? never, position, writes: true });
    }
    for (const [row, value] of Object.entries(rows)) versions.set(row, position, value);
    previous = position;
  }

  const timeline = new Timeline(placed);
  yield* timeline.check();

  for (const read of reads) {
    const { asked, rows } = read.seen;
    const rowAt = versions.at(read.position);
    for (const row of new Set([...(asked ?? versions.byRow.keys()), ...Object.keys(rows)])) {
      const [held, seen] = [rowAt(row), rows[row]];
      if (held?.value === seen?.value && held?.position === seen?.position) continue;
      const detail = `${read.via} at ${read.position} gave ${row} as ${JSON.stringify(seen)}, not ${JSON.stringify(held)}`;
      yield { lie: "wrong read", detail };
    }
  }

  for (const write of writes) {
    const verdict = verdictOf(write);
    if (verdict?.outcome !== "rejected" || statelessErrors.has(verdict.error)) continue;
    const [low, high] = [timeline.floor(write.call), timeline.ceiling(verdict.at)];
    // A drop shuts out the writes that were sent before it, even once the board is open again.
    const isDrop = (entry: FeedEntry) =>
      entry.position <= high && byId.get(entry.write)?.action.kind === "drop";
    if (verdict.error === "BoardDeleted" && feed.some(isDrop)) continue;
    const justifies = (position: number) => perform(write.action, versions.at(position)) === verdict.error;
    if (versions.turningPoints(rowsOf(write.action), low, high).some(justifies)) continue;
    yield { lie: "groundless rejection", detail: `between ${low} and ${high}: ${JSON.stringify(write)}` };
  }

  for (const [watcher, entries] of Object.entries(watched)) {
    const length = Math.max(entries.length, feed.length);
    const first = Array.from({ length }).findIndex((_, n) => !isDeepStrictEqual(entries[n], feed[n]));
    if (first < 0) continue;
    const detail = `${watcher} got ${JSON.stringify(entries[first])} in place of ${JSON.stringify(feed[first])}`;
    yield { lie: "broken watch", detail };
  }
}
