import { boardDeleted } from "#authority/board/decide";
import type { BoardRecord } from "#authority/board/record";
import { factsOf } from "#authority/board/tables";
import type { Advance } from "#authority/replica/follower";
import type { Positioned } from "#authority/replica/replay";
import type { Replica } from "#authority/replica/replica";
import type { Failure } from "#protocol/board/errors";
import { failureOf } from "./answers.ts";
import { changeTexts } from "./changes.ts";

/** What a watcher at some position should do next. */
export type FeedStep =
  | { kind: "events"; bytes: Buffer; through: number }
  | { kind: "resync"; from: number }
  | { kind: "end"; failure: Failure };

/** A run of records, encoded as events once for all the watchers that pass it. */
class Span {
  readonly after: number;
  readonly through: number;
  readonly bytes: Buffer;
  readonly #ends: { seq: number; offset: number }[] = [];

  constructor(records: Positioned<BoardRecord>[]) {
    this.after = (records[0] as Positioned<BoardRecord>).position - 1;
    this.through = this.after + records.length;
    let text = "";
    let offset = 0;
    for (const change of changeTexts(records)) {
      const event = `id: ${change.seq}\nevent: change\ndata: ${change.text}\n\n`;
      text += event;
      offset += Buffer.byteLength(event);
      this.#ends.push({ seq: change.seq, offset });
    }
    // Keeps a watcher's resume point inside retention while the board takes only rejections.
    if (this.#ends.at(-1)?.seq !== this.through) text += `id: ${this.through}\n\n`;
    this.bytes = Buffer.from(text);
  }

  from(position: number): FeedStep {
    const seen = position === this.after ? undefined : this.#ends.findLast(({ seq }) => seq <= position);
    return { kind: "events", bytes: this.bytes.subarray(seen?.offset ?? 0), through: this.through };
  }
}

/** Enough for watchers that keep up. One that falls further behind reads the journal. */
const recentBytesMax = 512 * 1024;
const recentSpansMax = 256;

/** One board's feed on this node. Watchers pull from it, so a slow one holds nothing but its position. */
export class BoardFeed {
  readonly watchers = new Set<() => void>();
  readonly #replica: Replica<BoardRecord>;
  readonly #stopListening: () => void;
  readonly #timer: NodeJS.Timeout;
  readonly #reading = new Map<number, Promise<FeedStep>>();
  #recent: Span[] = [];
  #recentBytes = 0;
  #failure: Failure | undefined;
  #polling = false;

  constructor(replica: Replica<BoardRecord>, pollMs: number) {
    this.#replica = replica;
    this.#stopListening = replica.listen((advance) => this.#take(advance));
    this.#timer = setInterval(() => this.#poll(), pollMs);
  }

  close(): void {
    this.#stopListening();
    clearInterval(this.#timer);
  }

  /** Whether a watcher at `position` has nothing to do until it is woken. */
  idleAt(position: number): boolean {
    const { state, position: head } = this.#replica.cached;
    return position >= head && !this.#failure && !factsOf(state).dropped;
  }

  /** For a watcher that is not idle. */
  next(position: number): FeedStep | Promise<FeedStep> {
    const { state, position: head } = this.#replica.cached;
    const { dropped, feedFloor } = factsOf(state);
    if (dropped || this.#failure) return { kind: "end", failure: this.#failure ?? boardDeleted };
    if (position < feedFloor) return { kind: "resync", from: head };
    const span = this.#recent.findLast(({ after }) => after <= position);
    if (span && position < span.through) return span.from(position);

    let shared = this.#reading.get(position);
    if (!shared) {
      shared = this.#readJournal(position, head).finally(() => this.#reading.delete(position));
      this.#reading.set(position, shared);
    }
    return shared;
  }

  async #readJournal(position: number, head: number): Promise<FeedStep> {
    const page = await this.#replica.history(position, head);
    if (page.kind === "refused") return { kind: "end", failure: failureOf(page) };
    if (page.reply) return new Span(page.reply).from(position);
    return { kind: "resync", from: this.#replica.cached.position };
  }

  #take({ records }: Advance<BoardRecord>): void {
    if (records?.length) {
      const span = new Span(records);
      this.#recent.push(span);
      this.#recentBytes += span.bytes.length;
      while (
        this.#recent.length > 1 &&
        (this.#recentBytes > recentBytesMax || this.#recent.length > recentSpansMax)
      ) {
        this.#recentBytes -= (this.#recent.shift() as Span).bytes.length;
      }
    } else {
      this.#forgetRecent();
    }
    for (const wake of this.watchers) wake();
  }

  #forgetRecent(): void {
    this.#recent = [];
    this.#recentBytes = 0;
  }

  /** Finds other nodes' writes, which reach the watchers through the listener. */
  async #poll(): Promise<void> {
    if (this.#recentBytes > recentBytesMax) this.#forgetRecent();
    if (this.#polling) return;
    this.#polling = true;
    const head = await this.#replica.read();
    this.#polling = false;
    if (head.kind === "settled" || head.reason === "overloaded" || head.reason === "conflict") return;
    // Every present watcher ends, and with the last of them this feed.
    this.#failure = failureOf(head);
    for (const wake of this.watchers) wake();
  }

  get failed(): boolean {
    return this.#failure !== undefined;
  }
}

/** The feeds of the boards that are being watched. */
export class Feeds {
  readonly #pollMs: number;
  readonly #open = new Map<string, BoardFeed>();

  constructor(pollMs: number) {
    this.#pollMs = pollMs;
  }

  /** `wake` is called whenever the feed may have a new step, until `leave` is. */
  join(replica: Replica<BoardRecord>, wake: () => void): { feed: BoardFeed; leave(): void } {
    const board = replica.log.name;
    const found = this.#open.get(board);
    const feed = found && !found.failed ? found : new BoardFeed(replica, this.#pollMs);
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
