// Which runs to merge, and what a finished merge does to a manifest.
import { type Manifest, type Run, tidied } from "./manifest.ts";

/** So many runs of a size become one. Each row is then rewritten about once for each fivefold growth of its log. */
const fanIn = 5;
/** Runs below this size count as this size, so that many tiny ones do not pile up behind a small one. */
const runBytesMin = 256 * 1024;
/** Past this many, some are merged whatever their sizes. */
const runsWantedMax = 20;
/** A log at rest is next read from cold, with a fetch for each run. So past this many, it merges runs of unlike sizes. */
const restingRunsMax = 3;
/** Then a run joins the newer ones if it is at most this many times their size, so each rewrite adds half to it. */
const restingSizeFactor = 2;
/** Each read of such a table looks these up. */
const droppedFieldsMax = 1024;

export function sizeOf(runs: readonly Run[]): number {
  return runs.reduce((sum, { segments }) => segments.reduce((more, { size }) => more + size, sum), 0);
}

/** About what share of the segments' bytes a merge of all would free. A table that has lost a field counts whole. */
export function garbageShare({ tables, runs }: Manifest): number {
  const stored = new Map<string, { rows: number; size: number }>();
  for (const { table, rows, size } of runs.flatMap(({ segments }) => segments)) {
    const sum = stored.get(table) ?? { rows: 0, size: 0 };
    stored.set(table, { rows: sum.rows + rows, size: sum.size + size });
  }
  let garbage = 0;
  for (const { name, count, bytes, dropped = [] } of tables) {
    const { rows, size } = stored.get(name) ?? { rows: 1, size: 0 };
    if (dropped.length > droppedFieldsMax) return 1;
    // A few large rows that are gone hardly show in the count. In a block, a row takes well under four times its weight.
    garbage += dropped.length > 0 ? size : Math.max(size * (1 - count / rows), size - 4 * bytes, 0);
  }
  return garbage / Math.max(sizeOf(runs), 1);
}

/** Adjacent runs that are worth merging, among those that are newer than any that is `busy`. */
export function runsToMerge(
  manifest: Manifest,
  busy: ReadonlySet<string>,
  garbageShareMax: number,
  isResting = false,
): Run[] {
  const { runs } = manifest;
  const firstBusy = runs.findIndex(({ id }) => busy.has(id));
  const canShrink = runs.length > 1 || manifest.tables.some(({ dropped = [] }) => dropped.length > 0);
  if (firstBusy < 0 && canShrink && garbageShare(manifest) > garbageShareMax) return runs;
  const free = firstBusy < 0 ? runs : runs.slice(0, firstBusy);
  let chosen = 0;
  let newerBytes = 0;
  for (const [index, run] of free.entries()) {
    const bytes = Math.max(sizeOf([run]), runBytesMin);
    // The slack of a tenth lets runs of nearly one size pass for equal.
    if (index >= fanIn - 1 && bytes * (fanIn - 1) <= newerBytes * 1.1) chosen = index + 1;
    if (isResting && runs.length > restingRunsMax && bytes <= restingSizeFactor * newerBytes)
      chosen = index + 1;
    newerBytes += bytes;
  }
  if (chosen > 0 || runs.length <= runsWantedMax || free.length < fanIn) return free.slice(0, chosen);
  const windows = free.slice(fanIn - 1).map((_, start) => free.slice(start, start + fanIn));
  return windows.reduce((best, window) => (sizeOf(window) < sizeOf(best) ? window : best));
}

/**
 * Puts `output` in the place of `inputs`, in a manifest that flushes and other merges may have changed meanwhile. A
 * table whose inputs are all gone, as when it was emptied, takes none of the output. Undefined if it cannot be done.
 */
export function withMerged(manifest: Manifest, inputs: readonly Run[], output: Run): Manifest | undefined {
  const ids = new Set(inputs.map(({ id }) => id));
  const counts = (runs: readonly Run[]): Map<string, number> => {
    const byTable = new Map<string, number>();
    for (const { table } of runs.flatMap(({ id, segments }) => (ids.has(id) ? segments : [])))
      byTable.set(table, (byTable.get(table) ?? 0) + 1);
    return byTable;
  };
  const [before, left] = [counts(inputs), counts(manifest.runs)];
  if (left.size === 0 || [...left].some(([table, count]) => count !== before.get(table))) return undefined;
  const merged = { ...output, segments: output.segments.filter(({ table }) => left.has(table)) };
  const place = manifest.runs.findIndex(({ id }) => ids.has(id));
  const runs = manifest.runs.flatMap((run, index) => (index === place ? merged : ids.has(run.id) ? [] : run));
  return tidied({ ...manifest, runs });
}
