// The types of what is asked about the rows of one entity. `Item` is such a row.
import type { Row } from "#protocol/board/rows";
import type { Direction } from "#protocol/board/sort-keys";
import type { Where as AnyWhere, Subquery, Variable } from "#protocol/board/where";
import type { AbortOptions, PastOptions } from "./api.ts";

export type Stored<Item> = Item & { _seq: number };
/** An id and the fields to set. Null clears a field. */
export type Patch<Item> = { id: string } & { [Column in keyof Item]?: Item[Column] | null };

/** An interface has no index signature, so a row that is typed by one is no `Row`. Where any row will do, so does that. */
export type OrAnyRow<Item, Given> =
  Given | (string extends keyof Item ? (Row extends Item ? { id: string } : never) : never);

/**
 * The conditional types here would have the compiler take a class to be invariant in `Item`, and a `Board<Task>` would
 * no longer pass for a `Board`. A first field of this type makes it compare their methods instead, because of the `-?`.
 */
export type Covariant<Item> = { of(row: { [Column in keyof Item]-?: unknown }): void };

export type ColumnOf<Item> = (keyof Item & string) | "_seq";

type Scalar = string | number | boolean;

interface Comparisons<Value> {
  eq?: Value | Variable;
  ne?: Value | Variable;
  lt?: Value | Variable;
  lte?: Value | Variable;
  gt?: Value | Variable;
  gte?: Value | Variable;
  in?: readonly (Value | Variable | null)[] | Variable;
  startsWith?: Extract<string, Value> | Variable;
  /** A part of a text, or an item of a JSON array. */
  contains?: Scalar | Variable;
  isNull?: boolean;
}

type Widened<Value> = Value extends string ? string : Value extends Scalar ? Value : never;
type Condition<Value> = Extract<Value, Scalar> | null | Variable | Comparisons<Widened<Value>>;

/** Conditions that must all hold. `Exists` is what an `$exists` may ask. */
export type Where<Item, Exists = Subquery> = string extends keyof Item
  ? AnyWhere
  : { [Column in keyof Item]?: Condition<Item[Column]> } & {
      _seq?: Condition<number>;
      $and?: readonly Where<Item, Exists>[];
      $or?: readonly Where<Item, Exists>[];
      $not?: Where<Item, Exists>;
      $exists?: Exists;
    };

export interface FindInput<Item, Selected = ColumnOf<Item>, Exists = Subquery> {
  where?: Where<Item, Exists> | undefined;
  /** One column in each item. Rows that tie are in the order of their ids. */
  orderBy?: readonly { [Column in ColumnOf<Item>]?: Direction }[] | undefined;
  /** Rows in a page: 1,000 by default, and at most 10,000. */
  limit?: number | undefined;
  cursor?: string | undefined;
  /** The columns to return, besides `id` and `_seq`. */
  select?: readonly Selected[] | undefined;
  count?: boolean | undefined;
}

export type FindOptions<Item, Selected = ColumnOf<Item>, Exists = Subquery> = FindInput<
  Item,
  Selected,
  Exists
> &
  AbortOptions &
  PastOptions;

export const defaultLimit = 1000;

/** A name may be `constructor`, so only a map's own fields count. */
export function own<Value>(map: Record<string, Value> | undefined, name: string): Value | undefined {
  return map && Object.hasOwn(map, name) ? map[name] : undefined;
}

export const findFields = ["where", "orderBy", "limit", "cursor", "select", "count"] as const;

export type Selection<Item, Selected> = Stored<
  string extends keyof Item ? Item : Pick<Item, Extract<keyof Item, Selected | "id">>
>;

export interface Rows<Found> {
  rows: Found[];
  watermark: number;
}

export interface Page<Found> extends Rows<Found> {
  /** Pass it with the same `orderBy` for the next page. Absent on the last. */
  cursor?: string | undefined;
  /** Of all the rows that match, if it was asked for. */
  count?: number | undefined;
  /** The index that was used, if any. */
  index?: string | undefined;
  /** How many rows the node read. */
  scanned: number;
}

/** An amount for a decimal column may be text. */
export type Amounts<Item> = {
  [Column in keyof Item]?: number | (string extends Item[Column] ? string : never);
};

export interface RowEdit<Item> {
  set?: { [Column in keyof Item as Exclude<Column, "id">]?: Item[Column] | null };
  increment?: Amounts<Item>;
}

export interface Increments<Item> {
  /** Amounts to add, by row id and column. */
  increment?: Record<string, Amounts<Item>>;
}

export interface InsertRules<Item> extends Increments<Item> {
  onConflict?: "reject" | "replace" | "merge" | "skip";
  /** By row id and column, the sequence whose next number goes there. */
  next?: Record<string, { [Column in keyof Item]?: string }>;
}

/** With one of these, a row need not be given whole. */
export type Completing = { onConflict: "merge" } | { next: object } | { increment: object };
