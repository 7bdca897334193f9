import type { Task } from "#protocol/task";
import type { BlockCache } from "./block-cache.ts";
import { Contents } from "./contents.ts";
import { padded } from "./fields.ts";
import type { Gap } from "./gaps.ts";
import { groupBy } from "./group-by.ts";
import type { Segment } from "./segment.ts";
import { changeOverheadBytes, type Draft, State } from "./state.ts";
import { StoredRun, StoredTable } from "./stored-table.ts";
import { type Key, weigh, weighRow } from "./table.ts";

/** A state as it is stored. */
export interface Manifest {
  position: number;
  /** Those that have rows. */
  tables: ListedTable[];
  /** The newest first. */
  runs: Run[];
  /** Set once all runs have been merged for an erasure, to the position at which that began. */
  purgedAt?: number | undefined;
}

export interface ListedTable {
  name: string;
  count: number;
  bytes: number;
  writtenAt: number;
  /** A small table lies in the manifest itself, so that reading it never loads. */
  rows?: [Key, unknown][];
  /** Those that some segment may still hold. */
  dropped?: [field: string, at: number][];
  gaps?: readonly Gap[];
}

/** What one flush or merge wrote. Each table's segments are in order, and no two of them share a key. */
export interface Run {
  id: string;
  segments: Segment[];
}

export const emptyManifest: Manifest = { position: 0, tables: [], runs: [] };

export function segmentsByTable({ segments }: Run): Map<string, Segment[]> {
  return groupBy(segments, ({ table }) => table);
}

export function emptyState(cache: BlockCache): State {
  return new State(new Map(), { position: 0, listingBytes: 0, rowBytes: 0, cache });
}

/** A segment's description, in the manifest and in its run. */
const listedSegmentBytes = 640;
const changesPerStep = 1024;

/**
 * `state` on a later manifest, without the changes that the manifest has taken over. The manifest must be of a
 * position that the state has passed. With no state, it is the manifest's own.
 */
export function* rebase(manifest: Manifest, cache: BlockCache, state = new State()): Task<State> {
  const { position, purgedAt } = manifest;
  const runs = manifest.runs.map(segmentsByTable);
  const base = { position, listingBytes: 0, rowBytes: 0, purgedAt, cache };
  for (const { segments } of manifest.runs) {
    for (const { first, last } of segments)
      base.listingBytes += listedSegmentBytes + weigh(first) + weigh(last);
  }
  const tables = new Map<string, Contents>();
  for (const listed of manifest.tables) {
    const contents = contentsOf(listed, position, runs, cache);
    base.rowBytes += contents.memoryBytes;
    tables.set(listed.name, contents);
    yield;
  }
  for (const [name, later] of state.tables) {
    const contents = tables.get(name) ?? new Contents();
    if (later.clearedAt > position) tables.set(name, later);
    else if (later.writtenAt > position) tables.set(name, yield* withLater(contents, later, position));
    else contents.gaps = later.gaps.length > 0 ? later.gaps : contents.gaps;
    // A gap is bounded by deleted keys, which must not come back into a manifest.
    if (purgedAt !== state.base.purgedAt) contents.gaps = [];
  }
  return new State(tables, base);
}

/**
 * Puts a manifest's tables in the place of those of their names, without reading a row. Its objects must be the log's
 * own, and its position below the draft's. The next flush lists its segments.
 */
export function* adopt(state: Draft, manifest: Manifest): Task {
  const runs = manifest.runs.map(segmentsByTable);
  for (const listed of manifest.tables)
    yield state.replace(listed.name, contentsOf(listed, state.at, runs, state.base.cache));
}

function contentsOf(
  listed: ListedTable,
  at: number,
  runs: Map<string, Segment[]>[],
  cache: BlockCache | undefined,
): Contents {
  const contents = new Contents();
  const own = runs.flatMap((run) => (run.has(listed.name) ? new StoredRun(run.get(listed.name) ?? []) : []));
  if (own.length > 0) {
    if (!cache) throw new Error("a state that has no cache was given segments");
    contents.stored = new StoredTable(own, cache);
  }
  for (const [key, value] of listed.rows ?? [])
    contents.put(key, { value, at, weight: weighRow(key, value) + changeOverheadBytes });
  contents.count = listed.count;
  contents.bytes = listed.bytes;
  contents.writtenAt = listed.writtenAt;
  contents.dropped = listed.dropped && new Map(listed.dropped);
  contents.gaps = listed.gaps ?? [];
  return contents;
}

function* withLater(contents: Contents, later: Contents, position: number): Task<Contents> {
  let passed = 0;
  for (const [key, change] of later.changes.entries()) {
    if (change.at > position) contents.put(key, change);
    if (++passed % changesPerStep === 0) yield;
  }
  contents.count = later.count;
  contents.bytes = later.bytes;
  contents.writtenAt = later.writtenAt;
  contents.gaps = later.gaps;
  const dropped = [...(later.dropped ?? [])].filter(([, at]) => at > position);
  if (dropped.length > 0) contents.dropped = new Map([...(contents.dropped ?? []), ...dropped]);
  return contents;
}

/** Which tables lie in the manifest. One that has segments stays in segments until it is empty. */
export interface Residence {
  /** Whatever their size. */
  always: readonly string[];
  tableBytesMax: number;
}

/** The manifest holds at most this many tables' worth, since it is written with each flush. */
const residentTablesMax = 16;

export interface FlushPlan {
  tables: ListedTable[];
  /** The tables whose older segments still count. */
  kept: Set<string>;
  /** The segments of tables that were adopted since the manifest, as runs. The oldest is first. */
  adopted: Segment[][];
  /** For each table that needs new segments, their rows and tombstones in order. */
  changed: Map<string, Iterable<[Key, unknown]>>;
}

/** With `isCopied`, it is the plan for another log, which adopts those tables alone. */
export function planFlush(
  state: State,
  { always, tableBytesMax }: Residence,
  isCopied?: (table: string) => boolean,
): FlushPlan {
  const plan: FlushPlan = { tables: [], kept: new Set(), adopted: [], changed: new Map() };
  let residentBytes = 0;
  for (const [name, contents] of state.tables) {
    const { count, bytes, writtenAt, stored, dropped, gaps } = contents;
    if (count === 0 || isCopied?.(name) === false) continue;
    const listed: ListedTable = { name, count, bytes, writtenAt, dropped: dropped && [...dropped] };
    plan.tables.push(listed);
    if (stored && !isCopied && contents.clearedAt <= state.base.position) plan.kept.add(name);
    else {
      for (const [depth, { segments }] of (stored?.runs ?? []).toReversed().entries())
        plan.adopted[depth] = (plan.adopted[depth] ?? []).concat(segments.map(({ segment }) => segment));
    }
    const fits = bytes <= tableBytesMax && residentBytes + bytes <= residentTablesMax * tableBytesMax;
    if (!stored && (fits || always.includes(name))) {
      listed.rows = [...rowsToStore(contents)];
      residentBytes += bytes;
      continue;
    }
    if (gaps.length > 0) listed.gaps = gaps;
    if (contents.changes.size > 0) plan.changed.set(name, rowsToStore(contents));
  }
  return plan;
}

function* rowsToStore({ changes, stored, dropped }: Contents): Iterable<[Key, unknown]> {
  for (const [key, { value, at }] of changes.entries()) {
    if (value !== undefined) yield [key, dropped?.size ? padded(value as string, at, dropped) : value];
    else if (stored?.runs.some((run) => run.segmentFor(key))) yield [key, undefined];
  }
}

/** Without empty runs, and without the dropped fields that no segment holds any more. */
export function tidied({ position, tables, runs, purgedAt }: Manifest): Manifest {
  const oldest = new Map<string, number>();
  for (const { segments } of runs) {
    for (const { table, asOf } of segments) oldest.set(table, Math.min(oldest.get(table) ?? asOf, asOf));
  }
  const tidy = (table: ListedTable): ListedTable => {
    const asOf = oldest.get(table.name) ?? position;
    return table.dropped ? { ...table, dropped: table.dropped.filter(([, at]) => at > asOf) } : table;
  };
  const filled = runs.filter(({ segments }) => segments.length > 0);
  return { position, tables: tables.map(tidy), runs: filled, ...(purgedAt !== undefined && { purgedAt }) };
}

export function withoutGaps(tables: ListedTable[]): ListedTable[] {
  return tables.map(({ gaps: _, ...table }) => table);
}
