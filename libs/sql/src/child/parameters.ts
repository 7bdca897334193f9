import {
  BIGINT,
  BOOLEAN,
  DOUBLE,
  type DuckDBPreparedStatement,
  type DuckDBType,
  LIST,
  listValue,
  SQLNULL,
  VARCHAR,
} from "@duckdb/node-api";
import { foldName } from "#protocol/board/rows";
import type { Json } from "#protocol/json";
import type { Query } from "../messages.ts";

/** Throws unless the parameters given are exactly those that the statement has. */
export function bindParameters(prepared: DuckDBPreparedStatement, params: Query["params"] = []): void {
  const unused = new Map<string, Json>(
    Array.isArray(params)
      ? params.map((value, index) => [String(index + 1), value])
      : Object.entries(params).map(([name, value]) => [foldName(name), value]),
  );
  for (let index = 1; index <= prepared.parameterCount; index++) {
    const name = prepared.parameterName(index);
    const value = unused.get(foldName(name));
    if (value === undefined) throw new Error(`\`params\` has no value for $${name}.`);
    unused.delete(foldName(name));
    bind(prepared, index, value);
  }
  const [extra] = unused.keys();
  if (extra !== undefined)
    throw new Error(`\`params\` has a value for $${extra}, which the SQL does not use.`);
}

function bind(prepared: DuckDBPreparedStatement, index: number, value: Json): void {
  const itemType = Array.isArray(value) ? commonType(value) : undefined;
  if (itemType) {
    const items = value as (string | number | boolean | null)[];
    const exact = items.map((item) => (itemType === BIGINT && item !== null ? BigInt(item) : item));
    prepared.bindValue(index, listValue(exact), LIST(itemType));
  } else if (typeof value === "object" && value !== null) {
    prepared.bindVarchar(index, JSON.stringify(value));
  } else if (typeof value === "number" && !Number.isSafeInteger(value)) {
    prepared.bindDouble(index, value);
  } else if (typeof value === "number" && (value | 0) !== value) {
    prepared.bindBigInt(index, BigInt(value));
  } else {
    prepared.bindValue(index, value);
  }
}

/** Undefined for an array that is mixed or nested, which is passed as JSON text. */
function commonType(items: Json[]): DuckDBType | undefined {
  const present = items.filter((item) => item !== null);
  if (present.length === 0) return SQLNULL;
  if (present.every((item) => typeof item === "string")) return VARCHAR;
  if (present.every((item) => typeof item === "boolean")) return BOOLEAN;
  if (present.every(Number.isSafeInteger)) return BIGINT;
  return present.every((item) => typeof item === "number") ? DOUBLE : undefined;
}
