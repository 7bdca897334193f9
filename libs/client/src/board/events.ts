import { createParser, type EventSourceMessage } from "eventsource-parser";
import type { BoardError } from "#protocol/board/errors";
import { boardError } from "#protocol/board/procedures";
import { causeOf } from "../http/transport.ts";
import { backoffMs, mayRetry, type Unsettled } from "../retry.ts";
import { pause } from "../runtime.ts";
import type { BoardApi, BoardStream, StreamOptions } from "./api.ts";
import { type BoardAttempt, inDoubt, parseJson, ReadError, unrecognised } from "./replies.ts";

export interface FollowOptions extends StreamOptions {
  /** Called each time the stream breaks or cannot be opened, before it is tried again. */
  onInterrupted?(error: ReadError): void;
}

/** A stream of server-sent events that can be opened again where it broke. */
export interface EventSource<Item> {
  open(): Promise<BoardAttempt<BoardStream>>;
  /** Answers nothing for an event that is to be passed over. */
  read(event: string | undefined, data: unknown): Item | "malformed" | undefined;
  /** A stream during which this changed was healthy, however short. */
  progress?(): number;
}

/** A stream that lasted this long was healthy, so its end starts the backoff afresh. */
const healthyMs = 1000;

/** Reconnects for as long as that may help. Ends when `signal` aborts, and otherwise only by throwing. */
export async function* follow<Item>(
  api: BoardApi,
  source: EventSource<Item>,
  { signal, onInterrupted }: FollowOptions,
): AsyncGenerator<Item> {
  const { clock, random } = api.runtime;
  let previous: Unsettled<BoardError> | undefined;
  let failures = 0;
  while (!signal?.aborted) {
    const opened = await source.open();
    if (opened.outcome === "rejected") throw new ReadError(opened.error);
    const began = { at: clock.now(), progress: source.progress?.() };
    const failed = opened.outcome === "accepted" ? yield* itemsOf(opened.value, source, signal) : opened;
    if (signal?.aborted) return;
    if (source.progress?.() !== began.progress || clock.now() - began.at >= healthyMs) {
      previous = undefined;
      failures = 0;
    }
    if (!mayRetry(failed, previous)) throw new ReadError(failed.error);
    previous = failed;
    onInterrupted?.(new ReadError(failed.error));
    await pause(clock, backoffMs(++failures, api.policy, random), signal);
  }
}

/** Returns why the stream ended. */
async function* itemsOf<Item>(
  stream: BoardStream,
  source: EventSource<Item>,
  signal: AbortSignal | undefined,
): AsyncGenerator<Item, Unsettled<BoardError>> {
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
        const item = source.read(event, parseJson(data));
        if (item === "malformed") return malformed;
        if (item !== undefined) yield item;
      }
    }
    return inDoubt("The stream ended.");
  } catch (error) {
    return inDoubt(`The stream broke: ${causeOf(error)}.`);
  } finally {
    stream.close();
  }
}
