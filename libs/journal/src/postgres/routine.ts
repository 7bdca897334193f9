import type { LogId } from "../journal.ts";

/**
 * One kind of call, as the body of a PL/pgSQL function of `key text, args jsonb, data bytea` that returns `json`.
 * `key` names the log.
 */
export interface Routine {
  name: string;
  /**
   * What it changes, which it has locked for that log until the commit. One that changes nothing takes no lock, and
   * sees one snapshot throughout.
   */
  changes: "nothing" | "log" | "objects" | "marker";
  body: string;
}

/**
 * Each has a connection, so that slow work holds up no small call. `quick` never waits for a lock. `slow` has large
 * entries, trims, checkpoints, and whatever found its log locked. `bulk` has objects, and the reading of blobs.
 */
export type Traffic = "quick" | "slow" | "bulk";

export interface Call {
  routine: Routine;
  log?: LogId;
  args?: object;
  data?: readonly Buffer[];
  /** About how large the answer can be, if that is worth counting. */
  replyBytes?: number;
  traffic?: Traffic;
}

/** Answers only what has been committed behind the barrier. Throws `Declined` only if the call changed nothing. */
export type Run = <Reply>(call: Call) => Promise<Reply>;

/** The most that one call moves as quick traffic: about a millisecond of a local network. */
export const quickBytesMax = 128 * 1024;

/** Larger values are read in pieces, since a reply is decoded in one step on the thread that serves. */
export const pieceBytes = 1024 * 1024;

export function keyOf({ kind, name }: LogId): string {
  return `${kind}:${name}`;
}

export function bytesIn(base64: string): Buffer {
  return Buffer.from(base64, "base64");
}

/** Reads a value from `offset` until `length` bytes or its end. Undefined if it is gone before that. */
export async function readInPieces(
  { offset, length }: { offset: number; length: number },
  readPiece: (offset: number, length: number) => Promise<string | null>,
): Promise<Buffer | undefined> {
  const pieces: Buffer[] = [];
  for (let got = 0; got < length; got += pieceBytes) {
    const text = await readPiece(offset + got, Math.min(pieceBytes, length - got));
    if (text === null) return undefined;
    const piece = bytesIn(text);
    pieces.push(piece);
    if (piece.length < pieceBytes) break;
  }
  return Buffer.concat(pieces);
}

/** The piece of `column` that `args.offset` and `args.length` name, for `readInPieces`. */
export function sqlPieceOf(column: string): string {
  const start = `least((args->'offset')::bigint, octet_length(${column}))::int + 1`;
  return `to_json(encode(substr(${column}, ${start}, (args->'length')::int), 'base64'))`;
}

/** The server's clock, in whole epoch milliseconds. */
export const sqlNow = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/** The tables that have rows only for a log with a head. */
export const tablesOfHeads = ["entries", "checkpoints", "blobs"];

/** For a log that has no row in `logs`: whether it has lost that. */
export const sqlHasLeftovers = tablesOfHeads
  .map((table) => `EXISTS (SELECT FROM ${table} WHERE log = key)`)
  .join(" OR ");

/** Clears the way for a log that has no head to begin again. */
export const sqlRemoveLeftovers = tablesOfHeads
  .map((table) => `DELETE FROM ${table} WHERE log = key;`)
  .join(" ");
