// A value's sort key is text that `<` orders as SQL orders the values. Conditions, sorting and indexes all use it.
// A key is "1", the value and a space, or "2 " for null. It has no other space, and nothing that sorts below one
// where a value could end, so keys can be joined to order by several columns.
import type { Json } from "../json.ts";
import { unitsOf } from "./decimal.ts";
import type { ColumnType } from "./rows.ts";

export type Direction = "asc" | "desc";

/** Every value's key lies from the first of these up to the second. */
export const valueKeys = { from: "1", until: "2" };
export const nullKey = "2 ";

/** `value` must fit `type`, which is not `json`. */
export function sortKey(type: ColumnType, value: Json): string {
  return value === null ? nullKey : `1${encoded(type, value)} `;
}

/** The lowest text above all that begin with `keys`. */
export function after(keys: string): string {
  return `${keys.slice(0, -1)}!`;
}

/** The range of the keys of the texts that begin with `prefix`. */
export function keysStartingWith(prefix: string): { from: string; until: string } {
  const from = sortKey("text", prefix).slice(0, -1);
  return { from, until: `${from}\uffff\uffff` };
}

/** Nulls come last in either direction. */
export function compareSortKeys(a: string, b: string, direction: Direction): number {
  if (a === b) return 0;
  const isReversed = direction === "desc" && a !== nullKey && b !== nullKey;
  return a < b === isReversed ? 1 : -1;
}

function encoded(type: ColumnType, value: Json): string {
  if (typeof value === "number") return encodedNumber(value);
  if (typeof value === "boolean") return value ? "t" : "f";
  const text = value as string;
  if (type === "decimal") return withoutLastZeros(String(unitsOf(text) + 2n * 10n ** 38n));
  if (type === "timestamp") return encodedTime(text);
  return text.replace(outOfOrder, escaped);
}

/** What sorts too low beside a space, and what UTF-16 orders otherwise than code points do. */
const outOfOrder = /[^"-\ufffe]|[\u{10000}-\u{10ffff}]/gu;

function escaped(char: string): string {
  if (char <= "!") return `!${String.fromCharCode(char.charCodeAt(0) + 0x30)}`;
  return char === "\uffff" ? "\uffff0" : `\uffff${char}`;
}

const bits = new DataView(new ArrayBuffer(8));

/** A double's bits sort as it does once a positive one's sign is set, and a negative one's are all turned over. */
function encodedNumber(value: number): string {
  bits.setFloat64(0, value === 0 ? 0 : value);
  const flip = value < 0 ? -1 : 0;
  const hex = (word: number): string => (word >>> 0).toString(16).padStart(8, "0");
  return withoutLastZeros(hex(bits.getInt32(0) ^ (flip | 0x80000000)) + hex(bits.getInt32(4) ^ flip));
}

function withoutLastZeros(digits: string): string {
  return digits.replace(/0+$/, "");
}

/** More than the seconds from the year 0 to 1970, and such that every year up to 9999 has twelve digits. */
const epochSeconds = 2e11;

/** To the microsecond, as in SQL. */
function encodedTime(text: string): string {
  const fraction = /\.(\d+)/.exec(text)?.[1] ?? "";
  const seconds = Date.parse(text.replace(/\.\d+/, "")) / 1000;
  return withoutLastZeros(`${seconds + epochSeconds}${fraction.slice(0, 6)}`);
}
