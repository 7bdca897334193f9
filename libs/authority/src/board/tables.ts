import { type Column, foldName, type Row, type StoredRow } from "#protocol/board/rows";
import { flatten, JsonText, stringify } from "#protocol/json-text";
import { type Layout, parseLargeJson, pieceBytes } from "#protocol/large-json";
import { finish, type Task } from "#protocol/task";
import type { Draft, Reader, State } from "#state/state";
import { type Table, table } from "#state/table";
import type { Forgotten } from "../key-window.ts";

export interface BoardFacts extends Forgotten {
  dropped: boolean;
  /** The position of the last drop, and the time before which no write may have been sent. */
  lastDrop: { position: number; sentAt: number };
  /** The feed cannot be followed from below this: a drop or a new incarnation lies there. */
  feedFloor: number;
  /** Where the latest incarnation began, or 0. Writes acknowledged below it may be lost. */
  incarnatedAt: number;
  /** Set if an incarnation began before the first record, as for any new board of a restored store. */
  origin?: number;
  /** Set if the board was discarded. A write that was sent by this time may have used a cursor that is now unknown. */
  cursorsLostThrough?: number;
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

export function noteFacts(state: Draft, changed: Partial<BoardFacts>): void {
  state.set(facts, "board", { ...factsOf(state), ...changed });
}

export interface Entity {
  name: string;
  /** Without `id` and `_seq`. */
  columns: Column[];
}

/** By folded name. */
export const entities = table<string, Entity>("entities");

export function findEntity(state: State, name: string): Entity | undefined {
  const found = state.get(entities, foldName(name));
  return found?.name === name ? found : undefined;
}

/** By id. A row is kept as JSON text, which is compact and which reads, exports and SQL all pass on as it is. */
export function rowsOf(entity: string): Table<string, string> {
  return table(`rows:${entity}`);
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
