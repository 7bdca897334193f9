import { isRoundedInteger } from "#client/exact-json";
import { decimalPattern, scaleMax, wholeDigitsMax } from "#protocol/board/decimal";
import { boardLimits } from "#protocol/board/limits";
import type { ColumnType } from "#protocol/board/rows";
import { isNumeric } from "#protocol/board/values";
import { type Json, parseStrictJson } from "#protocol/json";

export type DecimalMark = "point" | "comma";

/** Groups of thousands are set off by the other mark, an apostrophe or a no-break space. */
const numberSpellings: Record<DecimalMark, RegExp> = {
  point: /^([-−+]?)(0|[1-9]\d*|[1-9]\d{0,2}(?:[,'’\u00a0\u202f]\d{3})+|)(?:\.(\d+))?([eE][-+]?\d+)?$/,
  comma: /^([-−+]?)(0|[1-9]\d*|[1-9]\d{0,2}(?:[.'’\u00a0\u202f]\d{3})+|)(?:,(\d+))?([eE][-+]?\d+)?$/,
};

/** Digits that are kept as text: with a leading zero, or a plus as on a telephone number, or too many. */
export const codePattern = /^(0\d+|\+\d{7,}|-?(?=(?:\D?\d){16})\d+(?:[.,]\d+)?)$/;

interface Numeral {
  sign: "-" | "";
  whole: string;
  fraction: string;
  exponent: string;
}

function readNumeral(text: string, mark: DecimalMark): Numeral | undefined {
  const [, sign, whole = "", fraction = "", exponent = ""] = numberSpellings[mark].exec(text) ?? [];
  if (!(whole || fraction) || (sign === "+" && codePattern.test(text))) return undefined;
  return {
    sign: sign === "-" || sign === "−" ? "-" : "",
    whole: whole.replace(/\D/g, "") || "0",
    fraction,
    exponent,
  };
}

function literalOf({ sign, whole, fraction, exponent }: Numeral): string {
  return `${sign}${whole}${fraction && "."}${fraction}${exponent}`;
}

/** The number that `text` spells, if a double holds it without loss. */
export function readNumber(text: string, mark: DecimalMark): number | undefined {
  const numeral = readNumeral(text, mark);
  const literal = numeral && literalOf(numeral);
  return literal && survivesAsDouble(literal) ? Number(literal) || 0 : undefined;
}

function readInteger(text: string, mark: DecimalMark): number | undefined {
  const number = readNumber(text, mark);
  return Number.isSafeInteger(number) ? number : undefined;
}

/** The nearest double, since programs print one with more digits than it has: 0.1 as 0.10000000000000001. */
function readFloat(text: string, mark: DecimalMark): number | undefined {
  const numeral = readNumeral(text, mark);
  const nearest = numeral && Number(literalOf(numeral));
  return (
    readNumber(text, mark) ??
    (nearest && Number.isFinite(nearest) && !isRoundedInteger(nearest) ? nearest : undefined)
  );
}

/** Digit for digit, as a decimal column takes it. Only zeros are ever left out. */
function readDecimal(text: string, mark: DecimalMark): string | undefined {
  if (decimalPattern.test(text) && (mark === "point" || !text.includes("."))) return text;
  const numeral = readNumeral(text, mark);
  if (!numeral) return undefined;
  const shift = Number(numeral.exponent.slice(1));
  if (Math.abs(shift) > wholeDigitsMax + scaleMax) return undefined;
  const digits = "0".repeat(Math.max(-shift, 0)) + numeral.whole + numeral.fraction.padEnd(shift, "0");
  const point = numeral.whole.length + Math.max(shift, 0);
  const whole = digits.slice(0, point).replace(/^0+(?=\d)/, "");
  const fraction = digits.slice(
    point,
    /[1-9]/.test(digits.slice(point + scaleMax)) ? undefined : point + scaleMax,
  );
  const decimal = literalOf({ ...numeral, whole, fraction, exponent: "" });
  return decimalPattern.test(decimal) ? decimal : undefined;
}

/** Whether a board takes `literal`, which it does only if a double gives back each of its digits. */
function survivesAsDouble(literal: string): boolean {
  return /^[-\d.]{1,15}$/.test(literal) || parseStrictJson(literal, { depthMax: 0 }).ok;
}

const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:\d[\d.eE+-]*|NaN|Infinity)/g;
const mayNotSurvive = /[\d.]{16}|\d[eE]|NaN|Infinity/;

/** `json` with quotes round each of its `numbers` that a double would change. */
export function quoteLongNumbers(json: string): { json: string; numbers: Set<string> } {
  const numbers = new Set<string>();
  const quote = (token: string): string => {
    if (token.startsWith('"') || survivesAsDouble(token)) return token;
    numbers.add(token);
    return `"${token}"`;
  };
  return { json: mayNotSurvive.test(json) ? json.replace(stringOrNumber, quote) : json, numbers };
}

/** `text` without a unit or currency at either end, as in `$5`, `-$5` and `5 kg`. */
export function withoutUnit(text: string, unit: string): string {
  const [, sign = "", rest = ""] = /^([-−+]?)(.*)$/s.exec(text.trim()) ?? [];
  const bare = rest.startsWith(unit)
    ? rest.slice(unit.length)
    : rest.endsWith(unit)
      ? rest.slice(0, -unit.length)
      : "";
  return bare.trim() === "" ? text : sign + bare.trim();
}

export type DateOrder = "dmy" | "mdy";

const months = "january february march april may june july august september october november december".split(
  " ",
);

const time = String.raw`(?:,?[ T](?<hour>\d\d?):(?<minute>\d\d)(?<second>:[0-5]\d(?:\.\d+)?)?[ \u00a0\u202f]?(?<half>[ap]m)? ?(?<zone>Z|[-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)?`;
const dateSpellings = [
  String.raw`(?<year>\d{4})([-/.])(?<month>\d\d?)\2(?<day>\d\d?)`,
  String.raw`(?<first>\d\d?)([-/.])(?<next>\d\d?)\2(?<year>\d{4})`,
  String.raw`(?<day>\d\d?)\.?[- ](?<month>[a-z]{3,9})\.?,?[- ](?<year>\d{4})`,
  String.raw`(?<month>[a-z]{3,9})\.? (?<day>\d\d?),? (?<year>\d{4})`,
].map((date) => new RegExp(`^${date}${time}$`, "i"));

type Parts = Record<string, string | undefined>;

/** The date, with its time and offset if it has them, in ISO 8601. `order` matters only where the year is last. */
export function readDate(text: string, order: DateOrder): string | undefined {
  for (const spelling of dateSpellings) {
    const parts = spelling.exec(text)?.groups;
    if (!parts) continue;
    const [date, clock] = [dateOf(parts, order), timeOf(parts)];
    return date === undefined || clock === undefined ? undefined : date + clock;
  }
  return undefined;
}

/** Spreadsheets and data frames write a day as its midnight. */
function readDay(text: string, order: DateOrder): string | undefined {
  return /^([\d-]{10})(?:T00:00:00(?:\.0+)?(?:Z|[-+]00:00)?)?$/.exec(readDate(text, order) ?? "")?.[1];
}

/** A result of `readDate` as a timestamp column takes it. A time with no offset is taken as UTC. */
export function withOffset(iso: string): string {
  if (!iso.includes("T")) return `${iso}T00:00:00Z`;
  return /(Z|[-+]\d\d:\d\d)$/.test(iso) ? iso : `${iso}Z`;
}

function dateOf(parts: Parts, order: DateOrder): string | undefined {
  const [first, next] = order === "dmy" ? [parts.first, parts.next] : [parts.next, parts.first];
  const day = Number(parts.day ?? first);
  const monthText = (parts.month ?? next ?? "").toLowerCase();
  const month = Number(monthText) || months.findIndex((name) => name.startsWith(monthText)) + 1;
  const date = new Date(0);
  date.setUTCFullYear(Number(parts.year), month - 1, day);
  const exists = date.getUTCMonth() === month - 1 && date.getUTCDate() === day;
  return exists ? `${parts.year}-${twoDigits(month)}-${twoDigits(day)}` : undefined;
}

function timeOf({ hour, minute, second = ":00", half, zone = "" }: Parts): string | undefined {
  if (hour === undefined) return "";
  if (Number(hour) > (half ? 12 : 23) || Number(minute) > 59) return undefined;
  const hours = half ? (Number(hour) % 12) + (half.toLowerCase() === "pm" ? 12 : 0) : Number(hour);
  const offset = zone.length > 1 ? `${zone.slice(0, 3)}:${zone.length > 3 ? zone.slice(-2) : "00"}` : zone;
  return `T${twoDigits(hours)}:${minute}${second}${offset.toUpperCase()}`;
}

function twoDigits(value: number): string {
  return String(value).padStart(2, "0");
}

/** What a spreadsheet may run as a formula, behind any apostrophes that already guard it. */
const formula = /^'*([\t\r]|\s*[-=+@＝＋－＠])/;

/** A leading apostrophe makes a spreadsheet take the cell as text. */
export function guardFormula(text: string): string {
  return formula.test(text) ? `'${text}` : text;
}

export function unguardFormula(cell: string): string {
  return cell.startsWith("'") && formula.test(cell) ? cell.slice(1) : cell;
}

const booleans = new Map([
  ["true", true],
  ["false", false],
]);

function readJson(text: string): Json | undefined {
  const parsed = parseStrictJson(text, { depthMax: boardLimits.nestingMax - 1 });
  return parsed.ok ? parsed.value : undefined;
}

/** The ways to take a cell as something other than text. Each gives nothing for a cell that it does not fit. */
export const usualParsers = {
  point: (text) => readNumber(text, "point"),
  comma: (text) => readNumber(text, "comma"),
  dmy: (text) => readDate(text, "dmy"),
  mdy: (text) => readDate(text, "mdy"),
  boolean: (text) => booleans.get(text.toLowerCase()),
  structure: (text) => (/^[[{]/.test(text) ? readJson(text) : undefined),
  json: readJson,
} satisfies Record<string, (text: string) => Json | undefined>;

export type Parser = keyof typeof usualParsers;
export type Parsers = Record<Parser, (text: string) => Json | undefined>;

function readingNumbers(read: (text: string, mark: DecimalMark) => Json | undefined): Parsers {
  return { ...usualParsers, point: (text) => read(text, "point"), comma: (text) => read(text, "comma") };
}

/** No column is taken for one of these by its values. */
const declaredParsers: Partial<Record<ColumnType, Parsers>> = {
  integer: readingNumbers(readInteger),
  float: readingNumbers(readFloat),
  decimal: readingNumbers(readDecimal),
  date: { ...usualParsers, dmy: (text) => readDay(text, "dmy"), mdy: (text) => readDay(text, "mdy") },
};

/** For a column whose type is known beforehand, or is still to be judged. */
export function parsersFor(type: ColumnType | undefined): Parsers {
  return (type && declaredParsers[type]) ?? usualParsers;
}

/** Whether a column has this type only if it is declared so. */
export function isNeverInferred(type: ColumnType): boolean {
  return type in declaredParsers;
}

export function holdsNumbers(type: ColumnType): boolean {
  return type === "decimal" || isNumeric(type);
}
