import type { DuckDBListType, DuckDBPreparedStatement, DuckDBType, DuckDBValue } from "@duckdb/node-api";
import { decimalOf, unitsOf, wholeDigitsMax } from "#protocol/board/decimal";
import { foldName } from "#protocol/board/fold";
import type { Json, JsonObject } from "#protocol/json";
import { duckdb } from "./duckdb.ts";
import { quoteText } from "./lexemes.ts";
import type { Edit, Span } from "./sql-text.ts";
import { commonScale, spellsNumber, survivesAsDouble } from "./text-values.ts";

const { BIGINT, BOOLEAN, DECIMAL, DOUBLE, decimalValue, INTEGER, LIST, listValue, SQLNULL, VARCHAR } = duckdb;

/** A binder reads only short texts, such as the name of a part of a date. */
const literalCharsMax = 400;

/** The values that a query was given, by folded name or by number. */
export class Parameters {
  /** Equal for two sets of values that DuckDB binds alike. */
  readonly types: string;
  readonly #given: Map<string, { value: Json; type: DuckDBType }>;
  readonly #isExact: boolean;

  /** Throws unless the values given are exactly those that the statement uses. With `isExact`, fractions are decimals. */
  constructor(params: Json[] | JsonObject, uses: readonly { name: string }[], isExact: boolean) {
    this.#isExact = isExact;
    const entries = Array.isArray(params)
      ? params.map((value, index) => [String(index + 1), value] as const)
      : Object.entries(params);
    this.#given = new Map(
      entries.map(([name, value]) => [foldName(name), { value, type: typeOf(value, isExact) }]),
    );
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
    return typeof value === "number" && type !== INTEGER ? `CAST(${value} AS ${type})` : `(${value})`;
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
    return new Parameters(Object.fromEntries(values), uses, this.#isExact);
  }

  bind(prepared: DuckDBPreparedStatement): void {
    for (let index = 1; index <= prepared.parameterCount; index++) {
      const { value = null, type = SQLNULL } = this.#given.get(foldName(prepared.parameterName(index))) ?? {};
      if (type === VARCHAR) {
        prepared.bindVarchar(index, typeof value === "string" ? value : JSON.stringify(value));
      } else if (Array.isArray(value)) {
        const { valueType } = type as DuckDBListType;
        prepared.bindValue(index, listValue((value as Scalar[]).map((item) => bound(item, valueType))), type);
      } else {
        prepared.bindValue(index, bound(value as Scalar, type), type);
      }
    }
  }
}

type Scalar = string | number | boolean | null;

function bound(value: Scalar, type: DuckDBType): DuckDBValue {
  if (typeof value !== "number") return value;
  if (!(type instanceof duckdb.DuckDBDecimalType)) return type === BIGINT ? BigInt(value) : value;
  return decimalValue(unitsOf(decimalOf(value) as string, type.scale), type.width, type.scale);
}

/** An object, and an array that is mixed or nested, is passed as JSON text. */
function typeOf(value: Json, isExact: boolean): DuckDBType {
  if (typeof value === "number" && (value | 0) === value) return INTEGER;
  const type = commonType(Array.isArray(value) ? value : [value], isExact);
  return type && Array.isArray(value) ? LIST(type) : (type ?? VARCHAR);
}

function commonType(items: Json[], isExact: boolean): DuckDBType | undefined {
  const present = items.filter((item) => item !== null);
  if (present.length === 0) return SQLNULL;
  if (present.every((item) => typeof item === "string")) return VARCHAR;
  if (present.every((item) => typeof item === "boolean")) return BOOLEAN;
  if (present.every(Number.isSafeInteger)) return BIGINT;
  if (!present.every((item) => typeof item === "number")) return undefined;
  return (isExact && decimalType(present)) || DOUBLE;
}

/** Only for numbers that DuckDB turns back into the same doubles, since they may meet a column of those. */
function decimalType(numbers: number[]): DuckDBType | undefined {
  const texts = numbers.map(decimalOf);
  const scale = commonScale(texts);
  if (scale === undefined || !texts.every((text) => survivesAsDouble(String(unitsOf(text as string, scale)))))
    return undefined;
  return DECIMAL(wholeDigitsMax + scale, scale);
}
