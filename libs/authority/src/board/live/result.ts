// A live query's result at one moment, and the edits that lead to it from an earlier one.
import { hash } from "node:crypto";
import type { Place } from "#protocol/board/order";
import { textBytes, weigh } from "#state/table";

/** 132 bits, in base 64. */
const digestChars = 22;
const entryOverheadBytes = 192;

function digestOf(text: string): string {
  return hash("sha256", text, "base64url").slice(0, digestChars);
}

export class Entry {
  readonly digest: string;
  readonly bytes: number;

  /** `text` has only the selected columns. */
  constructor(
    readonly id: string,
    readonly text: string,
    readonly place: Place,
  ) {
    this.digest = digestOf(text);
    this.bytes = entryOverheadBytes + textBytes(id) + textBytes(text) + weigh(place);
  }
}

/** From `at`, so many rows give way to these. */
export interface Edit {
  at: number;
  remove: number;
  rows: Entry[];
}

export class Result {
  /** The digests of its rows, joined. A reader need keep no more of a result to be sent what has changed since. */
  readonly outline: string;
  /** The same on any node, for the same rows, count and cursor. */
  readonly digest: string;

  constructor(
    readonly rows: Entry[],
    readonly count: number | undefined,
    readonly cursor: string | undefined,
  ) {
    this.outline = rows.map(({ digest }) => digest).join("");
    this.digest = digestOf(`${this.outline} ${count} ${cursor}`);
  }

  /** To be applied in turn. A row that has changed is removed and added. */
  editsSince(outline: string): Edit[] {
    const { rows } = this;
    const stands = (at: number, was: number): boolean =>
      outline.startsWith((rows[at] as Entry).digest, was * digestChars);
    let [start, end, oldEnd] = [0, rows.length, outline.length / digestChars];
    while (start < Math.min(end, oldEnd) && stands(start, start)) start++;
    while (start < Math.min(end, oldEnd) && stands(end - 1, oldEnd - 1))
      [end, oldEnd] = [end - 1, oldEnd - 1];

    const oldPlaces = new Map<string, number>();
    for (let was = start; was < oldEnd; was++)
      oldPlaces.set(outline.slice(was * digestChars, (was + 1) * digestChars), was);
    const edits: Edit[] = [];
    let [from, oldFrom] = [start, start];
    for (let at = start; at <= end; at++) {
      const was = at < end ? oldPlaces.get((rows[at] as Entry).digest) : oldEnd;
      // Rows that stay keep their order, unless a column that they do not show has changed its type.
      if (was === undefined || was < oldFrom) continue;
      if (at > from || was > oldFrom)
        edits.push({ at: from, remove: was - oldFrom, rows: rows.slice(from, at) });
      [from, oldFrom] = [at + 1, was + 1];
    }
    return edits;
  }
}
