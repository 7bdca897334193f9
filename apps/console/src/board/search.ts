import type { Json, JsonObject } from "#protocol/json";
import { typedJson, typedObject } from "../typed-json.ts";
import type { GridColumn } from "./grid.tsx";

const operators: Record<string, string> = {
  "=": "eq",
  "!=": "ne",
  "<": "lt",
  "<=": "lte",
  ">": "gt",
  ">=": "gte",
  "~": "contains",
  "^": "startsWith",
};
const condition = /\s*([^=!<>~^,]+?)\s*(!=|<=|>=|[=<>~^])\s*("(?:[^"\\]|\\.)*"|[^,]*?)\s*(?:,|$)/y;
const textTypes = ["text", "timestamp", "date", "decimal"];

function operandOf(written: string, { name, type }: GridColumn): Json {
  const isJson = written.startsWith('"') || written === "null" || !textTypes.includes(type);
  return isJson ? typedJson(written, `The value for ${name}`) : written;
}

/** A filter as typed: a `where` in JSON, or conditions such as `owner = ann, rank >= 2`. */
export function whereOf(filter: string, columns: readonly GridColumn[]): JsonObject | undefined {
  const text = filter.trim();
  if (text === "") return undefined;
  if (text.startsWith("{")) return typedObject(text, "The filter");
  const all: JsonObject[] = [];
  for (condition.lastIndex = 0; condition.lastIndex < text.length; ) {
    const [, name, sign = "", written = ""] = condition.exec(text) ?? [];
    if (name === undefined)
      throw new Error("Write a filter as column = value, with commas between conditions.");
    const column = columns.find((each) => each.name === name);
    if (!column) throw new Error(`There is no column ${name}.`);
    const operand = operandOf(written, column);
    const isNullTest = operand === null && (sign === "=" || sign === "!=");
    all.push({ [name]: isNullTest ? { isNull: sign === "=" } : { [operators[sign] as string]: operand } });
  }
  return { $and: all };
}

/** A subject alone, or a token's claims in JSON. */
export function userOf(text: string | undefined): { subject: string; claims?: JsonObject } | undefined {
  if (!text) return undefined;
  if (!text.startsWith("{")) return { subject: text };
  const claims = typedObject(text, "The user");
  if (typeof claims.sub !== "string") throw new Error('The claims need a "sub".');
  return { subject: claims.sub, claims };
}
