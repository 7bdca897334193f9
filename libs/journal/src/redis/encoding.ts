import { unescape as percentDecode } from "node:querystring";
import type { Entry, Head } from "../entry.ts";

export function headText({ incarnation, position, hash }: Head): string {
  return `${incarnation} ${position} ${hash}`;
}

export function parseHead(text: string): Head {
  const [incarnation, position, hash = ""] = text.split(" ");
  return { incarnation: Number(incarnation), position: Number(position), hash };
}

/** A line of words that begins with the head, and then the payload. */
export function encodeEntry({ head, first, previous, id, payload }: Entry): Buffer {
  const line = `${headText(head)} ${first} ${previous} ${encodeURIComponent(id)}\n`;
  return Buffer.concat([Buffer.from(line), payload]);
}

/** Damage is not detected here: it gives an entry that is not intact. */
export function decodeEntry(bytes: Buffer): Entry {
  const lineEnd = bytes.indexOf("\n");
  const line = bytes.toString("latin1", 0, lineEnd);
  const [, , , first, previous = "", id = ""] = line.split(" ");
  const payload = bytes.subarray(lineEnd + 1);
  return { id: percentDecode(id), previous, first: Number(first), head: parseHead(line), payload };
}
