import { isJsonObject, type Json, type JsonObject, parseStrictJson } from "#protocol/json";

const depthMax = 64;

/** JSON that a person typed. Throws if it is malformed, repeats a key, or holds a number that would be rounded. */
export function typedJson(text: string, what: string): Json {
  const parsed = parseStrictJson(text, { depthMax });
  if (!parsed.ok) throw new Error(`${what} cannot be used: ${parsed.problem}`);
  return parsed.value;
}

export function typedObject(text: string, what: string): JsonObject {
  const value = typedJson(text, what);
  if (!isJsonObject(value)) throw new Error(`${what} must be a JSON object`);
  return value;
}
