import type { Failure } from "#protocol/board/errors";
import type { Column } from "#protocol/board/rows";
import type { PackedRows } from "#state/packed-rows";

// A node and its engine processes are always of one build, so these messages carry no version.

/** ASCII's record separator, which JSON text cannot hold. DuckDB splits far faster than it unnests an array. */
export const rowSeparator = "\x1e";

/** A result crosses to the node in pieces of this size, so that it holds up neither the node nor other replies. */
export const pieceBytes = 256 * 1024;

export interface Resources {
  memoryBytes: number;
  threads: number;
}

/** A dense table has a cell for each column of each row. A sparse one has a map of the values that a row holds. */
export type Layout = "dense" | "sparse";

export interface TableToken {
  token: string;
  entity: string;
}

export interface Expansion {
  /** Each token is now a view of the same name. Comments are empty. `EXPLAIN` and any closing semicolon are gone. */
  sql: string;
  /** The `EXPLAIN` that stood before it, with its options, or nothing. */
  explain: string;
  /** Only the tokens that the text uses. */
  tables: TableToken[];
}

export interface Parsed extends Expansion {
  /** The tables that the statement names without a token. */
  plainNames: string[];
}

/** The name under which a query reads an entity. */
export interface View {
  name: string;
  entity: string;
  exists: boolean;
}

export interface Query extends Pick<Expansion, "sql" | "explain"> {
  views: View[];
  /** JSON text. */
  params: string;
  watermark: number;
  resultRowsMax: number;
  resultBytesMax: number;
}

/** The commands of one database take effect in order. A query sees exactly the writes sent before it. */
export type Command =
  | { kind: "provide"; resources: Resources }
  | { kind: "create"; table: string; columns: readonly Column[]; layout: Layout }
  /** The columns that the table has must be the first of `columns`. */
  | { kind: "extend"; table: string; columns: readonly Column[] }
  | { kind: "drop"; table: string }
  /** `rows` is JSON objects between separators. `replaces` says that the table may hold rows with the same ids. */
  | { kind: "write"; table: string; rows: string; replaces: boolean }
  /** The table holds none of their ids. */
  | { kind: "unpack"; table: string; rows: PackedRows }
  | { kind: "delete"; table: string; ids: string[] }
  /** `tables` is JSON text. */
  | { kind: "parse"; sql: string; tables: string }
  | { kind: "query"; query: Query }
  | { kind: "close" };

export type ToChild =
  | { kind: "command"; id: number; database: number; command: Command }
  | { kind: "interrupt"; id: number }
  /** `result` is the id of a command that was answered `held`. */
  | { kind: "take"; id: number; result: number; offset: number }
  | { kind: "release"; result: number }
  | { kind: "ping" };

export type Reply =
  | { kind: "done" }
  | { kind: "parsed"; parsed: Parsed }
  /** The procedure's value, or the piece of it that was asked for. */
  | { kind: "result"; json: Buffer }
  /** The value is larger than a piece. It stays in the process until it is released. */
  | { kind: "held"; bytes: number }
  | { kind: "rejected"; failure: Failure }
  | { kind: "interrupted" }
  /** `accompanied`: another query of the same database had a share of the memory. */
  | { kind: "outOfMemory"; accompanied: boolean }
  /** The database cannot be trusted any more. `problem` holds no row content. */
  | { kind: "broken"; problem: string };

export type FromChild =
  | { kind: "reply"; id: number; reply: Reply }
  /** A query kept the process from serving other boards. */
  | { kind: "stalled"; id: number }
  | { kind: "pong" };
