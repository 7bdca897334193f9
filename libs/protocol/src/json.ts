import type { z } from "zod";

export type Json = null | boolean | number | string | Json[] | JsonObject;
export type JsonObject = { [name: string]: Json };

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * Without it, zod describes every faulty item of a list, at a hundred times the cost of reading one. Zod sets `async`
 * on a copy of this, and to add the field there would cost V8 five times as much as checking a small write.
 */
export const firstFaultOnly = { abortEarly: true, async: false } as z.core.ParseContext<z.core.$ZodIssue>;

export type StrictJson = { ok: true; value: Json } | { ok: false; problem: string };

export interface StrictJsonRules {
  depthMax: number;
  /** The limit to name when `depthMax` is passed, if `depthMax` also counts levels of an envelope. */
  statedDepthMax?: number;
  /** Refuse every number that is not a plain decimal integer, `1.0`, `1e3` and `-0` among them. */
  integersOnly?: boolean;
  /** Takes the problem with a number that has more digits than a double keeps, which is then let through. */
  onRounded?(problem: string): void;
}

const utf8 = new TextDecoder("utf-8", { fatal: true });
const numberAt = /[-+.\deE]+/y;
const plainInteger = /^(0|-?[1-9]\d*)$/;

/**
 * Parses JSON, and refuses whatever `JSON.parse` would change in silence: a repeated key, a number that
 * does not survive as a double, and text that is not Unicode.
 */
export function parseStrictJson(source: string | Uint8Array, rules: StrictJsonRules): StrictJson {
  let text: string;
  let value: Json;
  try {
    text = typeof source === "string" ? source : utf8.decode(source);
    value = JSON.parse(text);
  } catch (error) {
    return { ok: false, problem: `not valid JSON: ${(error as Error).message}` };
  }
  if (source === text && !text.isWellFormed())
    return { ok: false, problem: "it holds half of a surrogate pair" };
  const problem = findLoss(text, rules);
  return problem === undefined ? { ok: true, value } : { ok: false, problem };
}

/** `text` must be valid JSON. */
function findLoss(text: string, rules: StrictJsonRules): string | undefined {
  const open: (Set<string> | undefined)[] = [];
  let lastString = "";
  for (let at = 0; at < text.length; at++) {
    const char = text[at] as string;
    if (char === '"') {
      const end = closingQuote(text, at);
      lastString = text.slice(at + 1, end);
      if (lastString.includes("\\")) {
        lastString = JSON.parse(text.slice(at, end + 1));
        if (!lastString.isWellFormed()) return `the string at offset ${at} holds half of a surrogate pair`;
      }
      at = end;
    } else if (char === ":") {
      const keys = open[open.length - 1] as Set<string>;
      if (keys.has(lastString)) return repeatedKey(lastString);
      keys.add(lastString);
    } else if (char === "{" || char === "[") {
      const depth = open.push(char === "{" ? new Set() : undefined);
      if (depth > rules.depthMax)
        return `nested deeper than the limit of ${rules.statedDepthMax ?? rules.depthMax} levels`;
    } else if (char === "}" || char === "]") {
      open.pop();
    } else if (char === "-" || (char >= "0" && char <= "9")) {
      numberAt.lastIndex = at;
      numberAt.test(text);
      const literal = text.slice(at, numberAt.lastIndex);
      const problem = numberLoss(literal, rules);
      if (problem) return `the number ${literal.slice(0, 40)} ${problem}`;
      if (isRounded(literal)) {
        const rounded = `the number ${literal.slice(0, 40)} would be rounded to ${Number(literal)}; send it as text`;
        if (!rules.onRounded) return rounded;
        rules.onRounded(rounded);
      }
      at += literal.length - 1;
    }
  }
  return undefined;
}

export function repeatedKey(name: string): string {
  return `the key ${JSON.stringify(name.slice(0, 80))} appears twice`;
}

export function closingQuote(text: string, opening: number): number {
  for (let end = text.indexOf('"', opening + 1); ; end = text.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (text[end - 1 - backslashes] === "\\") backslashes++;
    if (backslashes % 2 === 0) return end;
  }
}

function numberLoss(literal: string, rules: StrictJsonRules): string | undefined {
  if (rules.integersOnly && !plainInteger.test(literal)) return "is not a plain decimal integer";
  const size = Math.abs(Number(literal));
  if (size === 0) return /^[^eE]*[1-9]/.test(literal) ? "is too small for a double" : undefined;
  if (size <= Number.MAX_SAFE_INTEGER) return undefined;
  if (size === Number.POSITIVE_INFINITY) return "is too large for a double";
  // From 1e21 JavaScript writes an exponent, so such a number comes back as the approximation that it is.
  if (size >= 1e21 && !plainInteger.test(literal)) return undefined;
  return "is an integer beyond 2^53 - 1, which JavaScript would round; send it as text";
}

/** A double keeps any 15 digits, except below 1e-307, which takes an exponent of three digits to write briefly. */
const alwaysKept = /^[^eE]{1,15}(?:[eE][-+]?\d\d?)?$/;

function digitsOf(literal: string): string {
  const digits = literal.replace(/[-.]|[eE].*/g, "");
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  return digits.slice(Math.max(digits.search(/[1-9]/), 0), end);
}

/** Whether the double, printed to as many digits as were sent, gives other digits. */
function isRounded(literal: string): boolean {
  if (alwaysKept.test(literal)) return false;
  const value = Number(literal);
  const sent = digitsOf(literal);
  if (sent === digitsOf(String(value))) return false;
  if (sent.length >= 100) return true;
  if (sent === digitsOf(value.toPrecision(sent.length))) return false;
  // JavaScript rounds an exact half up, and C to the even digit.
  return `${sent}5` !== digitsOf(value.toPrecision(100));
}
