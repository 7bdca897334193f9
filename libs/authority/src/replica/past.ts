// A past state is a restore point, with the entries after it replayed.
import { type Entry, type Head, partsOf } from "#journal/entry";
import { JournalUnavailable } from "#journal/journal";
import type { Task } from "#protocol/task";
import { emptyManifest, type Manifest, rebase } from "#state/manifest";
import type { Draft, State } from "#state/state";
import { readPage } from "#storage/archive";
import { type Place, type RestorePoint, type Root, readRoot } from "#storage/checkpoint";
import { eventFinder } from "#storage/events";
import { withLoads } from "#storage/hold";
import type { Loader } from "#storage/loader";
import { lastPoint, pageAfter } from "#storage/restore-points";
import type { Machine, PastRules, Snapshot } from "../machine.ts";
import { eventsIn, timesOf } from "./archiving.ts";
import type { Checkpoints } from "./checkpoints.ts";
import { pageBytes, queueForPage } from "./environment.ts";
import { beginsIncarnation } from "./incarnation.ts";
import { checkEntry, type Positioned, parseRecords, replayEntry } from "./replay.ts";
import { LogStopped } from "./result.ts";
import type { Runtime } from "./runtime.ts";

/** The state at a position, or before the first record that is later than a time. */
export type Moment = { position: number } | { time: number };

/** What was asked for has expired, was erased, or was never archived. It says nothing of a store that is down. */
export class NotKept extends Error {}

export interface PastSnapshot extends Snapshot {
  /** What it lies on. */
  manifest: Manifest;
  /** No record in it is later than this. */
  at: number;
}

/** Is told how much memory a state that is being replayed takes. It throws to give that up. */
export type Weigh = (bytes: number) => void;

interface Page {
  after: number;
  entries: Entry[];
}

/** Reads one log's past, as far as a confirmed position, for one piece of work. Its methods throw `NotKept`. */
export class PastReader<Rec> {
  /** Of the entries that it has fetched or decoded, for work that must stop at a bound. */
  bytesRead = 0;
  readonly #rules: PastRules<Rec>;
  readonly #machine: Machine<Rec>;
  #root: Root;
  /** The last page that was read, since the next record that is wanted is often in it. */
  #page: Page = { after: 0, entries: [] };

  constructor(
    readonly loader: Loader,
    private readonly runtime: Runtime,
    machine: Machine<Rec>,
    private readonly checkpoints: Checkpoints,
    private readonly through: number,
    private readonly weigh: Weigh,
  ) {
    this.#rules = machine.past as PastRules<Rec>;
    this.#machine = { ...machine, apply: this.#rules.apply };
    this.#root = checkpoints.latest.root;
  }

  async stateAt(moment: Moment): Promise<PastSnapshot> {
    const fits = ({ position, at }: Pick<Place, "position" | "at">): boolean =>
      position <= this.through && ("time" in moment ? at <= moment.time : position <= moment.position);
    const { manifest, archive } = this.#root;
    // A checkpoint that a command made has no time, but a record after it may tell.
    const latest = { position: manifest.position, at: archive?.at ?? 0 };
    if (!fits(latest)) {
      const point = await lastPoint(this.loader.storage, this.#root, fits);
      if (!point) throw new NotKept();
      return this.replay(await this.open(point), moment);
    }
    const reached = await this.replay(await this.#lyingOn(manifest, latest.at), moment);
    const isUnknown = !archive && manifest.position > 0 && reached.position === manifest.position;
    if (isUnknown && "time" in moment) throw new NotKept();
    return reached;
  }

  async open({ root, position, at }: RestorePoint): Promise<PastSnapshot> {
    return this.#lyingOn(
      root ? (await readRoot(this.loader.storage, root, position)).manifest : emptyManifest,
      at,
    );
  }

  async #lyingOn(manifest: Manifest, at: number): Promise<PastSnapshot> {
    const { run, resources } = this.loader.storage;
    return { state: await run(rebase(manifest, resources.cache)), position: manifest.position, manifest, at };
  }

  /** `start` must be at the end of an entry. */
  async replay(start: PastSnapshot, moment: Moment): Promise<PastSnapshot> {
    const last = Math.min("position" in moment ? moment.position : this.through, this.through);
    const isWithin = (position: number, at: number): boolean =>
      position <= last && !("time" in moment && at > moment.time);
    let { state, position, at } = start;
    let previous: Head | undefined;
    for await (const entry of this.entries(position, last)) {
      const begins = beginsIncarnation(entry);
      const { incarnation } = entry.head;
      const head = previous ?? { incarnation: incarnation - Number(begins), position, hash: entry.previous };
      const lastAt = timesOf(entry).latest;
      const isWhole = isWithin(entry.head.position, lastAt);
      // The positions that an incarnation steps over may have been issued, and lost.
      if (begins && !isWhole && "position" in moment) throw new NotKept();
      if (begins && !isWhole) break;
      if (isWhole && (begins || partsOf(entry).note !== undefined)) {
        state = await this.#changed(state, entry, (draft) => replayEntry(this.#machine, draft, head, entry));
        [position, at] = [entry.head.position, Math.max(at, lastAt)];
      } else {
        // A note has only the totals at its entry's end, so here they are counted from the rows.
        for (const each of await this.#recordsOf(entry, head)) {
          const { record } = each;
          const time = this.#rules.timeOf(record);
          if (!isWithin(each.position, time)) return { ...start, state, position, at };
          const apply = (draft: Draft): Task => {
            draft.at = each.position;
            return this.#rules.apply(draft, record, each.position);
          };
          state = await this.#changed(state, entry, apply, record);
          [position, at] = [each.position, Math.max(at, time)];
        }
      }
      previous = entry.head;
    }
    return { ...start, state, position, at };
  }

  /** Those with a record after `after`, as far as the one that has `through`. */
  async *entries(after: number, through: number): AsyncGenerator<Entry> {
    for (let position = after; position < through; ) {
      for (const entry of await this.#entriesAfter(position)) {
        yield entry;
        position = entry.head.position;
        if (position >= through) return;
      }
    }
  }

  /** Undefined if the position was stepped over. */
  async recordAt(position: number): Promise<Rec | undefined> {
    const [entry] = (await this.#entriesAfter(position - 1)) as [Entry];
    if (beginsIncarnation(entry)) return undefined;
    return (await this.#recordsOf(entry)).find((each) => each.position === position)?.record;
  }

  /** Gives the position of the last event of one of the subjects below some position, or 0. */
  async events(subjects: readonly string[]): Promise<(subject: string, below: number) => Promise<number>> {
    const { manifest, archive } = this.#root;
    const bytesBefore = this.bytesRead;
    const unflushed = new Map(subjects.map((subject): [string, number[]] => [subject, []]));
    for await (const entry of this.entries(manifest.position, this.through)) {
      const found = eventsIn(this.#machine, entry, (event) =>
        unflushed.get(event.subject)?.push(event.position),
      );
      await this.#run(entry, found);
    }
    // The tail does not count, or a long one would leave a page of work no room.
    this.bytesRead = bytesBefore;
    const flushed = await eventFinder(this.loader, archive?.events ?? []);
    return async (subject, below) =>
      unflushed.get(subject)?.findLast((position) => position < below) ?? flushed(subject, below);
  }

  async #recordsOf(entry: Entry, head?: Head): Promise<Positioned<Rec>[]> {
    this.bytesRead += entry.payload.length;
    await this.#run(entry, checkEntry(head, entry));
    return this.#run(entry, parseRecords(this.#machine, entry));
  }

  #run<Result>(entry: Entry, task: Task<Result>): Promise<Result> {
    return this.runtime.run(queueForPage(this.loader.storage.log, [entry]), task);
  }

  #changed(
    state: State,
    entry: Entry,
    change: (draft: Draft) => Task<unknown>,
    record?: Rec,
  ): Promise<State> {
    const attempt = async (): Promise<State> => {
      const draft = state.fork();
      await this.#run(entry, change(draft));
      this.weigh(draft.memoryBytes + entry.payload.length);
      return draft;
    };
    return withLoads(this.loader, attempt, () => (record ? this.#rules.needsOf(state, record) : []));
  }

  /** At least one. */
  async #entriesAfter(position: number): Promise<Entry[]> {
    const isLater = ({ head }: Entry): boolean => head.position > position;
    if (position < this.#page.after || !this.#page.entries.some(isLater))
      this.#page = await this.#pageAfter(position);
    return this.#page.entries.filter(isLater);
  }

  async #pageAfter(position: number): Promise<Page> {
    const { storage } = this.loader;
    if (position >= this.#root.manifest.position) {
      const page = await storage.store.journal.read(storage.log, position, pageBytes);
      if (page.quarantine) throw new LogStopped("quarantined", page.quarantine.reason);
      if (page.entries.length > 0) return { after: position, entries: page.entries };
      if (page.trimmedThrough <= position)
        throw new JournalUnavailable("the journal is behind a confirmed position");
      this.#root = (await this.checkpoints.read(page.checkpoint)).root;
    }
    const page = await pageAfter(storage, this.#root, position);
    if (!page) throw new NotKept();
    this.bytesRead += page.bytes;
    return { after: page.after, entries: await readPage(storage, page) };
  }
}
