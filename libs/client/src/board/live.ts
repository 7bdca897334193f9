import type { LiveEvent } from "#protocol/board/live";
import type { Input } from "#protocol/board/procedures";
import type { StoredRow } from "#protocol/board/rows";
import { isJsonObject } from "#protocol/json";
import { type EventSource, type FollowOptions, follow } from "./events.ts";
import { findInputLoss } from "./input-loss.ts";
import type { BoardLink } from "./link.ts";
import { ReadError } from "./replies.ts";
import type { Page } from "./row-types.ts";

/** What `find` would answer at `watermark`. A row that has not changed is the same object as before, so do not alter it. */
export type LiveResult<Found> = Omit<Page<Found>, "index" | "scanned">;
export type LiveOptions = FollowOptions;

export interface Live<Found> extends AsyncGenerator<LiveResult<Found>, void, undefined> {
  /** Makes it yield a result whose watermark is at least a receipt's `seq`, even if the rows are the same. */
  reach(seq: number): void;
}

/** A write that changes the result has mostly been delivered by then, so that `reach` need not ask. */
const reachAfterMs = 250;

interface Known {
  digest: string;
  result: LiveResult<StoredRow>;
}

/** The stream is read whether or not the consumer keeps up, so one that is slow skips to the latest result. */
export function live(link: BoardLink, input: Input<"rows.find">, options: LiveOptions): Live<StoredRow> {
  const { api, board, schemaVersion } = link;
  const loss = findInputLoss(input);
  const body = loss ? "" : JSON.stringify({ schemaVersion, ...input });
  let known: Known | undefined;
  let ending: { error?: unknown } | undefined;
  let wake: (() => void) | undefined;
  let connection: AbortController | undefined;
  /** The highest `seq` to reach, and what that was when the stream was opened. */
  let [wanted, asked] = [0, 0];
  let hasHeard = false;
  let stopTimer: (() => void) | undefined;

  const end = (how: { error?: unknown }): void => {
    ending ??= how;
    stopTimer?.();
    connection?.abort();
    wake?.();
  };
  const stop = (): void => end({});
  const mustAsk = (): boolean =>
    !ending && hasHeard && wanted > Math.max(asked, known?.result.watermark ?? 0);

  /** A node tells a query nothing of writes that do not concern it. A new stream begins at the board's head. */
  const look = (): void => {
    wake?.();
    if (mustAsk()) stopTimer ??= api.runtime.clock.after(reachAfterMs, () => connection?.abort());
    else stopTimer = void stopTimer?.();
  };

  async function receive(): Promise<void> {
    while (!ending) {
      connection = new AbortController();
      const own = { ...options, signal: connection.signal, awaitsToken: true };
      const source: EventSource<Known> = {
        open() {
          [asked, hasHeard] = [wanted, false];
          look();
          return api.open(board, known ? `/live?have=${known.digest}` : "/live", own, body);
        },
        read: (event, data) =>
          event === "result" || event === "diff" ? (advanced(known, data) ?? "malformed") : undefined,
      };
      for await (known of follow(api, source, own)) {
        hasHeard = true;
        look();
      }
    }
  }

  async function* results(): AsyncGenerator<LiveResult<StoredRow>, void, undefined> {
    if (loss) throw new ReadError({ _tag: "InvalidInput", message: loss });
    if (options.signal?.aborted) return;
    options.signal?.addEventListener("abort", stop);
    receive().catch((error) => end({ error }));
    try {
      for (let shown: Known | undefined; !ending; ) {
        const isReached = (shown?.result.watermark ?? 0) < wanted && wanted <= (known?.result.watermark ?? 0);
        if (known && (known.digest !== shown?.digest || isReached)) {
          shown = known;
          yield shown.result;
        } else {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
        }
      }
      if ("error" in ending) throw ending.error;
    } finally {
      options.signal?.removeEventListener("abort", stop);
      stop();
    }
  }

  const iterator = results();
  const finish = iterator.return.bind(iterator);
  return Object.assign(iterator, {
    /** A generator's own would wait behind a pending `next`. */
    return() {
      stop();
      return finish();
    },
    reach(seq: number) {
      if (seq > wanted) wanted = seq;
      look();
    },
  });
}

/** Undefined if the event is malformed. */
function advanced(known: Known | undefined, data: unknown): Known | undefined {
  if (!isJsonObject(data) || typeof data.watermark !== "number" || typeof data.digest !== "string")
    return undefined;
  const event = data as unknown as LiveEvent;
  const before = known?.result.rows;
  let rows = before;
  if ("rows" in event) {
    rows = Array.isArray(event.rows) ? reusing(before ?? [], event.rows) : undefined;
  } else {
    if (!Array.isArray(event.edits)) return undefined;
    if (event.edits.length > 0) rows = before?.slice();
    for (const { at, remove, rows: added } of event.edits) rows?.splice(at, remove, ...added);
  }
  const { digest, watermark, count, cursor } = event;
  const given = { ...(count !== undefined && { count }), ...(cursor !== undefined && { cursor }) };
  return rows && { digest, result: { rows, watermark, ...given } };
}

function reusing(before: StoredRow[], rows: StoredRow[]): StoredRow[] {
  const byText = new Map(before.map((row) => [JSON.stringify(row), row]));
  const reused = byText.size > 0 ? rows.map((row) => byText.get(JSON.stringify(row)) ?? row) : rows;
  return reused.length === before.length && reused.every((row, at) => row === before[at]) ? before : reused;
}
