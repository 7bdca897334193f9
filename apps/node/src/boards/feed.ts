import { boardDeleted } from "#authority/board/judge";
import type { BoardRecord } from "#authority/board/record";
import { factsOf } from "#authority/board/tables";
import { pageBytes } from "#authority/replica/environment";
import type { Advance } from "#authority/replica/follower";
import type { Positioned } from "#authority/replica/replay";
import type { Replica } from "#authority/replica/replica";
import { Refused, refusalFor } from "#authority/replica/result";
import type { Failure } from "#protocol/board/errors";
import { finish, type Task } from "#protocol/task";
import type { Charge, InFlight } from "../admission.ts";
import { changeBytes } from "./changes.ts";
import { pollerOf } from "./event-stream.ts";
import { failureOf } from "./request.ts";

/** What a watcher at some position should do next. It calls `sent` once it has let go of the bytes. */
export type FeedStep =
  | { kind: "events"; bytes: Buffer; through: number; sent(): void }
  | { kind: "resync"; from: number }
  | { kind: "end"; failure: Failure };

/** A run of records, encoded as events once for all the watchers that pass it. */
interface Span {
  after: number;
  through: number;
  bytes: Buffer;
  /** Where each change's event ends. */
  ends: { seq: number; offset: number }[];
  /** Held by the feed while it keeps the span, and by each watcher that is sending it. */
  charge: Charge;
}

const eventEnd = Buffer.from("\n\n");

function* encodeSpan(records: Positioned<BoardRecord>[], charge: Charge): Task<Span> {
  const after = (records[0] as Positioned<BoardRecord>).position - 1;
  const through = (records.at(-1) as Positioned<BoardRecord>).position;
  const parts: Buffer[] = [];
  const ends: Span["ends"] = [];
  let offset = 0;
  for (const each of records) {
    const change = yield* changeBytes(each);
    if (!change) continue;
    const start = Buffer.from(`id: ${each.position}\nevent: change\ndata: `);
    parts.push(start, change, eventEnd);
    offset += start.length + change.length + eventEnd.length;
    ends.push({ seq: each.position, offset });
    yield;
  }
  // Keeps a watcher's resume point inside retention while the board takes only rejections.
  if (ends.at(-1)?.seq !== through) parts.push(Buffer.from(`id: ${through}\n\n`));
  charge.raiseTo(offset);
  return { after, through, bytes: Buffer.concat(parts), ends, charge };
}

function eventsAfter(position: number, { after, through, bytes, ends, charge }: Span): FeedStep {
  const seen = position === after ? undefined : ends.findLast(({ seq }) => seq <= position);
  charge.hold();
  return { kind: "events", bytes: bytes.subarray(seen?.offset ?? 0), through, sent: () => charge.release() };
}

/** Enough for watchers that keep up. One that falls further behind reads the journal. */
const recentBytesMax = 512 * 1024;
const recentSpansMax = 256;

/** One board's feed on this node. Watchers pull from it, so a slow one holds nothing but the span that it is at. */
export class BoardFeed {
  readonly watchers = new Set<() => void>();
  readonly #replica: Replica<BoardRecord>;
  readonly #inFlight: InFlight;
  readonly #stopListening: () => void;
  readonly #timer: NodeJS.Timeout;
  /** Every span that is still held, the newest last. */
  readonly #spans: Span[] = [];
  /** Those that the feed itself holds, for one or two polls. */
  #recent: Span[] = [];
  #recentBytes = 0;
  #recentAtPoll = 0;
  #lastRead: Span | undefined;
  #reading: Promise<unknown> = Promise.resolve();
  #failure: Failure | undefined;

  constructor(replica: Replica<BoardRecord>, inFlight: InFlight, pollMs: number) {
    this.#replica = replica;
    this.#inFlight = inFlight;
    this.#stopListening = replica.listen((advance) => this.#take(advance));
    const poll = pollerOf(replica, (failure) => {
      // Every present watcher ends, and with the last of them this feed.
      this.#failure = failure;
      for (const wake of this.watchers) wake();
    });
    this.#timer = setInterval(() => {
      this.#dropOldSpans();
      void poll();
    }, pollMs);
  }

  get failed(): boolean {
    return this.#failure !== undefined;
  }

  close(): void {
    this.#stopListening();
    clearInterval(this.#timer);
    this.#dropRecent(this.#recent.length);
    this.#keepLastRead(undefined);
  }

  /** Whether a watcher at `position` has nothing to do until it is woken. */
  idleAt(position: number): boolean {
    const { state, position: head } = this.#replica.cached;
    return position >= head && !this.#failure && !factsOf(state).dropped;
  }

  /** For a watcher that is not idle. Those that are behind take turns, so that one's read can serve the next. */
  next(position: number): FeedStep | Promise<FeedStep> {
    const known = this.#known(position);
    if (known) return known;
    const step = this.#reading.then(() => this.#known(position) ?? this.#readJournal(position));
    this.#reading = step.then(() => {});
    return step;
  }

  #known(position: number): FeedStep | undefined {
    const { state, position: head } = this.#replica.cached;
    const { dropped, feedFloor } = factsOf(state);
    const failure = this.#failure ?? (this.#replica.stopped && failureOf(this.#replica.stopped));
    if (dropped || failure) return { kind: "end", failure: failure ?? boardDeleted };
    if (position < feedFloor) return { kind: "resync", from: head };
    const span = this.#spans.findLast(({ after, through }) => after <= position && position < through);
    return span && eventsAfter(position, span);
  }

  async #readJournal(position: number): Promise<FeedStep> {
    const { position: head } = this.#replica.cached;
    // Watchers that are behind have a share of their own, so that they cannot take that of the board's requests.
    const charge = this.#openCharge("behind");
    try {
      charge.add(pageBytes);
      const page = await this.#replica.reads.history({ after: position, through: head }, function* (records) {
        return records && (yield* encodeSpan(records, charge));
      });
      if (page.kind === "refused") return { kind: "end", failure: failureOf(page) };
      if (!page.reply) return { kind: "resync", from: head };
      this.#spans.push(page.reply);
      this.#keepLastRead(page.reply);
      return eventsAfter(position, page.reply);
    } catch (error) {
      return { kind: "end", failure: failureOf(refusalFor(error)) };
    } finally {
      charge.release();
    }
  }

  #take({ records, bytes }: Advance<BoardRecord>): void {
    // A large change is encoded in turns, when a watcher reads it from the journal.
    if (records?.length && bytes <= recentBytesMax) this.#keepRecent(records);
    for (const wake of this.watchers) wake();
  }

  #keepRecent(records: Positioned<BoardRecord>[]): void {
    const charge = this.#openCharge("live");
    try {
      const span = finish(encodeSpan(records, charge));
      this.#spans.push(span);
      this.#recent.push(span);
      this.#recentBytes += span.bytes.length;
    } catch (error) {
      charge.release();
      if (!(error instanceof Refused)) this.#failure = failureOf(refusalFor(error));
    }
    while (
      this.#recent.length > 1 &&
      (this.#recentBytes > recentBytesMax || this.#recent.length > recentSpansMax)
    ) {
      this.#dropRecent(1);
    }
  }

  #openCharge(watchers: "live" | "behind"): Charge {
    const charge = this.#inFlight.open(`${this.#replica.log.name} ${watchers}`, () => {
      const index = this.#spans.findIndex((span) => span.charge === charge);
      if (index >= 0) this.#spans.splice(index, 1);
    });
    return charge;
  }

  #dropRecent(count: number): void {
    for (const span of this.#recent.splice(0, count)) {
      this.#recentBytes -= span.bytes.length;
      span.charge.release();
    }
    this.#recentAtPoll = Math.max(this.#recentAtPoll - count, 0);
  }

  #keepLastRead(span: Span | undefined): void {
    span?.charge.hold();
    this.#lastRead?.charge.release();
    this.#lastRead = span;
  }

  #dropOldSpans(): void {
    this.#dropRecent(this.#recentAtPoll);
    this.#recentAtPoll = this.#recent.length;
    this.#keepLastRead(undefined);
  }
}

/** The feeds of the boards that are being watched. */
export class Feeds {
  readonly #inFlight: InFlight;
  readonly #pollMs: number;
  readonly #open = new Map<string, BoardFeed>();

  constructor(inFlight: InFlight, pollMs: number) {
    this.#inFlight = inFlight;
    this.#pollMs = pollMs;
  }

  /** `wake` is called whenever the feed may have a new step, until `leave` is. */
  join(replica: Replica<BoardRecord>, wake: () => void): { feed: BoardFeed; leave(): void } {
    const board = replica.log.name;
    const found = this.#open.get(board);
    const feed = found && !found.failed ? found : new BoardFeed(replica, this.#inFlight, this.#pollMs);
    this.#open.set(board, feed);
    feed.watchers.add(wake);
    const leave = (): void => {
      feed.watchers.delete(wake);
      if (feed.watchers.size > 0) return;
      feed.close();
      if (this.#open.get(board) === feed) this.#open.delete(board);
    };
    return { feed, leave };
  }
}
