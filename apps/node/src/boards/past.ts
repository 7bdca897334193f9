import { boardDeleted } from "#authority/board/judge";
import type { BoardRecord } from "#authority/board/record";
import { factsOf, pastFloorOf } from "#authority/board/tables";
import type { Snapshot } from "#authority/machine";
import { NotKept, type Weigh } from "#authority/replica/past";
import type { Replica } from "#authority/replica/replica";
import { type Failure, failure } from "#protocol/board/errors";
import type { At } from "#protocol/board/rows";
import type { Answer } from "../answer.ts";
import { unissued } from "./changes.ts";
import { answer, type BoardRequest, isFailure } from "./request.ts";

export const noArchive: Failure = failure(
  "HistoryUnavailable",
  "the board keeps no past: that takes a bucket or a folder for objects, and a retention above 0",
);

/** The board as it was. `head` must be confirmed. */
export async function snapshotAt(
  { reads }: Replica<BoardRecord>,
  head: Snapshot,
  at: At | undefined,
  weigh: Weigh,
): Promise<Snapshot | Failure> {
  if (at === undefined || at === head.position) return head;
  const invalid = typeof at === "number" && unissued(at, head);
  if (invalid) return invalid;
  if (reads.historyMs(head) === 0) return noArchive;
  const floor = pastFloorOf(head.state);
  const gone = (why: string): Failure => failure("HistoryUnavailable", `the board at ${at} ${why}`, { at });
  const erased = gone(`lies before seq ${floor}, through which its past was erased`);
  if (typeof at === "number" && at < floor) return erased;
  try {
    const past = await reads.stateAt(
      head,
      typeof at === "number" ? { position: at } : { time: Date.parse(at) },
      weigh,
    );
    return past.position < floor ? erased : factsOf(past.state).dropped ? boardDeleted : past;
  } catch (error) {
    if (error instanceof NotKept) return gone("is no longer kept");
    throw error;
  }
}

/** Counts the memory of a past state as the request's. Each call takes the place of the last. */
export function weighingFor({ charge }: BoardRequest): Weigh {
  const bytesBefore = charge.bytes;
  return (bytes) => charge.raiseTo(bytesBefore + bytes);
}

/** Answers from the board at a moment. `read` is called again if the archive changes beneath it. */
export function readAt<Result>(
  request: BoardRequest,
  head: Snapshot,
  at: At,
  read: (snapshot: Snapshot) => Result | Promise<Result>,
): Promise<Result | Answer> {
  const { replica } = request;
  const weigh = weighingFor(request);
  return replica.reads.outlivingArchive(async () => {
    const past = await snapshotAt(replica, head, at, weigh);
    return isFailure(past) ? answer(past) : read(past);
  });
}
