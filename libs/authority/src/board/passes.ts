// A pass takes the rows of one entity to a new schema, out of sight: it builds indexes, fills a copy, and checks rules.
import { describeRow, quote, Rejection } from "#protocol/board/rejection";
import type { Column, ColumnType, Row } from "#protocol/board/rows";
import { converted, describeType, field } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { textOf } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import { table, textBytes } from "#state/table";
import { type RowChange, reindex } from "./indexes.ts";
import { checkParentsExist, type Link } from "./references.ts";
import { checkRequired, checkSize, setField } from "./row-rules.ts";
import { rowText, type StoredIndex } from "./tables.ts";
import { lookupBytes, type Workspace } from "./workspace.ts";

export type Edit = { column: string } & (
  | { kind: "drop" }
  | { kind: "rename"; to: string }
  | { kind: "retype"; to: ColumnType }
  /** Where the column is null. */
  | { kind: "fill"; value: Json }
);

/** All but `from` and `edits` speak of rows as they will be. */
export interface Pass {
  /** The entity's name, now and afterwards. */
  from: string;
  to: string;
  edits: Edit[];
  /** If values change: the table for the new rows, and the columns whose type shows what they have held. */
  copy?: { table: string; columns: Column[] };
  /** Those to be built. */
  indexes: StoredIndex[];
  required: string[];
  links: Link[];
}

/** A row of a copy is held parsed, as text, in the record's text, and in the bytes of the append. */
const copyFactor = 12;

/** Gives about how much a pass reads and writes for a row of some size. */
export function costIn({ edits, indexes, required, links }: Pass): (rowChars: number) => number {
  const added = JSON.stringify([edits, required]).length;
  return (rowChars) => (rowChars + lookupBytes) * (1 + indexes.length + links.length) + added;
}

function edited({ from, edits }: Pass, given: Row): Row {
  const row = { ...given };
  for (const edit of edits) {
    const { column } = edit;
    const value = field(row, column);
    if (edit.kind === "fill") setField(row, column, value ?? edit.value);
    if (edit.kind === "fill" || value === null) continue;
    if (edit.kind !== "retype") delete row[column];
    if (edit.kind === "rename") setField(row, edit.to, value);
    if (edit.kind !== "retype") continue;
    const next = converted(value, edit.to);
    if (next !== undefined) {
      setField(row, column, next);
      continue;
    }
    const message = `column ${quote(column)} of ${describeRow(from, row.id)} holds ${textOf(value).slice(0, 80).toWellFormed()}, which cannot become ${describeType(edit.to)}`;
    throw new Rejection("TypeMismatch", message, { entity: from, id: row.id, column, expected: edit.to });
  }
  return row;
}

/** Takes changes of the entity's rows through a pass, and answers them as they will be. Throws a `Rejection`. */
export function* carry(space: Workspace, pass: Pass, given: readonly RowChange[]): Task<RowChange[]> {
  const { to, copy } = pass;
  const changes: RowChange[] = [];
  for (const change of given) {
    const { id } = change;
    const [old, row] = [change.old && edited(pass, change.old), change.row && edited(pass, change.row)];
    changes.push({ id, old, row });
    for (const column of row ? pass.required : []) checkRequired(to, row as Row, column);
    const text = copy && row && rowText(row);
    if (text) {
      checkSize(to, id, text, space.asker.limits);
      space.charge(text.length);
      space.asker.hold(copyFactor * textBytes(text));
    }
    if (copy) space.tx.set(table(copy.table), id, text);
    yield;
  }
  yield* reindex(space, to, pass.indexes, changes);
  for (const link of pass.links) yield* checkParentsExist(space, link, changes);
  return changes;
}
