import type { Change } from "#protocol/board/changes";
import { change } from "#protocol/board/procedures";
import { isJsonObject } from "#protocol/json";
import { type EventSource, type FollowOptions, follow } from "./events.ts";
import type { BoardLink } from "./link.ts";

/** After `resync`, the changes up to `from` are gone: read the state again. The feed goes on from there. */
export type FeedEvent = Change | { kind: "resync"; from: number };

export interface WatchOptions extends FollowOptions {
  /** A watermark. By default, the board's head when iteration begins. */
  after?: number;
}

/** Reconnects for as long as that may help. Ends when `signal` aborts, and otherwise only by throwing. */
export async function* watch(link: BoardLink, options: WatchOptions): AsyncGenerator<FeedEvent> {
  const { api, board } = link;
  const needsHead = options.after === undefined || link.schemaVersion !== undefined;
  const head = needsHead ? await link.head(options.signal).catch(ignoringAbort(options.signal)) : undefined;
  let after = options.after ?? head ?? 0;
  const source: EventSource<FeedEvent> = {
    open: () => api.open(board, `/watch?after=${after}`, options),
    progress: () => after,
    read(event, data) {
      if (event !== "change" && event !== "resync") return undefined;
      const next = event === "change" ? change.safeParse(data).data : readResync(data);
      if (!next) return "malformed";
      if (next.kind !== "resync" && next.seq <= after) return undefined;
      after = next.kind === "resync" ? next.from : next.seq;
      return next;
    },
  };
  yield* follow(api, source, options);
}

/** For the reads of a stream, which ends quietly when its signal aborts. */
export function ignoringAbort(signal: AbortSignal | undefined): (error: unknown) => undefined {
  return (error) => {
    if (!signal?.aborted) throw error;
    return undefined;
  };
}

function readResync(data: unknown): FeedEvent | undefined {
  const from = isJsonObject(data) ? data.from : undefined;
  return typeof from === "number" && Number.isSafeInteger(from) && from >= 0
    ? { kind: "resync", from }
    : undefined;
}
