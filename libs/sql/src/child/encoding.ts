import type {
  DuckDBIntervalValue,
  DuckDBListLogicalType,
  DuckDBListVector,
  DuckDBLogicalType,
  DuckDBStructLogicalType,
  DuckDBStructVector,
  DuckDBValue,
  DuckDBVector,
} from "@duckdb/node-api";
import accessors from "@duckdb/node-api/lib/vectors/dataAccessors.js";
import { duckdb } from "./duckdb.ts";
import { survivesAsDouble } from "./text-values.ts";

// The client's own decoder drops U+FEFF from the start of a string, and it has no option for that.
Object.assign(accessors, { textDecoder: new TextDecoder("utf-8", { ignoreBOM: true }) });

/** Gives the JSON text of one item of a vector. Throws a RangeError rather than build one of any size. */
export type Encoder = (vector: DuckDBVector, index: number) => string;

export interface Encoding {
  charsMax: number;
  /** Otherwise only those that a double would change are text. */
  decimalsAsText: boolean;
}

/** Lists and structs are read in place: the client's values forget which text is JSON, and unnamed fields. */
export function encoderFor(type: DuckDBLogicalType, encoding: Encoding): Encoder {
  if (type instanceof duckdb.DuckDBListLogicalType) return listEncoder(type, encoding);
  if (type instanceof duckdb.DuckDBStructLogicalType) return structEncoder(type, encoding);
  if (type.alias === "JSON")
    return (vector, index) => exactJson((vector.getItem(index) as string | null) ?? "null");
  return (vector, index) => encodeValue(vector.getItem(index), encoding);
}

function listEncoder(type: DuckDBListLogicalType, encoding: Encoding): Encoder {
  const encode = encoderFor(type.valueType, encoding);
  return (vector, index) => {
    const list = vector as DuckDBListVector;
    if (list.getItemVector(index) === null) return "null";
    const offset = list.getEntryOffset(index);
    const end = offset + list.getEntryLength(index);
    const items: string[] = [];
    for (let item = offset, chars = 0; item < end; item++) {
      const text = encode(list.childVector, item);
      chars += text.length + 1;
      if (chars > encoding.charsMax) throw new RangeError("the list is too long");
      items.push(text);
    }
    return `[${items.join(",")}]`;
  };
}

/** A struct without names, such as `(1, 2)`, becomes an array. */
function structEncoder(type: DuckDBStructLogicalType, encoding: Encoding): Encoder {
  const names = type.entryNames();
  const named = names[0] !== "";
  const fields = names.map((name, entry) => ({
    key: named ? `${JSON.stringify(name)}:` : "",
    encode: encoderFor(type.entryLogicalType(entry), encoding),
  }));
  return (vector, index) => {
    const struct = vector as DuckDBStructVector;
    if (!struct.isItemValid(index)) return "null";
    const text = fields
      .map(({ key, encode }, entry) => key + encode(struct.entryVectorAt(entry), index))
      .join(",");
    return named ? `{${text}}` : `[${text}]`;
  };
}

/** The JSON text of a value. What a JSON number would change becomes a string. */
function encodeValue(value: DuckDBValue, encoding: Encoding): string {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? String(value) : `"${value}"`;
  if (typeof value === "number") return Number.isFinite(value) ? String(value) : `"${value}"`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (value instanceof duckdb.DuckDBDecimalValue)
    return encoding.decimalsAsText ? `"${value}"` : encodeDecimal(String(value));
  if (value instanceof duckdb.DuckDBBlobValue) return `"${Buffer.from(value.bytes).toString("base64")}"`;
  if (value instanceof duckdb.DuckDBUnionValue || value instanceof duckdb.DuckDBVariantValue)
    return encodeValue(value.value, encoding);
  if (value instanceof duckdb.DuckDBListValue || value instanceof duckdb.DuckDBArrayValue) {
    return `[${value.items.map((item) => encodeValue(item, encoding)).join(",")}]`;
  }
  if (value instanceof duckdb.DuckDBMapValue) {
    return `[${value.entries.map(({ key, value }) => encodeFields({ key, value }, encoding)).join(",")}]`;
  }
  if (value instanceof duckdb.DuckDBStructValue) return encodeFields(value.entries, encoding);
  return JSON.stringify(isoText(value) ?? String(value));
}

function encodeFields(fields: Readonly<Record<string, DuckDBValue>>, encoding: Encoding): string {
  if (Object.hasOwn(fields, "")) {
    throw new Error("A struct inside a MAP, ARRAY, UNION or VARIANT needs a name for each field.");
  }
  const members = Object.entries(fields).map(
    ([name, value]) => `${JSON.stringify(name)}:${encodeValue(value, encoding)}`,
  );
  return `{${members.join(",")}}`;
}

function encodeDecimal(text: string): string {
  return survivesAsDouble(text) ? String(Number(text)) : `"${text}"`;
}

const nanosPerMicro = 1000n;
const nanosPerMilli = 1_000_000n;
const nanosPerSecond = 1_000_000_000n;
const nanosPerDay = 86_400n * nanosPerSecond;

/** ISO 8601 for a date, a timestamp or an interval. A timestamp without a zone is taken as UTC. */
function isoText(value: object): string | undefined {
  if (value instanceof duckdb.DuckDBIntervalValue) return duration(value);
  const nanos = nanosSinceEpoch(value);
  if (nanos === undefined) return undefined;
  if (!(value as { isFinite: boolean }).isFinite) return nanos > 0n ? "infinity" : "-infinity";
  const text = instant(nanos);
  return value instanceof duckdb.DuckDBDateValue ? text?.split("T")[0] : text;
}

function nanosSinceEpoch(value: object): bigint | undefined {
  if (value instanceof duckdb.DuckDBTimestampTZValue || value instanceof duckdb.DuckDBTimestampValue) {
    return value.micros * nanosPerMicro;
  }
  if (value instanceof duckdb.DuckDBDateValue) return BigInt(value.days) * nanosPerDay;
  if (value instanceof duckdb.DuckDBTimestampSecondsValue) return value.seconds * nanosPerSecond;
  if (value instanceof duckdb.DuckDBTimestampMillisecondsValue) return value.millis * nanosPerMilli;
  return value instanceof duckdb.DuckDBTimestampNanosecondsValue ? value.nanos : undefined;
}

/** As `Date` writes it, with more digits where there are any. Undefined beyond the years that `Date` holds. */
function instant(nanos: bigint): string | undefined {
  const finer = ((nanos % nanosPerMilli) + nanosPerMilli) % nanosPerMilli;
  const date = new Date(Number((nanos - finer) / nanosPerMilli));
  if (Number.isNaN(date.getTime())) return undefined;
  const digits = String(finer)
    .padStart(6, "0")
    .replace(/(000)+$/, "");
  return `${date.toISOString().slice(0, -1)}${digits}Z`;
}

/** Months, days and seconds do not convert into each other, so each keeps its own sign. */
function duration({ months, days, micros }: DuckDBIntervalValue): string {
  const digits = String(micros < 0n ? -micros : micros).padStart(7, "0");
  const seconds = `${micros < 0n ? "-" : ""}${digits.slice(0, -6)}.${digits.slice(-6)}`.replace(/\.?0*$/, "");
  const calendar = `${months ? `${months}M` : ""}${days ? `${days}D` : ""}`;
  return `P${calendar}${micros === 0n && calendar ? "" : `T${seconds}S`}`;
}

/** A number with fewer digits than this, and a shorter exponent, survives as a double. */
const mayChange = /[\d.]{16}|e[+-]?\d{3}/i;
const part = /\\.|"|-?\d[\d.e+-]*/gi;

/** The text of a JSON value for a reply, in which a number that parsing would change is a string. */
function exactJson(text: string): string {
  try {
    JSON.parse(text);
  } catch {
    // DuckDB's JSON admits NaN and trailing commas, which would spoil the reply.
    return JSON.stringify(text);
  }
  if (!mayChange.test(text)) return text;
  let inString = false;
  return text.replace(part, (found) => {
    if (found === '"') inString = !inString;
    return inString || found === '"' || survives(found) ? found : `"${found}"`;
  });
}

function survives(literal: string): boolean {
  const number = Number(literal);
  if (/^-?\d+$/.test(literal)) return Number.isSafeInteger(number);
  return Number.isFinite(number) && digitsOf(String(number)) === digitsOf(literal);
}

function digitsOf(literal: string): string {
  const digits = literal.replace(/e.*|\D/gi, "");
  return /[1-9](?:\d*[1-9])?/.exec(digits)?.[0] ?? "";
}
