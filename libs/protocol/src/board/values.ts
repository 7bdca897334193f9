// What each type of column holds, how its values are ordered, and how they change type. The order is SQL's.
import { z } from "zod";
import type { Json } from "../json.ts";
import { textOf } from "../json-text.ts";
import { addDecimals, decimalOf, decimalPattern, scaleOf, unitsOf } from "./decimal.ts";
import type { Column, ColumnType, Row } from "./rows.ts";

const timestamp = z.iso.datetime({ offset: true }).regex(/T\d\d:\d\d:\d\d/);
const date = z.iso.date();

/** A column may be named `constructor` or `__proto__`, so only a row's own fields count. */
export function field(row: Row, name: string): Json {
  return Object.hasOwn(row, name) ? (row[name] as Json) : null;
}

/** The type that a column takes from its first value. */
export function typeOf(value: Json): ColumnType {
  if (typeof value === "string") return "text";
  if (typeof value === "number") return "number";
  return typeof value === "boolean" ? "boolean" : "json";
}

export function isNumeric(type: ColumnType): boolean {
  return type === "number" || type === "integer" || type === "float";
}

export function fits(value: Json, type: ColumnType): boolean {
  switch (type) {
    case "timestamp":
      return z.validate(timestamp, value);
    case "date":
      return z.validate(date, value);
    case "decimal":
      return typeof value === "string" && decimalPattern.test(value);
    case "integer":
      return Number.isSafeInteger(value);
    case "float":
      return typeof value === "number";
    default:
      return type === "json" || type === typeOf(value);
  }
}

const examples: Partial<Record<ColumnType, string>> = {
  timestamp: "a timestamp such as 2026-01-31T09:30:00Z",
  date: "a date such as 2026-01-31",
  decimal: 'a decimal as text such as "19.90", of up to 20 digits before the point and 18 after',
  integer: "a whole number",
};

export function describeType(type: ColumnType): string {
  return examples[type] ?? type;
}

/** The column once it has held `value`, which fits it. It is the same object if nothing changes. */
export function widened<Held extends Column>(column: Held, value: Json): Held {
  if (column.type === "number")
    return column.fractional || Number.isSafeInteger(value) ? column : { ...column, fractional: true };
  const scale = column.type === "decimal" ? scaleOf(value as string) : 0;
  return scale > (column.scale ?? 0) ? { ...column, scale } : column;
}

/** The same value in another type, or undefined if it has none there. Nothing is ever rounded. */
export function converted(value: Json, type: ColumnType): Json | undefined {
  if (fits(value, type)) return value;
  if (type === "text") return textOf(value);
  if (typeof value === "number") return type === "decimal" ? decimalOf(value) : undefined;
  if (typeof value !== "string") return undefined;
  if (type === "boolean") return value === "true" || value === "false" ? value === "true" : undefined;
  if (type === "timestamp") return fits(value, "date") ? `${value}T00:00:00Z` : undefined;
  // First zeros are part of a code such as "00501", which its number would not give back.
  if (!isNumeric(type) || !decimalPattern.test(value) || /^-?0\d/.test(value)) return undefined;
  const number = Number(value);
  const back = Math.abs(number) <= Number.MAX_SAFE_INTEGER ? decimalOf(number) : undefined;
  return back !== undefined && unitsOf(back) === unitsOf(value) && fits(number, type) ? number : undefined;
}

/** Undefined if the sum is past what the type holds exactly. Both are decimals, or both are numbers. */
export function sum(value: number | string, amount: number | string): number | string | undefined {
  if (typeof value === "string") return addDecimals(value, amount as string);
  const total = value + (amount as number);
  return Math.abs(total) <= Number.MAX_SAFE_INTEGER ? total : undefined;
}
