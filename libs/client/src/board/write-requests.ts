import { procedureValues, type Value } from "#protocol/board/procedures";
import type { Procedure } from "#protocol/board/verbs";
import { header } from "#protocol/headers";
import type { Call } from "../http/endpoint.ts";
import { type Link, rpc } from "./link.ts";
import { type BoardAttempt, inDoubt, settled, unsettled } from "./replies.ts";
import type { SavedWrite } from "./saved-write.ts";

export type StampedWrite = SavedWrite & { sentAt: number };
export type Receipt = { seq: number; affected?: number | undefined };
type ItemOutcome = Value<"mutate.many">["outcomes"][number];

/** `body` must carry a key or a cursor, because the router will hedge it. */
export function idempotentRpc(board: string, procedure: Procedure, body: string, sentAt: number): Call {
  const call = rpc(board, procedure, body);
  call.headers[header.idempotent] = "1";
  call.headers[header.sentAt] = String(sentAt);
  return call;
}

export function sendAlone(link: Link, write: StampedWrite): Promise<BoardAttempt<Receipt>> {
  const { board, procedure, body, sentAt } = write;
  return link.attempt<Receipt>(idempotentRpc(board, procedure, body, sentAt), procedureValues[procedure]);
}

/** One attempt for each of `writes`, which are keyed and of one board. Results are in the same order. */
export async function sendTogether(link: Link, writes: StampedWrite[]): Promise<BoardAttempt<Receipt>[]> {
  const [first] = writes;
  if (!first) return [];
  if (writes.length === 1) return [await sendAlone(link, first)];

  const items = writes.map(
    ({ procedure, body, sentAt }) => `{"procedure":"${procedure}","input":${body},"sentAt":${sentAt}}`,
  );
  const call = idempotentRpc(first.board, "mutate.many", `{"mutations":[${items.join(",")}]}`, first.sentAt);
  const result = await link.attempt(call, procedureValues["mutate.many"], true);
  if (result.outcome === "accepted") {
    const { outcomes } = result.value;
    if (outcomes.length === writes.length) return outcomes.map(attemptOf);
    return writes.map(() =>
      inDoubt(`The reply has ${outcomes.length} outcomes for ${writes.length} writes.`),
    );
  }
  const { _tag, message } = result.error;
  // Only a write's own outcome settles it, since another request may carry it too.
  if (result.outcome === "rejected") return writes.map(() => inDoubt(message));
  if (result.outcome !== "refused" || (_tag !== "InvalidInput" && _tag !== "PayloadTooLarge")) {
    return writes.map(() => result);
  }
  // One write can get the whole request refused. Halving finds it and lets the others through.
  const middle = writes.length >> 1;
  const halves = [writes.slice(0, middle), writes.slice(middle)];
  return (await Promise.all(halves.map((half) => sendTogether(link, half)))).flat();
}

export function attemptOf(item: ItemOutcome): BoardAttempt<Receipt> {
  if (item.outcome === "accepted") return item;
  return item.outcome === "rejected" ? settled(item.error) : unsettled("uncertain", item.error);
}
