import { z } from "zod";
import type { FindInput } from "#authority/board/live/query";
import { refusalFor } from "#authority/replica/result";
import { type Failure, failure } from "#protocol/board/errors";
import { errorEvent, eventStream } from "#protocol/board/watch-errors";
import { weigh } from "#state/table";
import type { Answer } from "../../answer.ts";
import type { StreamHead, StreamRoute } from "../../routes.ts";
import { type Fail, keepOpen } from "../event-stream.ts";
import { check, parseInput } from "../input.ts";
import { ReplyStream } from "../reply-stream.ts";
import {
  admit,
  answer,
  type BoardRequest,
  type Boards,
  draining,
  failureOf,
  identifyReader,
  isFailure,
} from "../request.ts";
import { forbiddenToUsers } from "../users.ts";
import { type BoardQueries, LiveQueries } from "./board-queries.ts";
import { Reader } from "./reader.ts";
import type { Event } from "./shared-query.ts";

const parameters = z.object({ have: z.string().max(64).optional() });

const abandoned = failure("NodeUnavailable", "the stream was closed before its first result");
const ofThePast = failure(
  "InvalidInput",
  "a live query takes no `at`, since the past does not change; use rows.find",
);

/** About what a stream's own objects take. */
const streamBytes = 6 * 1024;

/** `POST /live`. */
export function liveRoute(node: Boards): StreamRoute {
  const all = new LiveQueries(node);
  node.metrics.exposeLive(all);
  return {
    path: "/live",
    async serve(head): Promise<Answer | undefined> {
      const refusal = await open(node, all, head);
      return refusal && answer(refusal);
    },
  };
}

/** Answers a failure if no stream was begun, and otherwise once the stream has ended. */
async function open(node: Boards, all: LiveQueries, head: StreamHead): Promise<Failure | undefined> {
  const caller = await identifyReader(node, head, {}, ["read", "user"]);
  if (isFailure(caller)) return caller;
  const url = check(parameters, head.query, "the URL");
  if (url.status === "error") return url;
  const request = admit(node, caller, head, node.streams);
  if (isFailure(request)) return request;

  const { queries, leave } = all.open(request.replica);
  // Held for long, so not in the share of the board's requests.
  const charge = queries.openCharge("live");
  try {
    charge.add(streamBytes + head.body.length + weigh(caller.claims));
    const parsed = await request.inTurns(
      parseInput("rows.find", head.body, node.settings, (bytes) => charge.add(bytes)),
    );
    if (isFailure(parsed)) return parsed;
    const fault = parsed.rounded ?? (request.user && forbiddenToUsers(parsed.input, true));
    if (!fault && parsed.input.at !== undefined) return ofThePast;
    if (!fault && parsed.input.asUser) return failure("InvalidInput", "a live query takes no `asUser`");
    return fault ?? (await serve(request, queries, parsed.input, url.value.have));
  } catch (error) {
    return failureOf(refusalFor(error));
  } finally {
    charge.release();
    leave();
    request.charge.release();
  }
}

async function serve(
  request: BoardRequest,
  queries: BoardQueries,
  input: FindInput,
  have: string | undefined,
): Promise<Failure | undefined> {
  const { node, head, claims, user } = request;
  const latest = await request.replica.readShared();
  if (latest.kind === "refused") return failureOf(latest);
  const reader = new Reader(queries, input, { claims: claims?.payload, user }, have);
  head.response.on("close", reader.close);
  if (head.response.closed) reader.close();
  try {
    // Until the first result is ready, a router can still take a refusal to another node.
    const first = await reader.next();
    if (!first || node.draining.aborted) return first ? draining : abandoned;
    if (isFailure(first)) return first;

    const stream = new ReplyStream(request, eventStream);
    const fail: Fail = ({ error }) => {
      stream.end(errorEvent(error, undefined));
      reader.close();
    };
    await keepOpen(request, stream, fail, async () => {
      for (
        let event: Event | Failure | undefined = first;
        event && stream.open;
        event = await reader.next()
      ) {
        if (isFailure(event)) return fail(event);
        await stream.write(event.bytes);
      }
    });
    return undefined;
  } finally {
    reader.release();
  }
}
