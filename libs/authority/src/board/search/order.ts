import { ruleLimits } from "#protocol/board/limits";
import { describeColumn, quote, Rejection } from "#protocol/board/rejection";
import type { ColumnType, Row } from "#protocol/board/rows";
import { compareSortKeys, type Direction, sortKey } from "#protocol/board/sort-keys";
import { field, fits } from "#protocol/board/values";
import type { OrderBy } from "#protocol/board/where";
import type { Json } from "#protocol/json";
import type { EntityDraft } from "../catalog.ts";

export interface Term {
  column: string;
  type: ColumnType;
  direction: Direction;
}

/** A row's sort key for each term of an order. */
export type Place = string[];

/** An `orderBy`, bound to an entity. It ends with the id, so no two rows tie. */
export class Order {
  readonly terms: Term[] = [];

  constructor(entity: EntityDraft, orderBy: OrderBy = []) {
    for (const [column, direction] of [
      ...orderBy.flatMap(Object.entries<Direction>),
      ["id", "asc"] as const,
    ]) {
      // A column that nothing has written is null throughout.
      const type = entity.typeOf(column) ?? "text";
      if (type === "json") {
        const message = `${describeColumn(entity.name, column)} holds json, which has no order`;
        throw new Rejection("TypeMismatch", message, { entity: entity.name, column });
      }
      if (!this.terms.some((term) => term.column === column || term.column === "id"))
        this.terms.push({ column, type, direction });
    }
  }

  placeOf(row: Row): Place {
    const max = ruleLimits.keyCharsMax;
    return this.terms.map(({ column, type }) => {
      const value = field(row, column);
      if (typeof value !== "string" || value.length <= max) return sortKey(type, value);
      const message = `column ${quote(column)} of row ${quote(row.id)} is too long to sort by, past the limit of ${max} characters`;
      throw new Rejection("LimitExceeded", message, { id: row.id, column, limit: "keyCharsMax", max });
    });
  }

  compare(a: Place, b: Place): number {
    for (let at = 0; at < a.length; at++) {
      const order = compareSortKeys(a[at] as string, b[at] as string, (this.terms[at] as Term).direction);
      if (order !== 0) return order;
    }
    return 0;
  }

  /** It has the terms too, so that it cannot pass for a place in another order. */
  cursorAt(row: Row): string {
    const parts = this.terms.map(({ column, direction }) => [column, direction, field(row, column)]);
    return Buffer.from(JSON.stringify(parts)).toString("base64url");
  }

  placeAt(cursor: string): { place: Place; id: string } {
    const parts = partsOf(cursor);
    const place = this.terms.flatMap(({ column, type, direction }, at) => {
      const [ownColumn, ownDirection, value = null] = Array.isArray(parts[at]) ? (parts[at] as Json[]) : [];
      const isOwn = ownColumn === column && ownDirection === direction;
      return isOwn && (value === null ? column !== "id" : fits(value, type)) ? sortKey(type, value) : [];
    });
    if (place.length === this.terms.length)
      return { place, id: (parts[place.length - 1] as string[])[2] as string };
    const message = "the cursor was not given for this orderBy, or a column of it has changed its type";
    throw new Rejection("InvalidQuery", message, {});
  }
}

function partsOf(cursor: string): unknown[] {
  try {
    return Array.from(JSON.parse(Buffer.from(cursor, "base64url").toString()));
  } catch {
    return [];
  }
}
