import { createHash } from "node:crypto";

/** Where a log ends. The hash covers all that came before, so a forked history has another head. */
export interface Head {
  incarnation: number;
  /** The position of the last record, or 0 in an empty log. */
  position: number;
  /** Lowercase hex SHA-256. */
  hash: string;
}

export const emptyHead: Head = { incarnation: 1, position: 0, hash: "0".repeat(64) };

/** One append: one or more records at consecutive positions, stored and trimmed together. */
export interface Entry {
  /** Unique to this append. Two nodes can build the same records, so only this says whose an entry is. */
  id: string;
  /** The hash of the head that this entry extends. */
  previous: string;
  /** The position of the first record. It jumps ahead only where a new incarnation begins. */
  first: number;
  /** The log's head with this entry in it. */
  head: Head;
  /** The records as UTF-8, with a newline between each two. A record holds no newline. */
  payload: Buffer;
}

export function sameHead(a: Head, b: Head): boolean {
  return a.position === b.position && a.hash === b.hash && a.incarnation === b.incarnation;
}

function hashOf(entry: Entry): string {
  const { previous, id, first, head, payload } = entry;
  return createHash("sha256")
    .update(`lakefront.entry.v1\n${previous}\n${head.incarnation}\n${first}\n${head.position}\n${id}\n`)
    .update(payload)
    .digest("hex");
}

/** Builds the entry that extends `after`. `start` is given only to begin a new incarnation. */
export function sealEntry(
  after: Head,
  id: string,
  records: readonly string[],
  start = { incarnation: after.incarnation, position: after.position + 1 },
): Entry {
  const head = { incarnation: start.incarnation, position: start.position + records.length - 1, hash: "" };
  const payload = Buffer.from(records.join("\n"));
  const entry = { id, previous: after.hash, first: start.position, head, payload };
  head.hash = hashOf(entry);
  return entry;
}

export function isIntact(entry: Entry): boolean {
  return hashOf(entry) === entry.head.hash;
}

export function recordsOf(entry: Entry): string[] {
  return entry.payload.toString().split("\n");
}
