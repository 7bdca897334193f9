import type { Contents } from "./contents.ts";
import { gapAt, gapTombstonesMin, withGap } from "./gaps.ts";
import type { BlockPiece } from "./segment.ts";
import { Missing, type StoredRun, StoredTable } from "./stored-table.ts";
import { type Key, type Scan, seek, tombstonesPerPause, type Version } from "./table.ts";

type Versions = Iterator<[Key, Version], void>;

/** A table's rows from the highest key below `until` down to `from`. */
export function* descending(contents: Contents, from?: Key, until?: Key): Scan<[Key, unknown]> {
  let sincePause = 0;
  // No row lies between this tombstone and the place that the scan has come to.
  let emptyTo: Key | undefined;
  for (let below: Key | null | undefined = until; below !== null; ) {
    const versions = newestVersions(contents, from, below);
    below = null;
    let lowest: Key | undefined;
    let tombstones = 0;
    const endStretch = (): void => {
      if (tombstones >= gapTombstonesMin)
        contents.gaps = withGap(contents.gaps, [lowest as Key, emptyTo as Key]);
      tombstones = 0;
    };
    try {
      for (const [key, version] of versions) {
        if (version.value !== undefined) {
          endStretch();
          emptyTo = undefined;
          yield [key, contents.valueIn(version)];
          continue;
        }
        emptyTo ??= key;
        lowest = key;
        if (++sincePause % tombstonesPerPause === 0) yield undefined;
        const gap = ++tombstones % gapTombstonesMin === 0 && gapAt(contents.gaps, key);
        if (!gap) continue;
        [below] = gap;
        lowest = gap[0] ?? lowest;
        break;
      }
    } finally {
      // After a miss too, so that the next try goes on from here.
      endStretch();
    }
  }
}

function* newestVersions(
  contents: Contents,
  from: Key | undefined,
  until: Key | undefined,
): Iterable<[Key, Version]> {
  const { changes, stored } = contents;
  const inRuns = stored?.runs.map((run) => runDescending(new StoredTable([run], stored.cache), from, until));
  // The newest first.
  const sources: Versions[] = [changes.entriesReversed(until, undefined, true), ...(inRuns ?? [])];
  const heads = firstOfEach(sources);
  for (;;) {
    let highest: [Key, Version] | undefined;
    for (const head of heads) if (head && (!highest || head[0] > highest[0])) highest = head;
    if (!highest || (from !== undefined && highest[0] < from)) return;
    const [key, version] = highest;
    yield [key, version];
    for (const [at, source] of sources.entries())
      if (heads[at]?.[0] === key) heads[at] = source.next().value ?? undefined;
  }
}

/** One `Missing` tells of all the runs that miss. */
function firstOfEach(sources: Versions[]): ([Key, Version] | undefined)[] {
  let missed: Missing | undefined;
  const heads = sources.map((source) => {
    try {
      return source.next().value ?? undefined;
    } catch (error) {
      missed = Missing.joined(missed, error);
      return undefined;
    }
  });
  if (missed) throw missed;
  return heads;
}

/** `table` has one run. */
function* runDescending(table: StoredTable, from: Key | undefined, until: Key | undefined): Versions {
  const { cache } = table;
  const run = table.runs[0] as StoredRun;
  const start = (keys: number, found: number): number =>
    until === undefined ? keys - 1 : Math.min(found, keys - 1);
  const missing = (key: Key): Missing =>
    new Missing({ kind: "scan", table, key, reach: key, isDescending: true });
  for (let number = start(run.segments.length, run.seek(until)); number >= 0; number--) {
    const { segment, index: indexPiece } = run.segments[number] as StoredRun["segments"][number];
    if (from !== undefined && segment.last < from) return;
    if (until !== undefined && segment.first >= until) continue;
    const index = cache.get(indexPiece)?.asIndex(segment);
    if (!index) throw missing(until !== undefined && until < segment.last ? until : segment.last);
    const { blocks, lastKeys } = index;
    for (let at = start(blocks.length, seek(lastKeys, until ?? segment.last)); at >= 0; at--) {
      if (from !== undefined && (lastKeys[at] as Key) < from) return;
      const piece = blocks[at] as BlockPiece;
      const block = cache.get(piece)?.asBlock(piece);
      if (!block) throw missing(lastKeys[at] as Key);
      for (let row = (until === undefined ? block.rows : seek(block.keys, until)) - 1; row >= 0; row--)
        yield [block.keys[row] as Key, { value: block.value(row), at: segment.asOf }];
    }
  }
}
