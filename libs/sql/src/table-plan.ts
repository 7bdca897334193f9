import type { Column } from "#protocol/board/rows";
import { type Command, rowSeparator } from "./messages.ts";
import type { EntitySnapshot } from "./source.ts";

const MiB = 2 ** 20;
/** Finding a difference blocks the node, so it is kept to what takes some milliseconds. */
const differenceRowsMax = 20_000;
/** One batch is built without yielding to the event loop, and parsed in one piece by the engine. */
const batchCharsMax = MiB / 2;
const batchCellsMax = 250_000;
/** DuckDB stores a cell for every column, null or not. */
const cellBytes = 8;
/** A column's first segment holds one vector. Every later one is a whole block. */
const vectorRows = 2048;
const firstSegmentBytes = 32 * 1024;
const blockBytes = 256 * 1024;

/** What the engine holds of one entity. */
export interface LoadedTable {
  readonly snapshot: EntitySnapshot;
  /** An estimate. Replaced and deleted rows count, as only a checkpoint would reclaim them. */
  readonly bytes: number;
}

export interface TablePlan {
  table: LoadedTable;
  commands: Iterable<Command> | AsyncIterable<Command>;
  kind: "load" | "update";
}

export function freshTableBytes(snapshot: EntitySnapshot): number {
  const columnBytes =
    snapshot.rowCount * cellBytes + (snapshot.rowCount > vectorRows ? blockBytes : firstSegmentBytes);
  return snapshot.bytes + widthOf(snapshot) * columnBytes;
}

/** The cheapest way to make a table hold exactly `snapshot`, which may be older or newer than what it holds. */
export function planTable(name: string, held: LoadedTable | undefined, snapshot: EntitySnapshot): TablePlan {
  return (
    (held && planUpdate(name, held, snapshot)) ?? {
      kind: "load",
      table: { snapshot, bytes: freshTableBytes(snapshot) },
      commands: loadCommands(name, snapshot),
    }
  );
}

function planUpdate(table: string, held: LoadedTable, snapshot: EntitySnapshot): TablePlan | undefined {
  const before = held.snapshot.columns;
  if (!before.every((column, index) => canBecome(column, snapshot.columns[index]))) return undefined;
  const difference = snapshot.differenceFrom(held.snapshot.watermark, differenceRowsMax);
  if (!difference) return undefined;
  const { written, deletedIds } = difference;

  const fresh = freshTableBytes(snapshot);
  const added = written.reduce((sum, row) => sum + row.length + widthOf(snapshot) * cellBytes, 0);
  const bytes = Math.max(fresh, held.bytes + added);
  if (bytes > fresh * 1.5 + MiB) return undefined;

  function* commands(): Iterable<Command> {
    const widened = before.some((column, index) => column.fractional !== snapshot.columns[index]?.fractional);
    if (widened || snapshot.columns.length > before.length)
      yield { kind: "extend", table, columns: snapshot.columns };
    for (const ids of batches(deletedIds, 1)) yield { kind: "delete", table, ids };
    const replaces = deletedIds.length > 0 || held.snapshot.rowCount + written.length !== snapshot.rowCount;
    yield* writeCommands(table, written, snapshot, replaces);
  }
  return { kind: "update", table: { snapshot, bytes }, commands: commands() };
}

function canBecome(before: Column, after: Column | undefined): boolean {
  return (
    before.name === after?.name && before.type === after.type && !(before.fractional && !after.fractional)
  );
}

async function* loadCommands(table: string, snapshot: EntitySnapshot): AsyncIterable<Command> {
  yield { kind: "create", table, columns: snapshot.columns };
  for await (const rows of snapshot.rows()) yield* writeCommands(table, rows, snapshot, false);
}

function* writeCommands(
  table: string,
  rows: Iterable<string>,
  snapshot: EntitySnapshot,
  replaces: boolean,
): Iterable<Command> {
  for (const batch of batches(rows, widthOf(snapshot)))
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

/** With `id` and `_seq`. */
function widthOf(snapshot: EntitySnapshot): number {
  return snapshot.columns.length + 2;
}
