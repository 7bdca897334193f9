import type { Column } from "#protocol/board/rows";
import { sqlTypeOf } from "#protocol/board/sql-types";
import { type Command, type Layout, rowSeparator } from "./messages.ts";
import type { EntitySnapshot } from "./source.ts";

const MiB = 2 ** 20;
/** One batch is built without yielding to the event loop, and parsed in one piece by the engine. */
const batchCharsMax = MiB / 2;
const batchCellsMax = 250_000;
/** DuckDB stores a cell for every column, null or not. */
const cellBytes = 8;
/** A column's first segment holds one vector. Every later one is a whole block. */
const vectorRows = 2048;
const firstSegmentBytes = 32 * 1024;
const blockBytes = 256 * 1024;
/** A table is sparse if its cells would take this many times what its rows do. Maps are slower to read than columns. */
const sparseRatioMin = 4;
/** So few load in a third of a second, however empty they are. */
const sparseCellsMin = 1_000_000;
/** `id`, `_seq`, and the map with its keys and values. */
const sparseWidth = 5;

/** What the engine holds of one entity. It must not refer to a snapshot, which would keep a state in memory. */
export interface LoadedTable extends Pick<EntitySnapshot, "version" | "columns" | "rowCount"> {
  readonly layout: Layout;
  /** An estimate. Replaced and deleted rows count, as only a checkpoint would reclaim them. */
  readonly bytes: number;
}

export interface TablePlan {
  table: LoadedTable;
  commands: Generator<Command, void> | AsyncGenerator<Command, void>;
  kind: "load" | "update" | "keep";
}

export function freshTableBytes(snapshot: EntitySnapshot, layout = layoutFor(snapshot)): number {
  const columnBytes =
    snapshot.rowCount * cellBytes + (snapshot.rowCount > vectorRows ? blockBytes : firstSegmentBytes);
  return snapshot.bytes + widthOf(snapshot, layout) * columnBytes;
}

/** The cheapest way to make a table hold exactly `snapshot`, which may be older or newer than what it holds. */
export async function planTable(
  name: string,
  held: LoadedTable | undefined,
  snapshot: EntitySnapshot,
): Promise<TablePlan> {
  const update = held && (await planUpdate(name, held, snapshot));
  if (update) return update;
  const layout = layoutFor(snapshot);
  const table = tableOf(snapshot, layout, freshTableBytes(snapshot));
  return { kind: "load", table, commands: loadCommands(name, snapshot, layout) };
}

function layoutFor(snapshot: EntitySnapshot): Layout {
  const cells = snapshot.rowCount * widthOf(snapshot, "dense");
  return cells >= sparseCellsMin && cells * cellBytes >= sparseRatioMin * snapshot.bytes ? "sparse" : "dense";
}

function tableOf({ version, columns, rowCount }: EntitySnapshot, layout: Layout, bytes: number): LoadedTable {
  return { version, columns, rowCount, layout, bytes };
}

async function planUpdate(
  table: string,
  held: LoadedTable,
  snapshot: EntitySnapshot,
): Promise<TablePlan | undefined> {
  const { columns } = snapshot;
  if (!held.columns.every((column, index) => canBecome(column, columns[index]))) return undefined;
  const difference = await snapshot.differenceFrom(held.version);
  if (!difference) return undefined;
  const { written, deletedIds } = difference;

  const width = widthOf(snapshot, held.layout);
  const added = written.reduce((sum, row) => sum + row.length + width * cellBytes, 0);
  const bytes = Math.max(freshTableBytes(snapshot, held.layout), held.bytes + added);
  if (bytes > freshTableBytes(snapshot) * 1.5 + MiB) return undefined;

  const isExtended =
    columns.length > held.columns.length ||
    held.columns.some((column, index) => sqlTypeOf(column) !== sqlTypeOf(columns[index] as Column));
  const replaces = deletedIds.length > 0 || held.rowCount + written.length !== snapshot.rowCount;
  function* commands(): Generator<Command, void> {
    if (isExtended) yield { kind: "extend", table, columns };
    for (const ids of batches(deletedIds, 1)) yield { kind: "delete", table, ids };
    yield* writeCommands(table, written, width, replaces);
  }
  const kind = isExtended || written.length + deletedIds.length > 0 ? "update" : "keep";
  return { kind, table: tableOf(snapshot, held.layout, bytes), commands: commands() };
}

function canBecome(before: Column, after: Column | undefined): boolean {
  if (before.name !== after?.name || before.type !== after.type) return false;
  return !(before.fractional && !after.fractional) && (before.scale ?? 0) <= (after.scale ?? 0);
}

async function* loadCommands(
  table: string,
  snapshot: EntitySnapshot,
  layout: Layout,
): AsyncGenerator<Command, void> {
  yield { kind: "create", table, columns: snapshot.columns, layout };
  for await (const rows of snapshot.rows()) {
    if ("runs" in rows) yield { kind: "unpack", table, rows };
    else yield* writeCommands(table, rows, widthOf(snapshot, layout), false);
  }
}

function* writeCommands(
  table: string,
  rows: Iterable<string>,
  width: number,
  replaces: boolean,
): Iterable<Command> {
  for (const batch of batches(rows, width))
    yield { kind: "write", table, rows: batch.join(rowSeparator), replaces };
}

function* batches(rows: Iterable<string>, width: number): Iterable<string[]> {
  let batch: string[] = [];
  let chars = 0;
  for (const row of rows) {
    chars += row.length;
    if (batch.push(row) * width < batchCellsMax && chars < batchCharsMax) continue;
    yield batch;
    batch = [];
    chars = 0;
  }
  if (batch.length > 0) yield batch;
}

/** In cells, with `id` and `_seq`. A decimal takes two. */
function widthOf({ columns }: EntitySnapshot, layout: Layout): number {
  return layout === "sparse"
    ? sparseWidth
    : columns.reduce((cells, { type }) => cells + (type === "decimal" ? 2 : 1), 2);
}
