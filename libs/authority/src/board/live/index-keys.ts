// The keys under which a filter is indexed, and those under which a row is looked up. A row that matches a filter
// has one of its keys. A key is the beginnings of some columns' sort keys: all of one for an equality, and for a
// range what its two ends have in common, since every key between them begins so too.
import type { Filter } from "#protocol/board/filter";
import type { ColumnType, Row } from "#protocol/board/rows";
import { nullKey, sortKey } from "#protocol/board/sort-keys";
import { field } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { JsonText } from "#protocol/json-text";

/** One filter's keys. Past this, it is indexed by fewer of its conditions. */
export const keysMax = 256;
const partsMax = 4;
/** Of a sort key, or of an array's item. */
const charsMax = 128;
/** A row with a longer array is tried against all the queries that search it. */
const itemsMax = 1024;

/** How a part of a key is made from a row. */
type Part =
  | { column: string; by: "value"; type: ColumnType; chars: number }
  | { column: string; by: "isNull" }
  | { column: string; by: "item" };

export type Shape = Part[];

export interface IndexKey {
  shape: Shape;
  key: string;
}

/** Conditions that hold together. */
type Branch = { part: Part; text: string }[];

const anyRow: Branch[] = [[]];

/** With `unknownMayHold`, a comparison with null stands for one with any value. */
export function keysOf(filter: Filter, unknownMayHold: boolean): IndexKey[] {
  return branchesOf(filter, unknownMayHold).map((branch) => {
    // Two arrays in one shape would give a row the product of their items as keys.
    const array = branch.find(({ part }) => part.by === "item");
    const used = branch
      .filter((each) => each.part.by !== "item" || each === array)
      .sort((a, b) => rank(b.part) - rank(a.part) || (a.part.column < b.part.column ? -1 : 1))
      .slice(0, partsMax);
    return { shape: used.map(({ part }) => part), key: used.map(({ text }) => text).join("") };
  });
}

/** About how well a part tells rows apart. */
function rank(part: Part): number {
  if (part.by === "item") return charsMax;
  return part.by === "isNull" || part.type === "boolean" ? 0 : part.chars;
}

function branchesOf(filter: Filter, unknownMayHold: boolean): Branch[] {
  switch (filter.kind) {
    case "or": {
      const branches = filter.parts.flatMap((part) => branchesOf(part, unknownMayHold));
      return branches.length > keysMax || branches.some(({ length }) => length === 0) ? anyRow : branches;
    }
    case "and":
      return withRangesJoined(filter.parts)
        .map((part) => branchesOf(part, unknownMayHold))
        .sort((a, b) => a.length - b.length)
        .reduce(
          (all, own) =>
            all.length * own.length > keysMax ? all : all.flatMap((a) => own.map((b) => a.concat(b))),
          anyRow,
        );
    case "unknown":
      return unknownMayHold ? anyRow : [];
    case "null":
      return [[{ part: { column: filter.column, by: "isNull" }, text: nullKey }]];
    case "in": {
      if (filter.values.size > keysMax || (filter.hasNull && unknownMayHold)) return anyRow;
      const part: Part = { column: filter.column, by: "value", type: filter.type, chars: charsMax };
      return Array.from(filter.values.keys(), (key) => [{ part, text: key.slice(0, charsMax) }]);
    }
    case "range": {
      const { column, type, from, until } = filter;
      let chars = 0;
      while (chars < Math.min(from.length, charsMax) && from[chars] === until[chars]) chars++;
      return chars > 1
        ? [[{ part: { column, by: "value", type, chars }, text: from.slice(0, chars) }]]
        : anyRow;
    }
    case "contains":
      if (filter.type !== "json") return anyRow;
      return [[{ part: { column: filter.column, by: "item" }, text: itemKey(filter.operand) }]];
    case "not":
    case "exists":
      return anyRow;
  }
}

/** A lower and an upper bound tell much more together than apart. */
function withRangesJoined(given: Filter[]): Filter[] {
  const flat = (part: Filter): Filter[] => (part.kind === "and" ? part.parts.flatMap(flat) : [part]);
  const ranges = new Map<string, Filter & { kind: "range" }>();
  const others: Filter[] = [];
  for (const part of given.flatMap(flat)) {
    if (part.kind !== "range") others.push(part);
    else {
      const { from, until } = ranges.get(part.column) ?? part;
      const joined = { ...part };
      if (from > part.from) joined.from = from;
      if (until < part.until) joined.until = until;
      ranges.set(part.column, joined);
    }
  }
  return [...others, ...ranges.values()];
}

function itemKey(item: Json): string {
  return typeof item === "object" ? "" : String(item).slice(0, charsMax);
}

/** Undefined if the row may have any key of that shape. */
export function keysIn(row: Row, shape: Shape): string[] | undefined {
  let keys = [""];
  for (const part of shape) {
    const value = field(row, part.column);
    if (part.by === "item") {
      const items = Array.isArray(value) ? value : [];
      if (value instanceof JsonText || items.length > itemsMax) return undefined;
      keys = items.map((item) => keys[0] + itemKey(item));
    } else if (part.by === "isNull") {
      keys = value === null ? keys.map((key) => key + nullKey) : [];
    } else {
      const start =
        part.type === "text" && value !== null ? (value as string).slice(0, part.chars + 2) : value;
      const text = sortKey(part.type, start).slice(0, part.chars);
      keys = keys.map((key) => key + text);
    }
    if (keys.length === 0) break;
  }
  return keys;
}
