import { createHash, hash } from "node:crypto";
import { flatten } from "#protocol/json-text";
import { finish, type Task } from "#protocol/task";

/** Where a log ends. The hash covers all that came before, so a forked history has another head. */
export interface Head {
  incarnation: number;
  /** The position of the last record, or 0 in an empty log. */
  position: number;
  /** Lowercase hex SHA-256. */
  hash: string;
}

export const emptyHead: Head = { incarnation: 1, position: 0, hash: "0".repeat(64) };

/** One append: one or more records at rising positions, stored and trimmed together. Only a fork skips any. */
export interface Entry {
  /** Unique to this append. Two nodes can build the same records, so only this says whose an entry is. */
  id: string;
  /** The hash of the head that this entry extends. */
  previous: string;
  /** The position of the first record. It jumps ahead only where a new incarnation begins. */
  first: number;
  /** The log's head with this entry in it. */
  head: Head;
  /**
   * The records as UTF-8, with a newline between each two. A record is a JSON object and holds no newline. Before
   * them may stand the entry's note: a JSON array, and a tab.
   */
  payload: Buffer;
}

export function sameHead(a: Head, b: Head): boolean {
  return a.position === b.position && a.hash === b.hash && a.incarnation === b.incarnation;
}

/** As the servers store and compare it. */
export function headText({ incarnation, position, hash }: Head): string {
  return `${incarnation} ${position} ${hash}`;
}

export function parseHead(text: string): Head {
  const [incarnation, position, hash = ""] = text.split(" ");
  return { incarnation: Number(incarnation), position: Number(position), hash };
}

const hashedBytesMax = 1024 * 1024;
/** Up to this size, to copy a payload costs less than to make a `Hash`. */
const joinedBytesMax = 2048;

export function* hashOf({ previous, id, first, head, payload }: Entry): Task<string> {
  const opening = `lakefront.entry.v1\n${previous}\n${head.incarnation}\n${first}\n${head.position}\n${id}\n`;
  if (payload.length <= joinedBytesMax) return hash("sha256", Buffer.concat([Buffer.from(opening), payload]));
  const hashing = createHash("sha256").update(opening);
  for (let at = 0; at < payload.length; at += hashedBytesMax) {
    hashing.update(payload.subarray(at, at + hashedBytesMax));
    yield;
  }
  return hashing.digest("hex");
}

/** Builds the entry that extends `after`. `start` is given only to begin a new incarnation. */
export function sealEntry(
  after: Head,
  id: string,
  records: readonly string[],
  start = { incarnation: after.incarnation, position: after.position + 1 },
): Entry {
  return finish(sealing(after, id, records, start));
}

/** The same, for records that may be large. `through` is the position of the last. */
export function* sealing(
  after: Head,
  id: string,
  records: readonly string[],
  start = { incarnation: after.incarnation, position: after.position + 1 },
  through = start.position + records.length - 1,
): Task<Entry> {
  const head = { incarnation: start.incarnation, position: through, hash: "" };
  const text = flatten(records.join("\n"));
  yield;
  const payload = Buffer.from(text);
  yield;
  const entry = { id, previous: after.hash, first: start.position, head, payload };
  head.hash = yield* hashOf(entry);
  return entry;
}

export function isIntact(entry: Entry): boolean {
  return finish(hashOf(entry)) === entry.head.hash;
}

const noteStart = "[".charCodeAt(0);

/** What `sealing` must be given in place of the first record. */
export function withNote(note: unknown[], firstRecord: string): string {
  return `${JSON.stringify(note)}\t${firstRecord}`;
}

export function partsOf({ payload }: Entry): { note?: string; records: Buffer } {
  if (payload[0] !== noteStart) return { records: payload };
  const end = payload.indexOf("\t");
  return { note: payload.toString("utf8", 0, end), records: payload.subarray(end + 1) };
}

export function recordsOf(entry: Entry): string[] {
  return partsOf(entry).records.toString().split("\n");
}

export function recordCount(payload: Buffer): number {
  let count = 1;
  for (let at = payload.indexOf("\n"); at >= 0; at = payload.indexOf("\n", at + 1)) count++;
  return count;
}
