import { boardDeleted } from "#authority/board/decide";
import { type Entity, factsOf, rowsOf } from "#authority/board/tables";
import { countersOf, describeEntity } from "#authority/board/views";
import type { Snapshot } from "#authority/machine";
import { type Refusal, refusalFor } from "#authority/replica/result";
import { failure, ok } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import type { Task } from "#protocol/task";
import { trunkLimits } from "#server/trunk";
import { lookUpAll } from "#storage/scan";
import type { Charge } from "../admission.ts";
import type { Answer } from "../answer.ts";
import { whenAbandoned } from "../routes.ts";
import { loadEntities } from "./entities.ts";
import { pastLimit } from "./input.ts";
import {
  answer,
  answerJson,
  answerOk,
  answerRefusal,
  type BoardRequest,
  type Boards,
  boardReplica,
  okStart,
} from "./request.ts";
import { sqlSnapshot } from "./sql-snapshot.ts";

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
  const result = await boardReplica(node, board).atHead<Result | Answer>((snapshot) => {
    if (!factsOf(snapshot.state).dropped) return read(snapshot);
    node.sql.forget(board);
    return answer(boardDeleted);
  }, head);
  return result.kind === "refused" ? answerRefusal(result) : result.reply;
}

export async function getRows(
  request: BoardRequest,
  { state, position }: Snapshot,
  { entity, ids }: ParsedInput<"rows.get">,
): Promise<Answer> {
  const { node, head, charge, replica } = request;
  const { mutationRowsMax, resultBytesMax } = node.settings;
  const byTrunk = !head.reply;
  if (ids.length > mutationRowsMax)
    return answer(pastLimit("the number of ids", "mutationRowsMax", mutationRowsMax));
  const texts: string[] = [];
  let bytes = 0;
  for await (const batch of lookUpAll(replica.loader, state, rowsOf(entity), [...new Set(ids)])) {
    const bytesBefore = bytes;
    for (const [, text] of batch) {
      if (text === undefined) continue;
      texts.push(text);
      bytes += Buffer.byteLength(text);
    }
    if (byTrunk && bytes > trunkLimits.replyBytesMax) return { ...answerOk(""), needsHttp: true };
    if (bytes > resultBytesMax) {
      const message = `the rows are past the limit of ${resultBytesMax} bytes; ask for fewer at a time`;
      return answer(failure("ResultTooLarge", message, { limit: "resultBytesMax", max: resultBytesMax }));
    }
    // Rows that came from blocks are held by nothing else.
    if (state.base.position > 0) charge.add(bytes - bytesBefore);
  }
  return request.inTurns(answerList("rows", { texts, bytes }, position, charge));
}

export async function readSchema(request: BoardRequest, snapshot: Snapshot): Promise<Answer> {
  const all = await loadEntities(request.replica.loader, snapshot.state);
  return request.inTurns(listEntities(snapshot, all.values(), request.charge));
}

function* listEntities(snapshot: Snapshot, all: Iterable<Entity>, charge: Charge): Task<Answer> {
  const texts: string[] = [];
  let bytes = 0;
  for (const entity of all) {
    const text = JSON.stringify(describeEntity(snapshot.state, entity));
    charge.add(2 * text.length);
    texts.push(text);
    bytes += Buffer.byteLength(text);
    yield;
  }
  return yield* answerList("entities", { texts, bytes }, snapshot.position, charge);
}

/** A list of JSON texts and a watermark, written straight into a buffer outside the heap. */
function* answerList(
  name: string,
  { texts, bytes }: { texts: string[]; bytes: number },
  watermark: number,
  charge: Charge,
): Task<Answer> {
  const [start, end] = [`${okStart}{"${name}":[`, `],"watermark":${watermark}}}`];
  const size = start.length + bytes + Math.max(texts.length - 1, 0) + end.length;
  charge.add(size);
  const body = Buffer.allocUnsafe(size);
  let at = body.write(start);
  for (const [index, text] of texts.entries()) {
    if (index > 0) at += body.write(",", at);
    at += body.write(text, at);
    yield;
  }
  body.write(end, at);
  return answerOk(body);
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
  // A trunk does not say when a caller has left.
  const abandoned = head.reply && whenAbandoned(head.reply);
  const source = await sqlSnapshot(replica, snapshot, node.runtime.now);
  const result = await node.sql.query(board, source, input, abandoned, reserve);
  if (result.status === "ok") return answerJson([result.json]);
  return noRoom ? answerRefusal(noRoom) : answer(result);
}

export function readStats({ node, board }: BoardRequest, snapshot: Snapshot): Answer {
  return answer(
    ok({
      nodeId: node.settings.id,
      node: { uptimeMs: Math.round(performance.now()), ...node.metrics.totals },
      board: { ...countersOf(snapshot), streams: node.streams.heldBy(board) },
    }),
  );
}
