// A field can be dropped from a table whose values are the JSON text of objects. No row is rewritten for that: the
// field is cut out of older rows as they are read, and for good when they are next flushed or merged.
import { textBytes } from "./table.ts";

/** By a field's name in JSON quotes, the position at which it was last dropped. */
export type DroppedFields = ReadonlyMap<string, number>;

const quote = 0x22;
const backslash = 0x5c;
const comma = 0x2c;
const opens = (code: number): boolean => code === 0x7b || code === 0x5b;
const closes = (code: number): boolean => code === 0x7d || code === 0x5d;

function endOfString(text: string, start: number): number {
  let at = start + 1;
  while (at < text.length && text.charCodeAt(at) !== quote) at += text.charCodeAt(at) === backslash ? 2 : 1;
  return at + 1;
}

function endOfValue(text: string, start: number): number {
  let at = start;
  for (let depth = 0; at < text.length; ) {
    const code = text.charCodeAt(at);
    if (depth === 0 && (code === comma || closes(code))) break;
    if (opens(code)) depth++;
    else if (closes(code)) depth--;
    at = code === quote ? endOfString(text, at) : at + 1;
  }
  return at;
}

/** A row with each field under the name that `nameFor` gives, or without it. Names are in JSON quotes. Nothing is parsed. */
function withNames(text: string, nameFor: (name: string) => string | undefined): string {
  const kept: string[] = [];
  let isChanged = false;
  for (let start = 1; text.charCodeAt(start) === quote; ) {
    const nameEnd = endOfString(text, start);
    const end = endOfValue(text, nameEnd);
    const name = text.slice(start, nameEnd);
    const newName = nameFor(name);
    isChanged ||= newName !== name;
    if (newName !== undefined) kept.push(newName + text.slice(nameEnd, end));
    start = end + 1;
  }
  return isChanged ? `{${kept.join()}}` : text;
}

/** A row that was written at `writtenAt`, without the fields that have been dropped since. */
export function withoutDropped(text: string, writtenAt: number, dropped: DroppedFields): string {
  return withNames(text, (name) => ((dropped.get(name) ?? 0) > writtenAt ? undefined : name));
}

/** New names by old ones, both in JSON quotes. */
export type Renames = ReadonlyMap<string, string>;

export function renamed(text: string, renames: Renames | undefined): string {
  return renames ? withNames(text, (name) => renames.get(name) ?? name) : text;
}

/**
 * The same, to be stored. A row must weigh what it did when it was written, or its table's total would depend on
 * when each node merged it. So spaces, which compress to nothing, make up the difference.
 */
export function padded(text: string, writtenAt: number, dropped: DroppedFields): string {
  const shorter = withoutDropped(text, writtenAt, dropped);
  if (shorter === text) return text;
  const bytesPerChar = textBytes(shorter) / shorter.length;
  return shorter.padEnd(textBytes(text) / bytesPerChar);
}

export function unpadded(text: string): string {
  return text.endsWith(" ") ? text.trimEnd() : text;
}
