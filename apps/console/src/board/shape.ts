import { type Board, ReadError } from "#client/index";
import type { Value } from "#protocol/board/procedures";
import type { At } from "#protocol/board/rows";

type Described = Value<"schema.read">["entities"][number];
export type EntityShape = Omit<Described, "rowCount"> & { rowCount?: number };

/** A board's schema, or as much of it as a user's token may read. */
export interface Shape {
  entities: EntityShape[];
  watermark: number;
  version?: number | undefined;
}

/** What each tab of a board is given. `shape` is as of `at`. */
export interface Opened {
  board: Board;
  shape: Shape;
  at: At | undefined;
}

/** The watch of a frozen cluster stays open, so this read's deadline is what notices one. */
const answerMsMax = 6000;

export async function readShape(board: Board, at: At | undefined, closed: AbortSignal): Promise<Shape> {
  const signal = at === undefined ? AbortSignal.any([closed, AbortSignal.timeout(answerMsMax)]) : closed;
  try {
    return await board.schema({ at, signal });
  } catch (error) {
    if (at === undefined && error instanceof ReadError && error._tag === "Forbidden")
      return board.columns({ signal });
    throw error;
  }
}

/** A seq, or a time. One with no offset is in the browser's zone. */
export function parseAt(text: string | undefined): At | undefined {
  if (!text) return undefined;
  if (/^\d+$/.test(text)) return Number(text);
  const time = new Date(/^\d{4}-\d\d-\d\d$/.test(text) ? `${text}T00:00` : text);
  return /^\d{4}-/.test(text) && !Number.isNaN(time.getTime()) ? time.toISOString() : text;
}
