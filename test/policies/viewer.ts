import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { createParser } from "eventsource-parser";

const waitMsMax = 30_000;

interface Page {
  rows: object[];
  count?: number;
  hasMore: boolean;
}

/** An open live query. Each of its events is held to what the model gave at that event's watermark. */
export class Viewer {
  /** How many events have followed the first. */
  changes = -1;
  readonly #expected: [seq: number, page: Page][] = [];
  readonly #unread: string[] = [];
  readonly #news = new EventEmitter();
  #shown: Page | undefined;

  constructor(
    readonly about: string,
    readonly pageNow: () => Page,
    readonly stop: AbortController,
    chunks: AsyncIterable<Uint8Array>,
  ) {
    const parser = createParser({ onEvent: ({ data }) => this.#hear(data) });
    const read = async () => {
      for await (const chunk of chunks) parser.feed(Buffer.from(chunk).toString());
    };
    read().then(
      () => this.#hear('"the stream ended"'),
      (error) => this.#hear(JSON.stringify(error.message)),
    );
  }

  /** The model is now at `seq`. */
  note(seq: number) {
    this.#expected.push([seq, structuredClone(this.pageNow())]);
  }

  async catchUp() {
    const [, latest] = this.#expected.at(-1);
    for (;;) {
      for (const data of this.#unread.splice(0)) this.#check(data);
      if (isDeepStrictEqual(this.#shown, latest)) return;
      await once(this.#news, "event", { signal: AbortSignal.timeout(waitMsMax) }).catch(() =>
        assert.fail(`${this.about} never came to ${JSON.stringify(latest)}`),
      );
    }
  }

  #hear(data: string) {
    this.#unread.push(data);
    this.#news.emit("event");
  }

  #check(data: string) {
    const about = `${this.about} got ${data}`;
    const { watermark, digest: _, count, cursor, edits = [], rows: whole, ...more } = JSON.parse(data);
    assert.deepEqual(more, {}, about);
    const rows = whole ?? [...this.#shown.rows];
    for (const edit of edits) rows.splice(edit.at, edit.remove, ...edit.rows);
    const page = { rows, count, hasMore: cursor !== undefined };
    assert.deepEqual(page, this.#expected.findLast(([seq]) => seq <= watermark)?.[1], about);
    assert.notDeepEqual(page, this.#shown, `an event tells of a hidden change: ${about}`);
    this.#shown = page;
    this.changes++;
  }
}
