// A `contains` reads the whole of a value. Twenty of them over one of some megabytes are too much for one step.
import { evaluate, type Filter } from "#protocol/board/filter";
import type { Json } from "#protocol/json";
import { JsonText } from "#protocol/json-text";
import { parseLargeJson } from "#protocol/large-json";
import type { Task } from "#protocol/task";

const charsPerStep = 64 * 1024;

/** A large row's arrays are still text. */
export function isLong(value: unknown): value is string | JsonText {
  return value instanceof JsonText || (typeof value === "string" && value.length > charsPerStep);
}

export function* isInLong(part: Filter & { kind: "contains" }, value: string | JsonText): Task<boolean> {
  const isIn = (whole: unknown): boolean =>
    evaluate(part, { id: "", [part.column]: whole as Json }) === true;
  if (value instanceof JsonText)
    return isIn(yield* parseLargeJson(Buffer.from(value.text), { items: "text" }));
  if (part.type !== "text") return isIn(value);
  // The stretches overlap by the operand's length, so that a match across two of them is found.
  for (let at = 0; at < value.length; at += charsPerStep) {
    if (isIn(value.slice(at, at + charsPerStep + part.operandChars))) return true;
    yield;
  }
  return false;
}
