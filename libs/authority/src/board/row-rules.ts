// What must hold of each row by itself, whether a write made it or a schema change.
import { describeRow, quote, Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import type { RowLimits } from "./workspace.ts";

export function checkRequired(entity: string, row: Row, column: string): void {
  if (field(row, column) !== null) return;
  const message = `${describeRow(entity, row.id)} has no value in the required column ${quote(column)}`;
  throw new Rejection("MissingValue", message, { entity, id: row.id, column });
}

export function checkSize(
  entity: string,
  id: string,
  text: string,
  { mutationBytesMax: max }: RowLimits,
): void {
  if (3 * text.length <= max || Buffer.byteLength(text) <= max) return;
  const message = `${describeRow(entity, id)} would grow past the limit of ${max} bytes`;
  throw new Rejection("LimitExceeded", message, { entity, id, limit: "mutationBytesMax", max });
}

/** A column may be named `__proto__`, which an assignment would not set. */
export function setField(row: Row, column: string, value: unknown): void {
  if (column !== "__proto__") row[column] = value as Json;
  else Object.defineProperty(row, column, { value, enumerable: true, writable: true, configurable: true });
}
