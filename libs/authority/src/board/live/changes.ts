import type { Row } from "#protocol/board/rows";
import { JsonText } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { RecordedStep, Verdict } from "../record.ts";
import { parseRow } from "../tables.ts";

/** What one step did to one row. In a large row, the objects and arrays are `JsonText`. */
export interface Change {
  id: string;
  before: Row | undefined;
  after: Row | undefined;
  /** The old values of the columns that changed, if the row was there before and after. */
  replaced?: Row | undefined;
}

/** A verdict that is neither here nor `rows` may change any result, and any query's meaning. */
const unseen = new Set<Verdict["kind"]>([
  "job",
  "rejected",
  "repeated",
  "collected",
  "mended",
  "erased",
  "retained",
]);

export function isUnseen({ kind }: Verdict): boolean {
  return unseen.has(kind);
}

function* parsed(row: Row | JsonText): Task<Row> {
  yield;
  return row instanceof JsonText ? yield* parseRow(row.text) : row;
}

/** One at a time, since a step's rows take many times their size once parsed. */
export function* forEachChange(step: RecordedStep, take: (change: Change) => Task): Task {
  if (step.kind === "delete") {
    for (const each of step.before) {
      const before = yield* parsed(each);
      yield* take({ id: before.id, before, after: undefined });
    }
    return;
  }
  // `before` is in the order of `rows`, without those that are new.
  let next = 0;
  let old: Row | undefined;
  for (const each of step.rows) {
    const after = yield* parsed(each);
    if (!old && next < step.before.length) old = yield* parsed(step.before[next++] as Row | JsonText);
    const replaced = old?.id === after.id ? old : undefined;
    if (replaced) old = undefined;
    yield* take({ id: after.id, before: replaced && { ...after, ...replaced }, after, replaced });
  }
}
