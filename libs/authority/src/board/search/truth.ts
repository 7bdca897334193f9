import { evaluate, type Filter, partsOf } from "#protocol/board/filter";
import type { Row } from "#protocol/board/rows";
import { field } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { JsonText } from "#protocol/json-text";
import { parseLargeJson } from "#protocol/large-json";
import type { Task } from "#protocol/task";

export type Exists = Filter & { kind: "exists" };

/** Whether a filter is true of a row. `exists` is asked only while that is open, and may answer "unknown". */
export function* holds(
  filter: Filter,
  given: Row,
  exists: (part: Exists, row: Row) => Task<boolean | undefined>,
  parts = partsOf(filter),
): Task<boolean> {
  let row = given;
  for (const part of parts) {
    // A large row's arrays are still text.
    const value = part.kind === "contains" && field(row, part.column);
    if (value instanceof JsonText && part.kind === "contains")
      row = {
        ...row,
        [part.column]: (yield* parseLargeJson(Buffer.from(value.text), { items: "text" })) as Json,
      };
  }
  const found = new Map<Filter, boolean>();
  let truth = evaluate(filter, row);
  for (const part of parts) {
    if (truth !== undefined) break;
    const answer = part.kind === "exists" ? yield* exists(part, row) : undefined;
    if (answer === undefined) continue;
    found.set(part, answer);
    truth = evaluate(filter, row, found);
  }
  return truth === true;
}
