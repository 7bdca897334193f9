// Where a log lies in Redis, and as what bytes. docs/journal.md lists the keys.
import { createHash } from "node:crypto";
import { unescape as percentDecode } from "node:querystring";
import { type Entry, type Head, headText, parseHead } from "../entry.ts";
import type { LogId, LogKind } from "../journal.ts";

/** A bucket's keys share a hash tag, so Redis Cluster keeps them together. */
export const bucketCount = 256;

export const allBuckets = Array.from({ length: bucketCount }, (_, bucket) => bucket);

export function markerKey(bucket: number): string {
  return `lf:{${bucket}}:marker`;
}

export function catalogKey(bucket: number, kind: LogKind): string {
  return `lf:{${bucket}}:names:${kind}`;
}

export interface LogKeys {
  bucket: number;
  catalog: string;
  log: string;
  index: string;
  blobs: string;
  objects: string;
  /** Exists only inside a script. */
  spare: string;
  /** These two are of format 1. */
  staging: string;
  chunks: string;
  pins: string;
  /** The prefix of each owner's key. */
  leases: string;
}

const known = new WeakMap<LogId, LogKeys>();

export function keysOf(log: LogId): LogKeys {
  const cached = known.get(log);
  if (cached) return cached;
  const name = `${log.kind}:${log.name}`;
  const bucket = createHash("sha256").update(name).digest().readUInt8(0);
  const key = (section: string): string => `lf:{${bucket}}:${section}:${name}`;
  const keys = {
    bucket,
    catalog: catalogKey(bucket, log.kind),
    log: key("log"),
    index: key("index"),
    blobs: key("blobs"),
    objects: key("objects"),
    spare: key("spare"),
    staging: key("staging"),
    chunks: key("chunks"),
    pins: key("pins"),
    leases: key("leases"),
  };
  known.set(log, keys);
  return keys;
}

export function objectKey(log: LogId, name: string): string {
  return `${keysOf(log).objects}:${name}`;
}

/** A line of words that begins with the head, and then the payload, unless that is stored in so many pieces. */
export function encodeEntry({ head, first, previous, id, payload }: Entry, pieces = 0): Buffer {
  const line = `${headText(head)} ${first} ${previous} ${encodeURIComponent(id)}`;
  return pieces > 0 ? Buffer.from(`${line} ${pieces}\n`) : Buffer.concat([Buffer.from(`${line}\n`), payload]);
}

/** Damage is not detected here: it gives an entry that is not intact. */
export function decodeEntry(bytes: Buffer): { entry: Entry; pieces: number } {
  const lineEnd = bytes.indexOf("\n");
  const line = bytes.toString("latin1", 0, lineEnd);
  const [, , , first, previous = "", id = "", pieces = 0] = line.split(" ");
  const payload = bytes.subarray(lineEnd + 1);
  const entry = { id: percentDecode(id), previous, first: Number(first), head: parseHead(line), payload };
  return { entry, pieces: Number(pieces) };
}

// Redis has one thread for all logs, and a call that stores 16 MiB holds it for a fifth of a second. So a large
// payload is stored ahead of its entry, in the fields POSITION.0, POSITION.1 and so on of the log's hash. Until the
// entry is appended, the field `staged` has its head and the number of bytes stored.

/** A larger payload is stored in pieces. */
export const wholeBytesMax = 4 * 1024 * 1024;
export const pieceBytes = 1024 * 1024;

/** A log's first entry is stored whole, since pieces with no head would look like damage. */
export function pieceCount(expected: Head, { payload }: Entry): number {
  return expected.position > 0 && payload.length > wholeBytesMax ? Math.ceil(payload.length / pieceBytes) : 0;
}

export function pieceField({ position }: Head, number: number): string {
  return `${position}.${number}`;
}
