import { decimalPattern, scaleOf } from "#protocol/board/decimal";
import { sqlDecimal } from "#protocol/board/sql-types";
import type { Json } from "#protocol/json";
import type { PlanType } from "./plan.ts";

const numberText = /^\s*[+-]?(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?\s*$/i;
const dateText = /^\d{4}-\d\d-\d\d(?:[T ](\d\d:\d\d.*))?$/;
/** No number or time is longer. */
const valueCharsMax = 400;

/** The size of the smallest whole number that each type cannot hold. */
const integerBounds = new Map(
  Object.entries({ TINYINT: 7, SMALLINT: 15, INTEGER: 31, BIGINT: 63, HUGEINT: 127 }).flatMap(
    ([name, bits]) => [
      [name, 2 ** bits],
      [`U${name}`, 2 ** (bits + 1)],
    ],
  ),
);

export function isInteger({ id }: PlanType): boolean {
  return integerBounds.has(id);
}

/** Whether DuckDB rounds a number on converting it to this type. */
export function rounds({ id }: PlanType): boolean {
  return integerBounds.has(id) || id === "DECIMAL" || id === "FLOAT";
}

/** A decimal with no more significant digits than this survives as a double. */
const exactDigitsMax = 15;

export function survivesAsDouble(decimal: string): boolean {
  const significant = decimal.replace(/\D/g, "").replace(/^0+|0+$/g, "");
  return significant.length <= exactDigitsMax && Math.abs(Number(decimal)) <= Number.MAX_SAFE_INTEGER;
}

/** The scale that holds all of these, if each is the text of a decimal. */
export function commonScale(items: readonly (Json | undefined)[]): number | undefined {
  if (!items.every((item) => typeof item === "string" && decimalPattern.test(item))) return undefined;
  return (items as string[]).reduce((most, item) => Math.max(most, scaleOf(item)), 0);
}

/**
 * The SQL type of the number, boolean or time that a text spells, or of a list of such texts. With `isExact`, a
 * fraction is a decimal if it can be.
 */
export function typeSpelledBy(value: Json | undefined, isExact = false): string | undefined {
  const scale = isExact && commonScale([value].flat().filter((item) => item !== null));
  if (scale) return sqlDecimal(scale) + (Array.isArray(value) ? "[]" : "");
  if (Array.isArray(value)) {
    const types = new Set(
      value.flatMap((item) => (item === null ? [] : [Array.isArray(item) ? undefined : typeSpelledBy(item)])),
    );
    if (types.has("DOUBLE") || types.has("HUGEINT") || types.has("BIGINT")) types.delete("INTEGER");
    if (types.has("DOUBLE") || types.has("HUGEINT")) types.delete("BIGINT");
    const [type] = types;
    return type && types.size === 1 ? `${type}[]` : undefined;
  }
  if (typeof value !== "string" || value.length > valueCharsMax) return undefined;
  if (value === "true" || value === "false") return "BOOLEAN";
  if (dateText.test(value)) return "TIMESTAMPTZ";
  if (!numberText.test(value)) return undefined;
  if (/[.e]/i.test(value)) return "DOUBLE";
  const holds = (type: string): boolean => Math.abs(Number(value)) < (integerBounds.get(type) as number);
  return ["INTEGER", "BIGINT", "HUGEINT"].find(holds) ?? "DOUBLE";
}

export function spellsNumber(text: string): boolean {
  return text.length <= valueCharsMax && numberText.test(text);
}

/** Whether converting the text to the type would give another number or time than it spells. */
export function isChangedBy(type: PlanType, text: string): boolean {
  if (type.id === "DATE") return /[1-9]/.test(dateText.exec(text)?.[1] ?? "");
  if (type.id === "TIMESTAMP") return /[+-][0:]*[1-9]/.test(dateText.exec(text)?.[1] ?? "");
  if (!rounds(type) || !spellsNumber(text)) return false;
  const number = Number(text);
  const bound = integerBounds.get(type.id);
  if (bound !== undefined) return !Number.isInteger(number) || Math.abs(number) > bound - 1;
  const [, whole = "", fraction = "", exponent] = numberText.exec(text) ?? [];
  const { width = 0, scale = 0 } = type.type_info ?? {};
  return exponent !== undefined || whole.length > width - scale || /[1-9]/.test(fraction.slice(scale));
}
