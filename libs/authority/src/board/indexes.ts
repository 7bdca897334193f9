import { ruleLimits } from "#protocol/board/limits";
import { describeRow, quote, Rejection } from "#protocol/board/rejection";
import type { ColumnType, Row } from "#protocol/board/rows";
import { after, sortKey } from "#protocol/board/sort-keys";
import { field } from "#protocol/board/values";
import type { Task } from "#protocol/task";
import { forEachLoaded } from "#state/stored-table";
import { type Scan, type Table, table } from "#state/table";
import type { StoredIndex } from "./tables.ts";
import { lookupBytes, type Workspace } from "./workspace.ts";

/** A row before and after. One of the two may be absent. */
export interface RowChange {
  id: string;
  old?: Row | undefined;
  row?: Row | undefined;
}

/** An entry is held in the transaction, in the record's text, and in the bytes of the append. */
const entryFactor = 4;

export function entriesOf(index: StoredIndex): Table<string, string> {
  return table(index.table);
}

/**
 * A unique index leaves the id out, so that a duplicate is found by one lookup, which a Bloom filter mostly answers.
 * As in SQL, rows with a null are never duplicates.
 */
function keyOf(entity: string, { name, columns, types, unique }: StoredIndex, row: Row): string {
  const values = columns.map((column) => field(row, column));
  const max = ruleLimits.keyCharsMax;
  if (
    values.reduce<number>((chars, value) => chars + (typeof value === "string" ? value.length : 0), 0) <= max
  ) {
    const key = values.map((value, at) => sortKey(types[at] as ColumnType, value)).join("");
    return unique && !values.includes(null) ? key : key + sortKey("text", row.id);
  }
  const message = `the values of ${describeRow(entity, row.id)} in index ${quote(name)} are past the limit of ${max} characters`;
  throw new Rejection("LimitExceeded", message, {
    entity,
    id: row.id,
    index: name,
    limit: "keyCharsMax",
    max,
  });
}

/** Brings indexes up to date with one step's changes. Old entries go first, so that rows can swap unique values. */
export function* reindex(
  space: Workspace,
  entity: string,
  indexes: readonly StoredIndex[],
  changes: readonly RowChange[],
): Task {
  const { tx } = space;
  const charged = (key: string, id: string): string => {
    const bytes = lookupBytes + key.length + id.length;
    space.charge(bytes);
    space.asker.hold(entryFactor * bytes);
    return key;
  };
  for (const index of indexes) {
    const entries = entriesOf(index);
    const added: [key: string, id: string][] = [];
    yield* forEachLoaded(changes, ({ id, old, row }) => {
      if (old && row && index.columns.every((column) => field(old, column) === field(row, column))) return;
      if (row) added.push([charged(keyOf(entity, index, row), id), id]);
      if (old) tx.set(entries, charged(keyOf(entity, index, old), id), undefined);
    });
    yield* forEachLoaded(added, ([key, id]) => {
      const other = index.unique ? tx.get(entries, key) : undefined;
      if (other === undefined) return tx.set(entries, key, id);
      const { name, columns } = index;
      throw new Rejection(
        "UniqueViolation",
        `${describeRow(entity, id)} has the same ${columns.map(quote).join(" and ")} as row ${quote(other)}, and index ${quote(name)} is unique`,
        { entity, id, other, index: name, columns },
      );
    });
  }
}

/** The ids of the rows whose first column in this index is `id`. Nothing may be written while they are read. */
export function* idsReferringTo(space: Workspace, index: StoredIndex, id: string): Scan<string> {
  const entries = entriesOf(index);
  const key = sortKey("text", id);
  space.charge(lookupBytes);
  for (const entry of space.tx.scan(entries, "asc", key, after(key))) yield entry?.[1];
}
