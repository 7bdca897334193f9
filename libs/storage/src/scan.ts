// Reads of more rows than may be held at once. They go on where they missed, and let go of what they have passed.
import type { Task } from "#protocol/task";
import type { State } from "#state/state";
import { Missing, type Need } from "#state/stored-table";
import { type Key, type Scan, type Table, weigh } from "#state/table";
import { Hold, type Likely } from "./hold.ts";
import type { Loader } from "./loader.ts";

/** A batch ends with the row that takes it past this. */
const batchBytes = 256 * 1024;
const rowsPerStep = 256;
const prefetchedKeysMax = 2048;

/** Turns a batch into what its reader needs, as part of the work that read it. */
type Convert<Row, Batch> = (rows: Row[]) => Batch;

function* fill<Row, Batch>(
  rows: Scan<Row>,
  convert: Convert<Row, Batch>,
): Task<{ batch: Batch | undefined; end: "full" | "done" | Missing }> {
  const taken: Row[] = [];
  let bytes = 0;
  let end: "full" | "done" | Missing = "done";
  try {
    for (const row of rows) {
      if (row === undefined) {
        yield;
        continue;
      }
      bytes += weigh(row);
      if (taken.push(row) % rowsPerStep === 0) yield;
      if (bytes < batchBytes) continue;
      end = "full";
      break;
    }
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    end = error;
  }
  return { batch: taken.length > 0 ? convert(taken) : undefined, end };
}

/** Loads what was missed into a new hold, and lets go of `earlier`. */
async function nextHold(loader: Loader, missed: Need, earlier?: Hold, likely?: Likely): Promise<Hold> {
  const hold = new Hold(loader, earlier);
  // A scan takes over what it had read ahead in its other runs.
  if (missed.kind === "row") earlier?.release();
  try {
    await hold.load(missed, likely?.() ?? []);
    return hold;
  } catch (error) {
    hold.release();
    throw error;
  } finally {
    earlier?.release();
  }
}

/** Runs the task that `rest` gives, and again after each miss. Each must go on from where the last one missed. */
export async function resuming<Result>(
  loader: Loader,
  rest: () => Task<Result>,
  likely?: Likely,
): Promise<Result> {
  let hold: Hold | undefined;
  try {
    for (;;) {
      try {
        return await loader.storage.run(rest());
      } catch (error) {
        if (!(error instanceof Missing)) throw error;
        hold = await nextHold(loader, error.need, hold, likely);
      }
    }
  } finally {
    hold?.release();
  }
}

/** `rest` gives the rows after those that it has given so far. */
async function* inBatches<Row, Batch>(
  loader: Loader,
  rest: () => Scan<Row>,
  convert: Convert<Row, Batch>,
  likely?: Likely,
): AsyncGenerator<Batch> {
  let hold: Hold | undefined;
  try {
    for (;;) {
      const { batch, end } = await loader.storage.run(fill(rest(), convert));
      if (batch !== undefined) yield batch;
      if (end === "done") return;
      if (end !== "full") hold = await nextHold(loader, end.need, hold, likely);
    }
  } finally {
    hold?.release();
  }
}

/** All of a table in key order, whatever its size. */
export function scanTable<K extends Key, V>(
  loader: Loader,
  state: State,
  table: Table<K, V>,
): AsyncGenerator<[K, V][]> {
  return scanTableAs(loader, state, table, (rows) => rows);
}

/** The same, for a reader that may be slow, and should not keep the rows on the heap meanwhile. */
export function scanTableAs<K extends Key, V, Batch>(
  loader: Loader,
  state: State,
  table: Table<K, V>,
  convert: Convert<[K, V], Batch>,
): AsyncGenerator<Batch> {
  let from: K | undefined;
  let given: K | undefined;
  function* rest(): Scan<[K, V]> {
    try {
      for (const row of state.scan(table, "asc", from)) {
        if (row && row[0] === given) continue;
        if (row) from = given = row[0];
        yield row;
      }
    } catch (error) {
      // It may have passed tombstones since its last row.
      if (error instanceof Missing) from = error.need.key as K | undefined;
      throw error;
    }
  }
  return inBatches(loader, rest, convert);
}

/** Each key with its value, if it has one, in the order given. */
export function lookUpAll<K extends Key, V>(
  loader: Loader,
  state: State,
  table: Table<K, V>,
  keys: readonly K[],
): AsyncGenerator<[K, V | undefined][]> {
  let next = 0;
  function* rest(): Iterable<[K, V | undefined]> {
    while (next < keys.length) {
      const key = keys[next] as K;
      const value = state.get(table, key);
      next++;
      yield [key, value];
    }
  }
  return inBatches(
    loader,
    rest,
    (rows) => rows,
    () => needsAfter(state, table, keys, next),
  );
}

/** What a lookup of `keys`, which has missed the one at `index`, is likely to miss next. */
export function needsAfter<K extends Key>(
  state: State,
  table: Table<K, unknown>,
  keys: readonly K[],
  index: number,
): (Need | undefined)[] {
  return keys.slice(index + 1, index + prefetchedKeysMax).map((key) => state.needForRow(table, key));
}
