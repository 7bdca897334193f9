// An index is stored ascending, and is read in any direction for each of its columns. Entries that share a column's
// value lie together, so a group is found in that column's direction, and then read in the directions of the rest.
import { after, type Direction, nullKey, valueKeys } from "#protocol/board/sort-keys";
import type { Scan, Table } from "#state/table";
import type { Transaction } from "#state/transaction";

/** Bounds on the sort key that follows a prefix. */
export interface Bounds {
  from: string;
  until: string;
}

/** Where to go on: at the group of entries that have these further keys, or just past it. */
export interface Start {
  keys: string[];
  isIncluded: boolean;
}

export const unbounded: Bounds = { from: "", until: after(nullKey) };

const highest = (a: string, b: string): string => (a > b ? a : b);
const lowest = (a: string, b: string): string => (a < b ? a : b);

export function within(a: Bounds, b: Bounds): Bounds {
  return { from: highest(a.from, b.from), until: lowest(a.until, b.until) };
}

/** The ids of the entries under `prefix`. Columns past the last of `directions` come ascending. */
export function* walk(
  tx: Transaction,
  entries: Table<string, string>,
  prefix: string,
  directions: readonly Direction[],
  bounds = unbounded,
  start?: Start,
): Scan<string> {
  const [direction = "asc", ...later] = directions;
  const [startKey, ...laterKeys] = start?.keys ?? [];
  if (start && startKey === undefined && !start.isIncluded) return;
  const inGroup = (key: string, from?: Start): Scan<string> =>
    walk(tx, entries, prefix + key, later, unbounded, from);

  // An entry of a unique index ends before its id. It is the whole of its group, so a start in there is past it.
  const values = { from: startKey === undefined ? "" : valueKeys.from, until: valueKeys.until };
  const stretches = direction === "asc" ? [unbounded] : [values, { ...unbounded, from: nullKey }];
  let parts = stretches.map((stretch) => within(stretch, bounds));
  if (start && startKey !== undefined) {
    if (bounds.from <= startKey && startKey < bounds.until)
      yield* inGroup(startKey, { ...start, keys: laterKeys });
    if (startKey === nullKey) return;
    parts = parts.with(0, beyond(startKey, direction, parts[0] as Bounds));
  }

  const isAscending = !directions.includes("desc");
  for (let part of parts) {
    while (part.from < part.until) {
      // An entry is held back until the next shows whether it is alone in its group.
      let held: { key: string; id: string } | undefined;
      let crowded: string | undefined;
      for (const entry of tx.scan(entries, direction, prefix + part.from, prefix + part.until)) {
        if (isAscending || !entry) {
          yield entry?.[1];
          continue;
        }
        const [whole, id] = entry;
        const key = whole.slice(prefix.length, whole.indexOf(" ", prefix.length) + 1);
        if (key === held?.key) {
          crowded = key;
          break;
        }
        if (held) yield held.id;
        held = { key, id };
      }
      if (crowded === undefined) {
        if (held) yield held.id;
        break;
      }
      yield* inGroup(crowded);
      part = beyond(crowded, direction, part);
    }
  }
}

function beyond(key: string, direction: Direction, bounds: Bounds): Bounds {
  return within(
    bounds,
    direction === "asc" ? { ...unbounded, from: after(key) } : { ...unbounded, until: key },
  );
}
