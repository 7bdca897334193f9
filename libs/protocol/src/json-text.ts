import { closingQuote, type Json } from "./json.ts";

/**
 * An object or an array that is kept as its compact text. As objects it could take twenty times the memory, and
 * nothing on a node looks inside it.
 */
export class JsonText {
  readonly text: string;
  /** The same with its keys sorted. Only a request's values have it, for their digest. */
  readonly sorted: string | undefined;

  constructor(text: string, sorted?: string) {
    this.text = text;
    this.sorted = sorted;
  }

  /** Its levels of objects and arrays. */
  get depth(): number {
    const { text } = this;
    let deepest = 0;
    for (let at = 0, depth = 0; at < text.length; at++) {
      const char = text[at];
      if (char === '"') at = closingQuote(text, at);
      else if (char === "[" || char === "{") deepest = Math.max(deepest, ++depth);
      else if (char === "]" || char === "}") depth--;
    }
    return deepest;
  }

  /** Keeps `JSON.stringify` right. `stringify` is the quick way. */
  toJSON(): Json {
    return JSON.parse(this.text);
  }
}

/** The text of a value that is small, or that is already text. */
export function textOf(value: Json | JsonText): string {
  return value instanceof JsonText ? value.text : JSON.stringify(value);
}

/**
 * V8 keeps text that was built with `+` as a tree of its parts, at 32 bytes a part, until something reads it. This
 * reads it.
 */
export function flatten(text: string): string {
  Number(text);
  return text;
}
