// The SQL type of each column, as queries and Parquet files have it.
import { wholeDigitsMax } from "./decimal.ts";
import type { Column, ColumnType } from "./rows.ts";

const sqlTypes: Record<Exclude<ColumnType, "decimal">, string> = {
  text: "VARCHAR",
  number: "BIGINT",
  integer: "BIGINT",
  float: "DOUBLE",
  date: "DATE",
  boolean: "BOOLEAN",
  json: "JSON",
  timestamp: "TIMESTAMPTZ",
};

export function sqlTypeOf({ type, fractional, scale = 0 }: Column): string {
  if (type === "decimal") return sqlDecimal(scale);
  return fractional ? "DOUBLE" : sqlTypes[type];
}

/**
 * No wider than its values need. A product's scale is the sum of its factors', within 38 digits in all, and DuckDB
 * rounds where two types have no common one.
 */
export function sqlDecimal(scale: number): string {
  return `DECIMAL(${wholeDigitsMax + scale},${scale})`;
}
