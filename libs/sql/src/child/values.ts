import {
  DuckDBArrayValue,
  DuckDBBlobValue,
  DuckDBDecimalValue,
  DuckDBListValue,
  DuckDBMapValue,
  DuckDBStructValue,
  DuckDBUnionValue,
  type DuckDBValue,
  DuckDBVariantValue,
} from "@duckdb/node-api";
import { isoText } from "./times.ts";

/** A decimal with no more significant digits than this survives as a double. */
const exactDigitsMax = 15;

/** The JSON text of a value. What a JSON number would change becomes a string. */
export function encodeValue(value: DuckDBValue): string {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? String(value) : `"${value}"`;
  if (typeof value === "number") return Number.isFinite(value) ? String(value) : `"${value}"`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (value instanceof DuckDBDecimalValue) return encodeDecimal(String(value));
  if (value instanceof DuckDBBlobValue) return `"${Buffer.from(value.bytes).toString("base64")}"`;
  if (value instanceof DuckDBUnionValue || value instanceof DuckDBVariantValue)
    return encodeValue(value.value);
  if (value instanceof DuckDBListValue || value instanceof DuckDBArrayValue) {
    return `[${value.items.map(encodeValue).join(",")}]`;
  }
  if (value instanceof DuckDBMapValue) {
    return `[${value.entries.map(({ key, value }) => encodeFields({ key, value })).join(",")}]`;
  }
  if (value instanceof DuckDBStructValue) return encodeFields(value.entries);
  return JSON.stringify(isoText(value) ?? String(value));
}

function encodeFields(fields: Readonly<Record<string, DuckDBValue>>): string {
  if (Object.hasOwn(fields, "")) {
    throw new Error("A struct inside a MAP, ARRAY, UNION or VARIANT needs a name for each field.");
  }
  const members = Object.entries(fields).map(
    ([name, value]) => `${JSON.stringify(name)}:${encodeValue(value)}`,
  );
  return `{${members.join(",")}}`;
}

function encodeDecimal(text: string): string {
  const number = Number(text);
  const significant = text.replace(/\D/g, "").replace(/^0+|0+$/g, "");
  const exact = significant.length <= exactDigitsMax && Math.abs(number) <= Number.MAX_SAFE_INTEGER;
  return exact ? String(number) : `"${text}"`;
}
