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

/** A row that was written at `writtenAt`, without the fields that have been dropped since. Nothing is parsed. */
export function withoutDropped(text: string, writtenAt: number, dropped: DroppedFields): string {
  const kept: string[] = [];
  let isShorter = false;
  for (let start = 1; text.charCodeAt(start) === quote; ) {
    const nameEnd = endOfString(text, start);
    const end = endOfValue(text, nameEnd);
    if ((dropped.get(text.slice(start, nameEnd)) ?? 0) > writtenAt) isShorter = true;
    else kept.push(text.slice(start, end));
    start = end + 1;
  }
  return isShorter ? `{${kept.join()}}` : text;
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
