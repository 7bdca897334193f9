import { z } from "zod";
import { positionOf } from "#authority/board/tables";
import { boardErrors, type Failure } from "#protocol/board/errors";
import { endedId, errorEvent, eventStream, mayPass } from "#protocol/board/watch-errors";
import { header } from "#protocol/headers";
import type { Answer } from "../answer.ts";
import type { StreamHead, StreamRoute } from "../routes.ts";
import { unissued } from "./changes.ts";
import { Alarm, type Fail, keepOpen } from "./event-stream.ts";
import { type BoardFeed, Feeds } from "./feed.ts";
import { check, wholeNumberText } from "./input.ts";
import { ReplyStream } from "./reply-stream.ts";
import {
  admit,
  answer,
  type BoardRequest,
  type Boards,
  draining,
  failureOf,
  identifyReader,
  isFailure,
} from "./request.ts";

const parameters = z.object({
  after: wholeNumberText.optional(),
  board: z.string().optional(),
  access_token: z.string().optional(),
});

const ended: Answer = { status: 204, label: "settled", body: "" };

/** `GET /watch`. */
export function watchRoute(node: Boards): StreamRoute {
  const feeds = new Feeds(node.inFlight, node.settings.watchPollMs);
  return {
    path: "/watch",
    async serve(head): Promise<Answer | undefined> {
      if (head.headers[header.lastEventId] === endedId) return ended;
      const refusal = await open(node, feeds, head);
      if (!refusal || !mayPass(refusal.error._tag)) return refusal && answer(refusal);
      const body = errorEvent(refusal.error, head.headers.accept);
      return { ...answer(refusal), status: 200, contentType: eventStream, body };
    },
  };
}

/** Answers a failure if no stream was begun, and otherwise once the stream has ended. */
async function open(node: Boards, feeds: Feeds, head: StreamHead): Promise<Failure | undefined> {
  const url = check(parameters, head.query, "the URL");
  if (url.status === "error") return url;
  const caller = await identifyReader(node, head, url.value);
  if (isFailure(caller)) return caller;
  const resumed = check(
    wholeNumberText.optional(),
    head.headers[header.lastEventId] || undefined,
    "Last-Event-ID",
  );
  if (resumed.status === "error") return resumed;

  const request = admit(node, caller, head, node.streams);
  if (isFailure(request)) return request;
  try {
    return await watch(request, feeds, resumed.value ?? url.value.after);
  } finally {
    request.charge.release();
  }
}

async function watch(
  request: BoardRequest,
  feeds: Feeds,
  after: number | undefined,
): Promise<Failure | undefined> {
  const { node, replica } = request;
  const alarm = new Alarm();
  const { feed, leave } = feeds.join(replica, alarm.ring);
  try {
    const head = await replica.readShared();
    if (node.draining.aborted) return draining;
    const fault = head.kind === "refused" ? failureOf(head) : unissued(after ?? 0, head.reply);
    if (fault && boardErrors[fault.error._tag].status !== 200) return fault;

    const stream = new ReplyStream(request, eventStream);
    const fail: Fail = ({ error }) => stream.end(errorEvent(error, request.head.headers.accept));
    stream.onClose(alarm.ring);
    if (fault) fail(fault);
    else if (head.kind === "settled")
      await keepOpen(request, stream, fail, () =>
        follow(feed, positionOf(head.reply.state, after ?? head.reply.position), stream, alarm, fail),
      );
    return undefined;
  } finally {
    leave();
  }
}

async function follow(
  feed: BoardFeed,
  after: number,
  stream: ReplyStream,
  alarm: Alarm,
  fail: Fail,
): Promise<void> {
  stream.interject(`id: ${after}\n\n`);
  for (let position = after; stream.open; ) {
    if (feed.idleAt(position)) {
      await alarm.rung();
      continue;
    }
    const step = await feed.next(position);
    switch (step.kind) {
      case "events":
        await stream.write(step.bytes).finally(step.sent);
        position = step.through;
        break;
      case "resync":
        await stream.write(Buffer.from(`id: ${step.from}\nevent: resync\ndata: {"from":${step.from}}\n\n`));
        position = step.from;
        break;
      case "end":
        return fail(step.failure);
    }
  }
}
