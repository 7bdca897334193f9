// The part of a `check` step that is about the rows which match a condition.
import type { Step } from "#protocol/board/mutations";
import { quote, Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import type { JsonObject } from "#protocol/json";
import { JsonText } from "#protocol/json-text";
import type { Task } from "#protocol/task";
import type { EntityDraft } from "./catalog.ts";
import type { BoardRecord } from "./record.ts";
import { RowSearch } from "./search/search.ts";
import { factsOf, parseRow, positionOf } from "./tables.ts";
import { lookupBytes, type Workspace } from "./workspace.ts";

type Check = Extract<Step, { kind: "check" }>;

/** The records after a position, up to the one being decided. Undefined if they are too many, or no longer kept. */
export type Past = (after: number) => BoardRecord[] | undefined;

/**
 * With `count.eq`, the present state is enough to judge `unchangedSince`: if no match is newer and they are as many,
 * they are the same. Without it, only the records since can tell whether a row has left.
 */
export function* checkMatches(
  space: Workspace,
  entity: EntityDraft,
  step: Check,
  past: Past | undefined,
): Task {
  const { where, page, count, unchangedSince } = step;
  if (!count && unchangedSince === undefined) return;
  const fail = (problem: string, details: JsonObject): Rejection =>
    new Rejection("CheckFailed", `of the rows of ${quote(entity.name)} that match, ${problem}`, {
      entity: entity.name,
      ...details,
    });
  const search = new RowSearch(space, entity, { where, ...page });
  const { eq, lte, gte = 0 } = count ?? {};
  const highest = Math.min(eq ?? Number.POSITIVE_INFINITY, lte ?? Number.POSITIVE_INFINITY);
  const checkCount = (found: number): void => {
    if (found > highest) throw fail(`there are more than ${highest}`, { reason: "count" });
    const lowest = Math.max(eq ?? 0, gte);
    if (found < lowest) throw fail(`there are ${found}, which is fewer than ${lowest}`, { reason: "count" });
  };
  if (unchangedSince === undefined)
    return checkCount(yield* search.count(Number.isFinite(highest) ? highest + 1 : gte));

  const changed = (problem: string, details?: JsonObject): Rejection =>
    fail(`${problem} since ${unchangedSince}`, { reason: "unchangedSince", ...details });
  const since = positionOf(space.base, unchangedSince);
  if (since >= space.seq)
    throw new Rejection("InvalidWatermark", `watermark ${since} was never handed out`, { after: since });
  if (since < Math.max(factsOf(space.base).feedFloor, entity.shape.reshapedAt ?? 0))
    throw changed("all may have changed with their schema or their board");
  if (search.hasSubquery) throw new Rejection("InvalidQuery", "unchangedSince cannot judge an $exists", {});
  const matches = yield* search.first(highest + 1);
  for (const { id, text } of matches) {
    if ((yield* parseRow(text))._seq > since) throw changed(`row ${quote(id)} has been written`, { id });
    yield;
  }
  if (count) checkCount(matches.length);
  if (eq !== undefined) return;

  // Memory may know that the table is unchanged, but not on every node, and all must give one verdict.
  const records = space.asker.user ? undefined : past?.(since);
  if (!records) throw changed("it is too late to tell whether any has left");
  for (const { verdict } of records) {
    yield space.charge(lookupBytes);
    for (const done of "steps" in verdict ? verdict.steps : []) {
      yield space.charge(lookupBytes / 8);
      if (!("entity" in done) || done.entity !== entity.name) continue;
      if (done.kind === "dropEntity" || done.kind === "renameEntity") throw changed("all have left");
      if (!("before" in done)) continue;
      const written = new Map<string, Row>();
      for (const given of "rows" in done && done.before.length > 0 ? done.rows : []) {
        const row = yield* parsed(space, given);
        written.set(row.id, row);
      }
      for (const given of done.before) {
        const before = yield* parsed(space, given);
        const { id } = before;
        if (yield* search.matches({ ...written.get(id), ...before }))
          throw changed(`row ${quote(id)} has left`, { id });
      }
    }
  }
}

function* parsed(space: Workspace, row: Row | JsonText): Task<Row> {
  const text = row instanceof JsonText ? row.text : JSON.stringify(row);
  yield space.charge(text.length);
  return yield* parseRow(text);
}
