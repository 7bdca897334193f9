import type { Policy } from "#protocol/board/policy";
import {
  type Column,
  type ColumnType,
  foldName,
  type Index,
  type Row,
  type StoredRow,
} from "#protocol/board/rows";
import { flatten, JsonText } from "#protocol/json-text";
import { type Layout, parseLargeJson, pieceBytes } from "#protocol/large-json";
import { stringify } from "#protocol/stringify";
import { finish, type Task } from "#protocol/task";
import type { Renames } from "#state/fields";
import type { Draft, Reader, State } from "#state/state";
import { type Table, table } from "#state/table";
import type { Forgotten } from "../key-window.ts";

export interface BoardFacts extends Forgotten {
  dropped: boolean;
  /** The position of the last drop, and the time before which no write may have been sent. */
  lastDrop: { position: number; sentAt: number };
  /** The feed cannot be followed from below this: a drop, a restore, an erasure or a new incarnation lies there. */
  feedFloor: number;
  /** Where the latest incarnation began, or 0. Writes acknowledged below it may be lost. */
  incarnatedAt: number;
  /** Set if an incarnation began before the first record, as for any new board of a restored store. */
  origin?: number;
  /** Set if the board was discarded. A write that was sent by this time may have used a cursor that is now unknown. */
  cursorsLostThrough?: number;
  /** No value that was deleted or overwritten by this position may be shown. */
  erasedThrough?: number;
  /** The position of the last `board.restore`. */
  restoredAt?: number;
  /** How long its past is kept, in place of the installation's setting. */
  historyMs?: number | undefined;
}

const newBoard: BoardFacts = {
  dropped: false,
  lastDrop: { position: 0, sentAt: 0 },
  feedFloor: 0,
  incarnatedAt: 0,
  horizon: -1,
};
export const facts = table<"board", BoardFacts>("facts");

export function factsOf(state: Reader): BoardFacts {
  return state.get(facts, "board") ?? newBoard;
}

/** The position that a watermark stands for. The board is as empty at its origin as it was at 0. */
export function positionOf(state: State, watermark: number): number {
  return watermark === 0 ? (factsOf(state).origin ?? 0) : watermark;
}

/** The earliest position at which the board may be read. */
export function pastFloorOf(state: Reader): number {
  const { lastDrop, erasedThrough = 0 } = factsOf(state);
  return Math.max(lastDrop.position, erasedThrough);
}

export function noteFacts(state: Draft, changed: Partial<BoardFacts>): void {
  state.set(facts, "board", { ...factsOf(state), ...changed });
}

export interface SchemaFacts {
  /** The last migration. */
  version: number;
  indexCount: number;
  /** Whether some rows may be stored under other names than their entity's and their columns'. */
  hasStoredNames: boolean;
  /** Set while a schema change goes through rows: the tables that it is filling. */
  jobTables?: string[] | undefined;
  /** Set with `jobTables` if the job is a restore or an erasure: where it began. */
  storageJob?: number | undefined;
}

const noSchema: SchemaFacts = { version: 0, indexCount: 0, hasStoredNames: false };
export const schemaFacts = table<"board", SchemaFacts>("schemaFacts");

export function schemaFactsOf(state: Reader): SchemaFacts {
  return state.get(schemaFacts, "board") ?? noSchema;
}

/** By name, the last number that each has given. */
export const sequences = table<string, number>("sequences");

export interface StoredColumn extends Column {
  /** Its name in stored rows, if that is another. So a rename rewrites no row. */
  storedAs?: string | undefined;
}

/** Its table has an entry for each row: the sort keys of these columns and of the id, and the id as its value. */
export interface StoredIndex extends Index {
  table: string;
  types: ColumnType[];
}

export interface Entity {
  name: string;
  /** Without `id` and `_seq`. */
  columns: StoredColumn[];
  /** The table of its rows, if that is not named after it. */
  table?: string | undefined;
  strict?: true | undefined;
  indexes?: StoredIndex[] | undefined;
  /** The entities that have a reference to this one. */
  referrers?: string[] | undefined;
  /** When its rows last changed, or became others, in a way that its table does not show. */
  reshapedAt?: number | undefined;
  /** Set once its rows have been rewritten: its first table, and by stored name, its columns' first ones if they differ. */
  origin?: { table: string; columns: [storedAs: string, first: string][] } | undefined;
}

/** By folded name. */
export const entities = table<string, Entity>("entities");

export function findEntity(state: Reader, name: string): Entity | undefined {
  const found = state.get(entities, foldName(name));
  return found?.name === name ? found : undefined;
}

/** By the entity's exact name. They lie apart from the entities, since a restore keeps them. */
export const policies = table<string, Policy>("policies");

export const rowsPrefix = "rows:";
export const indexPrefix = "index:";

/** Whether a table holds rows or their schema, which a drop empties and a restore replaces. */
export function isContent(name: string): boolean {
  return (
    name.startsWith(rowsPrefix) ||
    name.startsWith(indexPrefix) ||
    name === entities.name ||
    name === sequences.name
  );
}

/** By id. A row is kept as JSON text, which is compact and which reads, exports and SQL all pass on unparsed. */
export interface RowTable extends Table<string, string> {
  /** From the names in stored rows to those of the columns, and back. Absent if they are the same. */
  toShown?: Renames;
  toStored?: Renames;
}

export function tableNameOf({ name, table }: Pick<Entity, "name" | "table">): string {
  return table ?? rowsPrefix + name;
}

/** What tells an entity from another of its name, across renames and retypes. */
export function originOf(entity: Entity): string {
  return entity.origin?.table ?? tableNameOf(entity);
}

/** The same for each of its columns, the oldest first. */
export function columnOriginsOf({ columns, origin }: Entity): [name: string, origin: string][] {
  const first = new Map(origin?.columns);
  return columns.map(({ name, storedAs = name }) => [name, first.get(storedAs) ?? storedAs]);
}

const rowTables = new WeakMap<Entity, RowTable>();

export function rowsIn(entity: Entity): RowTable {
  let rows = rowTables.get(entity);
  if (rows) return rows;
  rows = table(tableNameOf(entity));
  const pairs = entity.columns
    .filter(({ storedAs }) => storedAs !== undefined)
    .map(({ name, storedAs }) => [JSON.stringify(name), JSON.stringify(storedAs)] as const);
  if (pairs.length > 0) {
    rows.toStored = new Map(pairs);
    rows.toShown = new Map(pairs.map(([name, storedAs]) => [storedAs, name]));
  }
  rowTables.set(entity, rows);
  return rows;
}

/** No entity has this name. */
export const noRows: RowTable = table(rowsPrefix);

/** It reads nothing on a board where nothing has been renamed or retyped. */
export function rowsOf(state: Reader, entity: string): RowTable {
  if (!schemaFactsOf(state).hasStoredNames) return table(rowsPrefix + entity);
  const found = findEntity(state, entity);
  return found ? rowsIn(found) : noRows;
}

/** A row of a change that this node has decided, whose id need not be found in its text. */
export class WrittenRow extends JsonText {
  constructor(
    readonly id: string,
    text: string,
  ) {
    super(text);
  }
}

const rowLayout: Layout = { fields: {}, others: "text" };
const leadingId = /^\{"id":("(?:[^"\\]|\\.)*")/;

/** In a large row, the objects and arrays stay text. */
export function* parseRow(text: string): Task<StoredRow> {
  if (text.length <= pieceBytes) return JSON.parse(text);
  return (yield* parseLargeJson(Buffer.from(text), rowLayout)) as StoredRow;
}

export function rowText(row: Row): string {
  const holdsText = Object.values(row).some((value) => value instanceof JsonText);
  return holdsText ? flatten(finish(stringify(row))) : JSON.stringify(row);
}

/** `id` comes first, unless a column is named by a number. */
export function* idOf(text: string): Task<string> {
  const leading = leadingId.exec(text)?.[1];
  return leading ? JSON.parse(leading) : (yield* parseRow(text)).id;
}
