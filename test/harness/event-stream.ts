import { createParser } from "eventsource-parser";
import { until } from "./until.ts";

/** A raw `GET /watch`, or with a body `POST /live`, that never reconnects and keeps all that it is sent. */
export async function openWatch(url: string, headers: Record<string, string> = {}, body?: string) {
  const abort = new AbortController();
  const response = await fetch(url, { method: body ? "POST" : "GET", headers, body, signal: abort.signal });
  const stream = {
    response,
    text: "",
    events: [] as { event?: string; id?: string; data: ReturnType<typeof JSON.parse> }[],
    ended: false,
    close: () => abort.abort(),
    /** Waits for this many events, and answers all that have come. */
    async reach(count: number) {
      await until(`${count} events have come`, () => stream.events.length >= count);
      return stream.events;
    },
  };
  const parser = createParser({
    onEvent: (event) => stream.events.push({ ...event, data: JSON.parse(event.data) }),
  });
  const read = async () => {
    for await (const text of (response.body as ReadableStream).pipeThrough(new TextDecoderStream())) {
      stream.text += text;
      parser.feed(text);
    }
  };
  const end = () => (stream.ended = true);
  read().then(end, end);
  return stream;
}
