import { type BoardErrorTag, type Failure, failure } from "#protocol/board/errors";
import type { SqlSettings } from "./settings.ts";

const limits = {
  sqlBytesMax: ["InvalidQuery", "The SQL text is longer than", "bytes"],
  queryMsMax: ["QueryTimeout", "The query ran for longer than", "ms"],
  queryMemoryBytesMax: ["QueryOutOfMemory", "The query needs more memory than", "bytes"],
  sqlBoardBytesMax: ["QueryOutOfMemory", "The entities of the query need more memory than", "bytes"],
  resultRowsMax: ["ResultTooLarge", "The result has more than", "rows"],
  resultBytesMax: ["ResultTooLarge", "The result is larger than", "bytes"],
  queryWaitingMax: ["Overloaded", "The node's queue has reached", "queries"],
  queryBoardWaitingMax: ["Overloaded", "The board's queue has reached", "queries"],
  queryWaitMsMax: ["Overloaded", "The query waited to run for", "ms"],
} satisfies { [Name in keyof SqlSettings]?: [BoardErrorTag, string, string] };

export function pastLimit<Name extends keyof typeof limits>(
  limit: Name,
  values: Record<Name, number>,
): Failure {
  const [tag, problem, unit] = limits[limit];
  const max = values[limit];
  return failure(tag, `${problem} the limit of ${max} ${unit} (${limit}).`, { limit, max });
}
