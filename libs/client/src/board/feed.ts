import { createParser, type EventSourceMessage } from "eventsource-parser";
import { z } from "zod";
import type { Change } from "#protocol/board/changes";
import type { BoardError } from "#protocol/board/errors";
import { boardError, change } from "#protocol/board/procedures";
import { position } from "#protocol/board/rows";
import { causeOf } from "../http/transport.ts";
import { backoffMs, mayRetry, type Unsettled } from "../retry.ts";
import { pause } from "../runtime.ts";
import type { BoardStream, StreamOptions } from "./api.ts";
import type { BoardLink } from "./link.ts";
import { inDoubt, parseJson, ReadError, unrecognised } from "./replies.ts";

/** After `resync`, the changes up to `from` are gone: read the state again. The feed goes on from there. */
export type FeedEvent = Change | { kind: "resync"; from: number };

export interface WatchOptions extends StreamOptions {
  /** A watermark. By default, the board's head when iteration begins. */
  after?: number;
  /** Called each time the stream breaks or cannot be opened, before it is tried again. */
  onInterrupted?(error: ReadError): void;
}

/** A stream that lasted this long was healthy, so its end starts the backoff afresh. */
const healthyMs = 1000;
const resync = z.object({ from: position });

/** Reconnects for as long as that may help. Ends when `signal` aborts, and otherwise only by throwing. */
export async function* watch(link: BoardLink, options: WatchOptions): AsyncGenerator<FeedEvent> {
  const { api, board } = link;
  const { clock, random } = api.runtime;
  const { signal, after } = options;
  const needsHead = after === undefined || link.schemaVersion !== undefined;
  const head = needsHead ? await link.head(signal).catch(ignoringAbort(signal)) : undefined;
  const place = { after: after ?? head ?? 0 };
  let previous: Unsettled<BoardError> | undefined;
  let failures = 0;
  while (!signal?.aborted) {
    const opened = await api.open(board, `/watch?after=${place.after}`, options);
    if (opened.outcome === "rejected") throw new ReadError(opened.error);
    const began = { at: clock.now(), after: place.after };
    const failed = opened.outcome === "accepted" ? yield* follow(opened.value, place, signal) : opened;
    if (signal?.aborted) return;
    if (place.after !== began.after || clock.now() - began.at >= healthyMs) {
      previous = undefined;
      failures = 0;
    }
    if (!mayRetry(failed, previous)) throw new ReadError(failed.error);
    previous = failed;
    options.onInterrupted?.(new ReadError(failed.error));
    await pause(clock, backoffMs(++failures, api.policy, random), signal);
  }
}

/** For the reads of a stream, which ends quietly when its signal aborts. */
export function ignoringAbort(signal: AbortSignal | undefined): (error: unknown) => undefined {
  return (error) => {
    if (!signal?.aborted) throw error;
    return undefined;
  };
}

/** Yields what lies past `place` and moves it on. Returns why the stream ended. */
async function* follow(
  stream: BoardStream,
  place: { after: number },
  signal: AbortSignal | undefined,
): AsyncGenerator<FeedEvent, Unsettled<BoardError>> {
  const messages: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (message) => messages.push(message) });
  const malformed: Unsettled<BoardError> = { ...unrecognised(stream), retry: "once" };
  try {
    if (!stream.header("content-type")?.startsWith("text/event-stream")) return malformed;
    for await (const text of stream.text) {
      parser.feed(text);
      for (const { event, data } of messages.splice(0)) {
        signal?.throwIfAborted();
        if (event === "error") {
          const error = boardError.safeParse(parseJson(data)).data;
          return error ? stream.ended(error) : malformed;
        }
        if (event !== "change" && event !== "resync") continue;
        const next = readEvent(event, parseJson(data));
        if (!next) return malformed;
        if (next.kind !== "resync" && next.seq <= place.after) continue;
        place.after = next.kind === "resync" ? next.from : next.seq;
        yield next;
      }
    }
    return inDoubt("The stream ended.");
  } catch (error) {
    return inDoubt(`The stream broke: ${causeOf(error)}.`);
  } finally {
    stream.close();
  }
}

function readEvent(event: "change" | "resync", data: unknown): FeedEvent | undefined {
  if (event === "change") return change.safeParse(data).data;
  const gap = resync.safeParse(data).data;
  return gap && { kind: "resync", from: gap.from };
}
