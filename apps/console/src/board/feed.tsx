import { type ReactNode, useEffect, useState } from "react";
import type { FeedEvent } from "#client/index";
import type { RowsDeleted, RowsWritten } from "#protocol/board/changes";
import { Badge, Card, Empty, Link, Notice, type Tone } from "../ui/parts.tsx";
import { clipped, counted, moment, problem } from "../wording.ts";
import type { Opened } from "./shape.ts";

const itemsMax = 100;
const earlierChanges = 20;
const detailCharsMax = 10_000;
const drawIntervalMs = 100;
/** The client tells of each failed attempt and not of the one that works, so this long a quiet stands for it. */
const recoveredMs = 3000;
const tones: Record<FeedEvent["kind"], Tone> = {
  insert: "good",
  update: "info",
  delete: "bad",
  batch: "info",
  schema: "warn",
  resync: "warn",
};

/** All that is kept of an event, which can be megabytes long. */
interface Item {
  kind: FeedEvent["kind"];
  seq: number;
  subject: string;
  stamp: string;
  detail: string;
}

function rowsNamed(step: RowsWritten | RowsDeleted): string {
  const ids = "ids" in step ? step.ids : step.rows.map(({ id }) => id);
  return `${step.entity} · ${ids.length === 1 ? ids[0] : counted(ids.length, "row")}`;
}

function subjectOf(event: FeedEvent): string {
  if (event.kind === "resync") return "The board was restored, or earlier changes are no longer kept";
  if (event.kind === "schema") return counted(event.payload.steps.length, "step");
  if (event.kind === "batch") return event.payload.steps.slice(0, 10).map(rowsNamed).join(", ");
  return rowsNamed(event.payload);
}

function itemOf(event: FeedEvent): Item {
  const [seq, stamp] = event.kind === "resync" ? [event.from, ""] : [event.seq, moment(event.payload.at)];
  const detail = clipped(JSON.stringify(event, null, 2), detailCharsMax);
  return { kind: event.kind, seq, stamp, subject: subjectOf(event), detail };
}

/** The latest changes, newest first. It stands still while one is open, so that it can be read. */
export function Feed({ board, shape, isAnswering }: Opened & { isAnswering: boolean }): ReactNode {
  const [after] = useState(Math.max(0, shape.watermark - earlierChanges));
  const [latest, setLatest] = useState<Item[]>([]);
  const [held, setHeld] = useState<{ items: Item[]; open: Item }>();
  const [isInterrupted, setInterrupted] = useState(false);
  const [fault, setFault] = useState<string>();
  useEffect(() => {
    const closed = new AbortController();
    let items: Item[] = [];
    let interruptedAt = Number.NEGATIVE_INFINITY;
    const timer = setInterval(() => {
      setLatest(items);
      setInterrupted(performance.now() - interruptedAt < recoveredMs);
    }, drawIntervalMs);
    async function follow(): Promise<void> {
      const onInterrupted = (): void => {
        interruptedAt = performance.now();
      };
      for await (const event of board.watch({ after, signal: closed.signal, onInterrupted }))
        items = [itemOf(event), ...items.slice(0, itemsMax - 1)];
    }
    follow().catch((error: unknown) => setFault(problem(error)));
    return () => {
      closed.abort();
      clearInterval(timer);
    };
  }, [board, after]);
  const items = held?.items ?? latest;
  const live =
    isAnswering && !isInterrupted ? <Badge tone="good">Live</Badge> : <Badge tone="warn">Reconnecting</Badge>;
  return (
    <Card
      title="Changes"
      aside={
        <>
          {items !== latest && (
            <span className="faint">There are newer changes. Close this one to go on.</span>
          )}
          <span id="feed-state" role="status">
            {fault ? <Badge tone="bad">Closed</Badge> : live}
          </span>
        </>
      }
    >
      {fault && <Notice tone="bad">{fault}</Notice>}
      {items.length === 0 && <Empty>Changes appear here as they commit.</Empty>}
      <ol className="events" id="feed">
        {items.map((item) => (
          <li key={`${item.kind} ${item.seq}`}>
            <button
              type="button"
              className="line"
              aria-expanded={held?.open === item}
              onClick={() => setHeld(held?.open === item ? undefined : { items, open: item })}
            >
              <Badge tone={tones[item.kind]}>{item.kind}</Badge>
              <span className="subject">{item.subject}</span>
              <small>
                seq {item.seq} · {item.stamp}
              </small>
            </button>
            {held?.open === item && (
              <>
                <pre>{item.detail}</pre>
                <Link to={{ board: board.boardId, at: String(item.seq - 1) }}>
                  Read the board as it was before this
                </Link>
              </>
            )}
          </li>
        ))}
      </ol>
    </Card>
  );
}
