import { type BoardRecord, changeOf } from "#authority/board/record";
import { factsOf, positionOf } from "#authority/board/tables";
import type { Snapshot } from "#authority/machine";
import type { Positioned } from "#authority/replica/replay";
import { type Failure, failure, ok } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import { stringify } from "#protocol/stringify";
import type { Task } from "#protocol/task";
import type { Answer } from "../answer.ts";
import { answer, answerJson, answerRefusal, type BoardRequest } from "./request.ts";

/** A reply takes no further change once it is this large. Its watermark says where to go on. */
const replyBytesMax = 4 * 1024 * 1024;

/** A change as JSON, or undefined for a record that is none. */
export function* changeBytes({ record, position }: Positioned<BoardRecord>): Task<Buffer | undefined> {
  const change = changeOf(record, position);
  const text = change && (yield* stringify(change));
  yield;
  return text === undefined ? undefined : Buffer.from(text);
}

/** `snapshot` must be confirmed: a stale one would take a watermark from another node for a false one. */
export function unissued(after: number, { position }: Snapshot): Failure | undefined {
  if (after <= position) return undefined;
  return failure("InvalidWatermark", `watermark ${after} was never handed out; the board is at ${position}`, {
    after,
    watermark: position,
  });
}

const comma = Buffer.from(",");

export async function readChanges(
  { replica, charge }: BoardRequest,
  snapshot: Snapshot,
  { after, limit }: ParsedInput<"changes.read">,
): Promise<Answer> {
  const invalid = unissued(after, snapshot);
  if (invalid) return answer(invalid);
  const resync = (): Answer =>
    answer(ok({ changes: [], watermark: snapshot.position, resync: { from: snapshot.position } }));
  let watermark = positionOf(snapshot.state, after);
  if (watermark < factsOf(snapshot.state).feedFloor) return resync();

  const changes: Buffer[] = [];
  let bytes = 0;
  function* take(records: Positioned<BoardRecord>[] | undefined): Task<"trimmed" | "full" | "more"> {
    for (const each of records ?? []) {
      const isFull = changes.length === limit || bytes >= replyBytesMax;
      if (isFull && changeOf(each.record, each.position)) return "full";
      const change = yield* changeBytes(each);
      watermark = each.position;
      if (!change) continue;
      charge.add(change.length);
      changes.push(change);
      bytes += change.length;
    }
    return records ? "more" : "trimmed";
  }

  while (watermark < snapshot.position) {
    const page = await replica.reads.history({ after: watermark, through: snapshot.position }, take);
    if (page.kind === "refused") return answerRefusal(page);
    if (page.reply === "trimmed") return resync();
    if (page.reply === "full") break;
  }
  const listed = changes.flatMap((change) => [comma, change]).slice(1);
  return answerJson([Buffer.from('{"changes":['), ...listed, Buffer.from(`],"watermark":${watermark}}`)]);
}
