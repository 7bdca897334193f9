import { evaluate, type Filter, partsOf } from "#protocol/board/filter";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Task } from "#protocol/task";
import { isInLong, isLong } from "./long-values.ts";

export type Exists = Filter & { kind: "exists" };

/** Whether a filter is true of a row. `exists` is asked only while that is open, and may answer "unknown". */
export function* holds(
  filter: Filter,
  row: Row,
  exists: (part: Exists, row: Row) => Task<boolean | undefined>,
  parts = partsOf(filter),
): Task<boolean> {
  const found = new Map<Filter, boolean>();
  for (const part of parts) {
    if (part.kind !== "contains") continue;
    const value = field(row, part.column);
    if (isLong(value)) found.set(part, yield* isInLong(part, value));
  }
  let truth = evaluate(filter, row, found);
  for (const part of parts) {
    if (truth !== undefined) break;
    const answer = part.kind === "exists" ? yield* exists(part, row) : undefined;
    if (answer === undefined) continue;
    found.set(part, answer);
    truth = evaluate(filter, row, found);
  }
  return truth === true;
}
