import type { DuckDBPreparedStatement, DuckDBType } from "@duckdb/node-api";
import { foldName } from "#protocol/board/fold";
import type { Json, JsonObject } from "#protocol/json";
import { duckdb } from "./duckdb.ts";
import { quoteText } from "./lexemes.ts";
import type { Edit, Span } from "./sql-text.ts";
import { spellsNumber } from "./text-values.ts";

const { BIGINT, BOOLEAN, DOUBLE, INTEGER, LIST, listValue, SQLNULL, VARCHAR } = duckdb;

/** A binder reads only short texts, such as the name of a part of a date. */
const literalCharsMax = 400;

/** The values that a query was given, by folded name or by number. */
export class Parameters {
  /** Equal for two sets of values that DuckDB binds alike. */
  readonly types: string;
  readonly #given: Map<string, { value: Json; type: DuckDBType }>;

  /** Throws unless the values given are exactly those that the statement uses. */
  constructor(params: Json[] | JsonObject, uses: readonly { name: string }[]) {
    const entries = Array.isArray(params)
      ? params.map((value, index) => [String(index + 1), value] as const)
      : Object.entries(params);
    this.#given = new Map(entries.map(([name, value]) => [foldName(name), { value, type: typeOf(value) }]));
    const used = new Set(uses.map(({ name }) => name));
    const missing = [...used].find((name) => !this.#given.has(name));
    if (missing !== undefined) throw new Error(`\`params\` has no value for $${missing}.`);
    const extra = [...this.#given.keys()].find((name) => !used.has(name));
    if (extra !== undefined)
      throw new Error(`\`params\` has a value for $${extra}, which the SQL does not use.`);
    this.types = [...used].map((name) => this.#given.get(name)?.type).join();
  }

  get(name: string): Json | undefined {
    return this.#given.get(name)?.value;
  }

  /** SQL that DuckDB binds as it does the parameter. It is for planning only, and need not have the same value. */
  literal(name: string): string {
    const { value = null, type } = this.#given.get(name) ?? {};
    if (type === VARCHAR) {
      const usable = typeof value === "string" && value.length <= literalCharsMax && !value.includes("\0");
      return quoteText(usable ? value : "{}");
    }
    if (type instanceof duckdb.DuckDBListType)
      return type.valueType === SQLNULL ? "[]" : `[NULL::${type.valueType}]`;
    return type === DOUBLE || type === BIGINT ? `CAST(${value} AS ${type})` : `(${value})`;
  }

  /** These parameters, with each text that an edit casts to a number given as that number. */
  converted(uses: readonly (Span & { name: string })[], edits: readonly Edit[]): Parameters {
    const edited = new Set(edits.map(({ start, end }) => `${start}-${end}`));
    const convert = (value: Json): Json =>
      Array.isArray(value)
        ? value.map(convert)
        : typeof value === "string" && spellsNumber(value)
          ? Number(value)
          : value;
    const names = new Set(
      uses.filter(({ start, end }) => edited.has(`${start}-${end}`)).map(({ name }) => name),
    );
    const values = [...this.#given].map(([name, { value }]) => [
      name,
      names.has(name) ? convert(value) : value,
    ]);
    return new Parameters(Object.fromEntries(values), uses);
  }

  bind(prepared: DuckDBPreparedStatement): void {
    for (let index = 1; index <= prepared.parameterCount; index++) {
      const { value = null, type = SQLNULL } = this.#given.get(foldName(prepared.parameterName(index))) ?? {};
      if (type === VARCHAR) {
        prepared.bindVarchar(index, typeof value === "string" ? value : JSON.stringify(value));
      } else if (Array.isArray(value)) {
        const whole = commonType(value) === BIGINT;
        const items = (value as Scalar[]).map((item) => (whole && item !== null ? BigInt(item) : item));
        prepared.bindValue(index, listValue(items), type);
      } else {
        prepared.bindValue(index, type === BIGINT ? BigInt(value as number) : (value as Scalar), type);
      }
    }
  }
}

type Scalar = string | number | boolean | null;

/** An object, and an array that is mixed or nested, is passed as JSON text. */
function typeOf(value: Json): DuckDBType {
  if (typeof value === "number" && (value | 0) === value) return INTEGER;
  const type = commonType(Array.isArray(value) ? value : [value]);
  return type && Array.isArray(value) ? LIST(type) : (type ?? VARCHAR);
}

function commonType(items: Json[]): DuckDBType | undefined {
  const present = items.filter((item) => item !== null);
  if (present.length === 0) return SQLNULL;
  if (present.every((item) => typeof item === "string")) return VARCHAR;
  if (present.every((item) => typeof item === "boolean")) return BOOLEAN;
  if (present.every(Number.isSafeInteger)) return BIGINT;
  return present.every((item) => typeof item === "number") ? DOUBLE : undefined;
}
