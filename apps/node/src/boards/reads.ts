import { describeJob } from "#authority/board/job";
import { boardDeleted } from "#authority/board/judge";
import { findRows, getReadable, type Page } from "#authority/board/search/find";
import { type Entity, factsOf, type RowTable, rowsOf, schemaFactsOf } from "#authority/board/tables";
import { countersOf, describeColumns, describeEntity } from "#authority/board/views";
import type { Asker } from "#authority/board/workspace";
import type { Snapshot } from "#authority/machine";
import { type Refusal, refusalFor } from "#authority/replica/result";
import { failure, ok } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import { Rejection } from "#protocol/board/rejection";
import type { Task } from "#protocol/task";
import { trunkLimits } from "#server/frames/trunk";
import { renamed } from "#state/fields";
import type { State } from "#state/state";
import { ifLoaded, type Need } from "#state/stored-table";
import { withLoads } from "#storage/hold";
import { needsAfter, resuming } from "#storage/scan";
import type { Answer } from "../answer.ts";
import { allows } from "../auth/claims.ts";
import { whenAbandoned } from "../routes.ts";
import { loadEntities, loadPolicies } from "./entities.ts";
import { pastLimit } from "./input.ts";
import { JsonList } from "./json-list.ts";
import {
  answer,
  answerJson,
  answerOk,
  answerRefusal,
  type BoardRequest,
  type Boards,
  boardReplica,
  isFailure,
} from "./request.ts";
import { sqlSnapshot } from "./sql-snapshot.ts";
import { userToViewAs } from "./users.ts";

const rowsPerStep = 64;

/**
 * Answers from the board as it stood at some moment after this call, or at `head`. `read` is called again, with a
 * later snapshot, if it fails on an object that has been collected.
 */
export async function atHead<Result>(
  node: Boards,
  board: string,
  read: (snapshot: Snapshot) => Result | Promise<Result>,
  head?: Snapshot,
): Promise<Result | Answer> {
  const result = await boardReplica(node, board).reads.atHead<Result | Answer>((snapshot) => {
    if (!factsOf(snapshot.state).dropped) return read(snapshot);
    node.sql.forget(board);
    return answer(boardDeleted);
  }, head);
  return result.kind === "refused" ? answerRefusal(result) : result.reply;
}

/** A `rows.get` in progress. To find the entity's table may miss a block too. */
interface Lookup {
  entity: string;
  rows: RowTable | undefined;
  ids: string[];
  next: number;
  list: JsonList;
}

export function needsOfGet(state: State, { entity, ids }: ParsedInput<"rows.get">): (Need | undefined)[] {
  const rows = ifLoaded(() => rowsOf(state, entity));
  return rows ? needsAfter(state, rows, ids, -1) : [];
}

export function getRows(
  request: BoardRequest,
  snapshot: Snapshot,
  { entity, ids }: ParsedInput<"rows.get">,
): Answer | Promise<Answer> {
  const { mutationRowsMax } = request.node.settings;
  if (ids.length > mutationRowsMax)
    return answer(pastLimit("the number of ids", "mutationRowsMax", mutationRowsMax));
  if (request.user) return search(request, (asker) => getReadable(snapshot, { entity, ids }, asker));
  const list = new JsonList("rows", request.charge);
  const lookup: Lookup = {
    entity,
    rows: undefined,
    ids: ids.length > 1 ? [...new Set(ids)] : ids,
    next: 0,
    list,
  };
  return resuming(
    request.replica.loader,
    () => lookUpRest(request, snapshot, lookup),
    () => (lookup.rows ? needsAfter(snapshot.state, lookup.rows, lookup.ids, lookup.next) : []),
  );
}

/** Goes on from `lookup.next`, and leaves that at any row that it misses. */
function* lookUpRest(
  { node, head }: BoardRequest,
  { state, position }: Snapshot,
  lookup: Lookup,
): Task<Answer> {
  lookup.rows ??= rowsOf(state, lookup.entity);
  const { rows, ids, list } = lookup;
  const { resultBytesMax } = node.settings;
  const { byTrunk } = head;
  while (lookup.next < ids.length) {
    const text = state.get(rows, ids[lookup.next] as string);
    if (text !== undefined) list.add(renamed(text, rows.toShown));
    if (byTrunk && list.bytes > trunkLimits.replyBytesMax) return { ...answerOk(""), needsHttp: true };
    if (list.bytes > resultBytesMax) {
      const message = `the rows are past the limit of ${resultBytesMax} bytes; ask for fewer at a time`;
      return answer(failure("ResultTooLarge", message, { limit: "resultBytesMax", max: resultBytesMax }));
    }
    if (++lookup.next < ids.length) yield;
  }
  return list.answer({ watermark: position });
}

export function findPage(
  request: BoardRequest,
  snapshot: Snapshot,
  input: ParsedInput<"rows.find">,
): Answer | Promise<Answer> {
  if (!input.asUser) {
    const find = (): Promise<Answer> => search(request, (asker) => findRows(snapshot, input, asker));
    return request.node.pages.answer(request, snapshot, input, find);
  }
  const user = userToViewAs(request, input.asUser);
  if (isFailure(user)) return answer(user);
  return search(request, (asker) => findRows(snapshot, input, { ...asker, claims: user.claims, user }));
}

type Finder = (asker: Asker) => Task<Page>;

function search(request: BoardRequest, find: Finder): Promise<Answer> {
  const { node, charge, replica } = request;
  const [bytesBefore, began] = [charge.bytes, node.runtime.now()];
  return withLoads(replica.loader, () =>
    request.inTurns(inTime(node, began, attemptFind(request, find, bytesBefore))),
  );
}

/** A board's tasks end in order, so searches whose callers have long left would otherwise hold up all that follows. */
function* inTime({ runtime, settings }: Boards, began: number, search: Task<Answer>): Task<Answer> {
  const { queryMsMax: max } = settings;
  while (runtime.now() - began <= max) {
    const step = search.next();
    if (step.done) return step.value;
    yield;
  }
  const message = `the search did not end within ${max} ms, which include its wait for the board's other work`;
  return answer(failure("QueryTimeout", message, { limit: "queryMsMax", max }));
}

function* attemptFind(
  { node, head, charge, claims, user }: BoardRequest,
  find: Finder,
  bytesBefore: number,
): Task<Answer> {
  // Each attempt's memory takes the place of the last one's.
  let bytes = bytesBefore;
  const hold = (more: number): void => {
    bytes += more;
    charge.raiseTo(bytes);
  };
  try {
    const asker = { limits: node.limits.current, claims: claims?.payload, user, hold };
    const { rows, ...rest } = yield* find(asker);
    const list = new JsonList("rows", charge);
    for (const [at, text] of rows.entries()) {
      list.add(text);
      if (head.byTrunk && list.bytes > trunkLimits.replyBytesMax) return { ...answerOk(""), needsHttp: true };
      if (at % rowsPerStep === rowsPerStep - 1) yield;
    }
    return list.answer(rest);
  } catch (error) {
    if (error instanceof Rejection) return answer({ status: "error", error: error.error });
    throw error;
  }
}

export async function readSchema(request: BoardRequest, { state, position }: Snapshot): Promise<Answer> {
  const list = new JsonList("entities", request.charge);
  const policies = await loadPolicies(request.replica.loader, state);
  function* listAll(all: Iterable<Entity>): Task {
    for (const entity of all)
      yield list.add(JSON.stringify(describeEntity(state, entity, policies.get(entity.name))));
  }
  await request.inTurns(listAll((await loadEntities(request.replica.loader, state)).values()));
  const job = await withLoads(request.replica.loader, () => describeJob(state));
  return list.answer({ version: schemaFactsOf(state).version || undefined, job, watermark: position });
}

export async function readColumns(request: BoardRequest, { state, position }: Snapshot): Promise<Answer> {
  const { charge, replica, user } = request;
  const list = new JsonList("entities", charge);
  const policies = user && (await loadPolicies(replica.loader, state));
  const isShown = (entity: string): boolean => policies?.has(entity) ?? true;
  function* listAll(all: Iterable<Entity>): Task {
    for (const entity of all)
      if (isShown(entity.name)) yield list.add(JSON.stringify(describeColumns(entity, isShown)));
  }
  await request.inTurns(listAll((await loadEntities(replica.loader, state)).values()));
  return list.answer({ watermark: position });
}

export async function runQuery(
  { node, board, head, charge, replica }: BoardRequest,
  snapshot: Snapshot,
  input: ParsedInput<"query.execute">,
): Promise<Answer> {
  let noRoom: Refusal | undefined;
  const bytesBefore = charge.bytes;
  const reserve = (bytes: number): boolean => {
    try {
      charge.raiseTo(bytesBefore + bytes);
    } catch (error) {
      noRoom = refusalFor(error);
    }
    return !noRoom;
  };
  const abandoned = whenAbandoned(head.response);
  const source = await sqlSnapshot(replica, snapshot, node.runtime.now);
  const result = await node.sql.query(board, source, input, abandoned, reserve);
  if (result.status === "ok") return answerJson([result.json]);
  return noRoom ? answerRefusal(noRoom) : answer(result);
}

export async function readStats(
  request: BoardRequest,
  snapshot: Snapshot,
  input: ParsedInput<"node.stats">,
): Promise<Answer> {
  const { node, board, replica, claims } = request;
  const isShown = (other: string): boolean => !claims || allows(claims, other, "admin");
  return answer(
    ok({
      nodeId: node.settings.id,
      node: { uptimeMs: Math.round(performance.now()), ...node.metrics.totals },
      board: {
        ...countersOf(snapshot),
        streams: node.streams.heldBy(board),
        historyMs: replica.reads.historyMs(snapshot),
      },
      costliest: input.costliest
        ? await request.inTurns(node.costs.costliest(node.runtime.now(), isShown))
        : undefined,
    }),
  );
}
