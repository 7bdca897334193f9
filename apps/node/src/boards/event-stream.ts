// What `/watch` and `/live` have in common.
import type { BoardRecord } from "#authority/board/record";
import type { Replica } from "#authority/replica/replica";
import type { Failure } from "#protocol/board/errors";
import { tokenExpired } from "#server/tokens/verifier";
import type { ReplyStream } from "./reply-stream.ts";
import { type BoardRequest, draining, failureOf, msLeft } from "./request.ts";

/** Ends the stream with an `error` event. */
export type Fail = (failure: Failure) => void;

/** Runs `body` with heartbeats, and ends the stream when the token expires or the node drains. */
export async function keepOpen(
  request: BoardRequest,
  stream: ReplyStream,
  fail: Fail,
  body: () => Promise<void>,
): Promise<void> {
  const { node } = request;
  const handOver = (): void => fail(draining);
  const heartbeat = setInterval(() => stream.interject(": hb\n\n"), node.settings.watchHeartbeatMs);
  let expiry: NodeJS.Timeout | undefined;
  // In steps, since a token can outlast the longest timer, and the clock can be set meanwhile.
  const endAtExpiry = (): void => {
    const ms = msLeft(request);
    if (ms <= 0) fail(tokenExpired);
    else expiry = setTimeout(endAtExpiry, Math.min(ms, node.settings.watchHeartbeatMs));
  };
  if (request.claims) endAtExpiry();
  node.draining.addEventListener("abort", handOver);
  try {
    await body();
  } finally {
    clearInterval(heartbeat);
    clearTimeout(expiry);
    node.draining.removeEventListener("abort", handOver);
    stream.end();
  }
}

/** For a timer to call. It finds other nodes' writes, which the replica's listeners are then told of. */
export function pollerOf(replica: Replica<BoardRecord>, fail: Fail): () => Promise<void> {
  let isPolling = false;
  return async () => {
    if (isPolling) return;
    isPolling = true;
    const head = await replica.readShared();
    isPolling = false;
    if (head.kind === "refused" && head.reason !== "overloaded" && head.reason !== "conflict")
      fail(failureOf(head));
  };
}

/** Wakes the one loop that waits on it. A ring while the loop is busy is not kept: the loop looks before it waits. */
export class Alarm {
  #wake: (() => void) | undefined;

  readonly ring = (): void => this.#wake?.();

  rung(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }
}
