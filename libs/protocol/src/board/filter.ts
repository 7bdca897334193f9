// A `where`, bound to the types of an entity's columns. It has SQL's three truth values: a comparison with null is
// unknown, and only a row for which the whole is true matches.
import { isJsonObject, type Json, type JsonObject } from "../json.ts";
import { decimalOf } from "./decimal.ts";
import { ruleLimits } from "./limits.ts";
import { describeColumn, quote, Rejection } from "./rejection.ts";
import type { ColumnType, Row } from "./rows.ts";
import { after, keysStartingWith, sortKey, valueKeys } from "./sort-keys.ts";
import { describeType, field, fits, isNumeric, typeOf } from "./values.ts";
import { type Comparisons, isVariable, type Operand, type Subquery, type Where } from "./where.ts";

interface OnColumn {
  column: string;
  type: ColumnType;
  /** The length of its operands. Of a text, only so much can decide a comparison. */
  operandChars: number;
}

export type RangeOperator = "lt" | "lte" | "gt" | "gte" | "startsWith";

export type Filter =
  | { kind: "and" | "or"; parts: Filter[] }
  | { kind: "not"; part: Filter }
  | ({ kind: "exists" } & Subquery)
  | { kind: "unknown" }
  | { kind: "null"; column: string }
  /** `values` is by sort key. */
  | ({ kind: "in"; values: Map<string, Json>; hasNull: boolean; listed: number } & OnColumn)
  /** `from` and `until` bound the sort key. */
  | ({ kind: "range"; from: string; until: string; operator: RangeOperator; operand: Json } & OnColumn)
  | ({ kind: "contains"; operand: Json } & OnColumn);

/** Undefined is SQL's unknown. */
export type Truth = boolean | undefined;

export interface Scope {
  entity: string;
  /** Undefined for a column that nothing has written. It may throw. */
  typeOf(column: string): ColumnType | undefined;
  claims?: JsonObject | undefined;
  /** A column of the row around an `$exists`. */
  outer?: ((column: string) => Json) | undefined;
  /** The lists that have been bound. One claim of a thousand values may stand in every condition. */
  lists?: Map<Json[], Partial<Record<ColumnType, Filter & { kind: "in" }>>> | undefined;
}

/** `where` must have passed its schema. Throws a `Rejection` if an operand does not suit its column. */
export function bind(where: Where, outerScope: Scope): Filter {
  const scope = outerScope.lists ? outerScope : { ...outerScope, lists: new Map() };
  const parts = Object.entries(where).flatMap(([key, given]): Filter | Filter[] => {
    if (key === "$and") return (given as Where[]).flatMap((part) => conjuncts(bind(part, scope)));
    if (key === "$or") return { kind: "or", parts: (given as Where[]).map((part) => bind(part, scope)) };
    if (key === "$not") return { kind: "not", part: bind(given as Where, scope) };
    if (key === "$exists") return { kind: "exists", ...(given as Subquery) };
    const isBare = typeof given !== "object" || isVariable(given);
    const comparisons = given === null ? { isNull: true } : isBare ? { eq: given } : given;
    return Object.entries(comparisons).map(([operator, operand]) =>
      comparison(key, operator as keyof Comparisons, operand, scope),
    );
  });
  return parts.length === 1 ? (parts[0] as Filter) : { kind: "and", parts };
}

/** The parts that must all hold. */
export function conjuncts(filter: Filter): Filter[] {
  return filter.kind === "and" ? filter.parts : [filter];
}

/** The filter and all that it is made of, but for what lies inside an `$exists`. */
export function partsOf(filter: Filter): Filter[] {
  const inner = "parts" in filter ? filter.parts : filter.kind === "not" ? [filter.part] : [];
  return [filter, ...inner.flatMap(partsOf)];
}

function comparison(column: string, operator: keyof Comparisons, given: unknown, scope: Scope): Filter {
  const type = scope.typeOf(column);
  if (operator === "isNull")
    return given ? { kind: "null", column } : { kind: "not", part: { kind: "null", column } };
  if (operator === "ne") return { kind: "not", part: comparison(column, "eq", given, scope) };
  const mismatch = (problem: string): Rejection =>
    new Rejection("TypeMismatch", `${describeColumn(scope.entity, column)} ${problem}`, {
      entity: scope.entity,
      column,
    });
  const resolved = resolve(given as Operand, scope);
  // As in SQL, nothing is in an empty list, not even null.
  if (operator === "in" && Array.isArray(resolved) && resolved.length === 0) return { kind: "or", parts: [] };
  if (type === undefined || resolved === null) return { kind: "unknown" };
  const on = { column, type, operandChars: 0 };
  if (type === "json") {
    if (operator === "contains") return { kind: "contains", ...on, operand: resolved };
    throw mismatch("holds json, which has only `contains` and `isNull`");
  }
  if (type !== "text" && (operator === "contains" || operator === "startsWith"))
    throw mismatch(`holds ${type}, and \`${operator}\` is for text`);
  const fitted = (value: Json): Json => {
    const operand = type === "decimal" && typeof value === "number" ? (decimalOf(value) ?? value) : value;
    if (!fits(operand, isNumeric(type) ? "float" : type))
      throw mismatch(`holds ${describeType(type)}, but is compared with ${typeOf(value)}`);
    on.operandChars += typeof operand === "string" ? operand.length : 1;
    return operand;
  };

  if (operator !== "eq" && operator !== "in") {
    const operand = fitted(resolved);
    if (operator === "contains") return { kind: "contains", ...on, operand };
    return { kind: "range", ...on, operator, operand, ...rangeOf(operator, type, operand) };
  }
  const list = operator === "in" && Array.isArray(resolved) ? resolved : [resolved];
  if (list.length > ruleLimits.inValuesMax)
    throw mismatch(`is compared with over ${ruleLimits.inValuesMax} values`);
  const known = scope.lists?.get(list);
  if (known?.[type]) return { ...known[type], column };
  const items = list.map((item) => resolve(item as Operand, scope));
  const values = items.filter((item) => item !== null).map(fitted);
  const byKey = new Map(values.map((value) => [sortKey(type, value), value]));
  const bound = {
    kind: "in" as const,
    ...on,
    values: byKey,
    hasNull: values.length < items.length,
    listed: items.length,
  };
  if (list.length > 1) scope.lists?.set(list, { ...known, [type]: bound });
  return bound;
}

/** `a.b` is `b` inside `a`. A name is tried whole first, since many are URLs. */
export function claimAt(claims: JsonObject, name: string): Json {
  const inside = (outer: Json, key: string): Json => (isJsonObject(outer) ? field(outer as Row, key) : null);
  return inside(claims, name) ?? name.split(".").reduce(inside, claims);
}

function resolve(operand: Operand, { outer, claims = {} }: Scope): Json {
  if (!isVariable(operand)) return operand;
  if (!("$row" in operand)) return claimAt(claims, operand.$claim);
  const value = outer?.(operand.$row) ?? null;
  const max = ruleLimits.keyCharsMax;
  if (typeof value !== "string" || value.length <= max) return value;
  const message = `$row names ${quote(operand.$row)}, which holds a text past the limit of ${max} characters`;
  throw new Rejection("LimitExceeded", message, { column: operand.$row, limit: "keyCharsMax", max });
}

function rangeOf(operator: RangeOperator, type: ColumnType, operand: Json): { from: string; until: string } {
  if (operator === "startsWith") return keysStartingWith(operand as string);
  const key = sortKey(type, operand);
  const bound = operator === "gt" || operator === "lte" ? after(key) : key;
  return operator === "gt" || operator === "gte"
    ? { ...valueKeys, from: bound }
    : { ...valueKeys, until: bound };
}

/** `found` has the answers of the `$exists` parts, and may have those of a `contains`. An `$exists` that it lacks is unknown. */
export function evaluate(filter: Filter, row: Row, found?: ReadonlyMap<Filter, boolean>): Truth {
  switch (filter.kind) {
    case "and":
    case "or": {
      const decisive = filter.kind === "or";
      let truth: Truth = !decisive;
      for (const part of filter.parts) {
        const own = evaluate(part, row, found);
        if (own === decisive) return decisive;
        if (own === undefined) truth = undefined;
      }
      return truth;
    }
    case "not": {
      const truth = evaluate(filter.part, row, found);
      return truth === undefined ? undefined : !truth;
    }
    case "exists":
      return found?.get(filter);
    case "unknown":
      return undefined;
    case "null":
      return field(row, filter.column) === null;
  }
  const { column, type, operandChars } = filter;
  const value = field(row, column);
  if (value === null) return undefined;
  if (filter.kind === "contains") {
    if (found?.has(filter)) return found.get(filter);
    if (type === "text") return (value as string).includes(filter.operand as string);
    return Array.isArray(value) && value.includes(filter.operand);
  }
  const key = sortKey(type, type === "text" ? (value as string).slice(0, operandChars + 2) : value);
  if (filter.kind === "range") return filter.from <= key && key < filter.until;
  return filter.values.has(key) || (filter.hasNull ? undefined : false);
}
