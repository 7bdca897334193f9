import { type BoardRecord, changeOf } from "#authority/board/record";
import { factsOf, positionOf } from "#authority/board/tables";
import type { Positioned } from "#authority/replica/replay";
import type { Replica } from "#authority/replica/replica";
import type { Cut } from "#authority/state/machine";
import { type Failure, failure, ok } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import type { Answer } from "../respond.ts";
import { answer, answerJson, answerRefusal } from "./answers.ts";

/** A reply takes no further change once it is this large. Its watermark says where to go on. */
const replyCharsMax = 4 * 1024 * 1024;

export function* changeTexts(records: Positioned<BoardRecord>[]): Iterable<{ seq: number; text: string }> {
  for (const { record, position } of records) {
    const change = changeOf(record, position);
    if (change) yield { seq: position, text: JSON.stringify(change) };
  }
}

/** `cut` must be confirmed: a stale one would take a watermark from another node for a false one. */
export function unissued(after: number, { position }: Cut): Failure | undefined {
  if (after <= position) return undefined;
  return failure("InvalidWatermark", `watermark ${after} was never handed out; the board is at ${position}`, {
    after,
    watermark: position,
  });
}

export async function readChanges(
  replica: Replica<BoardRecord>,
  cut: Cut,
  { after, limit }: ParsedInput<"changes.read">,
): Promise<Answer> {
  const invalid = unissued(after, cut);
  if (invalid) return answer(invalid);
  const resync = (): Answer =>
    answer(ok({ changes: [], watermark: cut.position, resync: { from: cut.position } }));
  const start = positionOf(cut.state, after);
  if (start < factsOf(cut.state).feedFloor) return resync();

  const texts: string[] = [];
  let chars = 0;
  const upTo = (watermark: number): Answer =>
    answerJson(`{"changes":[${texts.join(",")}],"watermark":${watermark}}`);
  for (let position = start; position < cut.position; ) {
    const page = await replica.history(position, cut.position);
    if (page.kind === "refused") return answerRefusal(page);
    if (!page.reply) return resync();
    for (const { seq, text } of changeTexts(page.reply)) {
      if (texts.length === limit || chars >= replyCharsMax) return upTo(position);
      texts.push(text);
      chars += text.length;
      position = seq;
    }
    position = (page.reply.at(-1) as Positioned<BoardRecord>).position;
  }
  return upTo(cut.position);
}
