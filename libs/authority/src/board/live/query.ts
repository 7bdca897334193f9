import type { ParsedInput } from "#protocol/board/procedures";
import { Rejection } from "#protocol/board/rejection";
import type { Row } from "#protocol/board/rows";
import type { Task } from "#protocol/task";
import { renamed } from "#state/fields";
import { forEachLoaded } from "#state/stored-table";
import { weigh } from "#state/table";
import type { Snapshot } from "../../machine.ts";
import { selecting } from "../search/find.ts";
import { RowSearch } from "../search/search.ts";
import { parseRow } from "../tables.ts";
import { type Asker, Workspace } from "../workspace.ts";
import type { Change } from "./changes.ts";
import { type Interest, interestsOf } from "./interests.ts";
import { Entry, Result } from "./result.ts";

export type FindInput = ParsedInput<"rows.find">;

/** Past so many changed rows, or so much of their ids, a query is run again. */
const changedRowsMax = 256;
const changedCharsMax = 8 * 1024;

interface Found {
  /** The first matches, in order: one more than the limit, which tells whether there is a next page. */
  window: Entry[];
  count: number | undefined;
}

/**
 * One `rows.find`, kept current. It is told of each change that its interests match, and a refresh then reads only
 * those rows. It runs again if a subquery's rows have changed, or a full page has lost a row that nothing replaces.
 */
export class LiveQuery {
  interests: Interest[] = [];
  result: Result | undefined;
  readonly #input: FindInput;
  readonly #select: ((row: Row) => string) | undefined;
  #window: Entry[] = [];
  /** What has happened since the last refresh. */
  readonly #changed = new Set<string>();
  #changedChars = 0;
  #countDelta = 0;
  #mustCount = false;
  #mustRun = true;
  #mustFindInterests = true;

  constructor(input: FindInput) {
    this.#input = input;
    this.#select = input.select && selecting(input.select);
  }

  get isCurrent(): boolean {
    return !this.#mustRun && this.#changed.size === 0;
  }

  /** Whether the next refresh is known to cost as much as a `rows.find`. */
  get mustRun(): boolean {
    return this.#mustRun;
  }

  /** What it holds since its last refresh. */
  get bytes(): number {
    const sum = (all: { bytes: number }[]): number => all.reduce((total, { bytes }) => total + bytes, 0);
    return sum(this.#window) + sum(this.interests) + weigh(this.result?.cursor);
  }

  /** What it has held besides. */
  get notedBytes(): number {
    return 64 * this.#changed.size + 2 * this.#changedChars;
  }

  note(interest: Interest, change: Change): void {
    if (this.#mustFindInterests) return;
    const [was, is] = [interest.matches(change.before), interest.matches(change.after)];
    if (was === false && is === false) return;
    if (interest.isSubquery) {
      if (interest.isTouchedBy(change)) this.#mustRun = this.#mustFindInterests = true;
      return;
    }
    if (was !== undefined && is !== undefined) this.#countDelta += Number(is) - Number(was);
    else this.#mustCount ||= interest.isTouchedBy(change);
    if (this.#mustRun || this.#changed.has(change.id)) return;
    this.#changed.add(change.id);
    this.#changedChars += change.id.length;
    this.#mustRun = this.#changed.size > changedRowsMax || this.#changedChars > changedCharsMax;
  }

  /**
   * It must have been told of all changes up to `snapshot`, and is told of none meanwhile. If it throws `Missing` it
   * can be called again. A `Rejection` is the one that `rows.find` would get.
   */
  *refresh(snapshot: Snapshot, asker: Asker): Task<"run" | "patch"> {
    const patched = this.#mustRun ? undefined : yield* this.#patch(snapshot, asker);
    this.#mustRun ||= !patched;
    const { window, count } = patched ?? (yield* this.#run(snapshot, asker));
    const cursor = yield* this.#cursorOf(window, snapshot, asker);
    if (this.#mustFindInterests) this.interests = yield* interestsOf(snapshot, this.#input, asker);
    this.result = new Result(window.slice(0, this.#input.limit), count, cursor);
    this.#window = window;
    this.#changed.clear();
    this.#changedChars = this.#countDelta = 0;
    this.#mustCount = this.#mustRun = this.#mustFindInterests = false;
    return patched ? "patch" : "run";
  }

  get #windowRowsMax(): number {
    return this.#input.limit > 0 ? this.#input.limit + 1 : 0;
  }

  #search({ state, position }: Snapshot, asker: Asker, isPaged = true): RowSearch {
    const { entity: name, where, orderBy, cursor, select = [] } = this.#input;
    const space = new Workspace(state, position, asker);
    const entity = space.entity(name);
    for (const column of select) entity.typeOf(column);
    return new RowSearch(space, entity, isPaged ? { where, orderBy, after: cursor } : { where });
  }

  *#run(snapshot: Snapshot, asker: Asker): Task<Found> {
    const search = this.#search(snapshot, asker);
    const known = new Map(this.#window.map((entry) => [entry.id, entry]));
    const window: Entry[] = [];
    for (const { id, text } of yield* search.first(this.#windowRowsMax)) {
      const entry = known.get(id);
      const isKnown = !this.#select && entry?.text === text;
      yield void window.push(isKnown ? entry : this.#entryOf(search, text, yield* parseRow(text), asker));
    }
    return { window, count: yield* this.#count(window, snapshot, asker) };
  }

  /** Undefined if only a run can tell. */
  *#patch(snapshot: Snapshot, asker: Asker): Task<Found | undefined> {
    try {
      const window = this.#windowRowsMax > 0 ? yield* this.#patchedWindow(snapshot, asker) : [];
      const chars = window?.reduce((sum, { text }) => sum + text.length, 0) ?? 0;
      if (!window || chars > asker.limits.changeBytesMax) return undefined;
      const known = this.#mustCount ? undefined : this.result?.count;
      const count =
        known === undefined ? yield* this.#count(window, snapshot, asker) : known + this.#countDelta;
      return { window, count };
    } catch (error) {
      if (error instanceof Rejection) return undefined;
      throw error;
    }
  }

  *#patchedWindow(snapshot: Snapshot, asker: Asker): Task<Entry[] | undefined> {
    const search = this.#search(snapshot, asker);
    const { order, after, entity } = search;
    const max = this.#windowRowsMax;
    // Of the rows past the end of a full window, nothing is known.
    const end = this.#window[max - 1]?.place;
    const window = this.#window.filter(({ id }) => !this.#changed.has(id));
    const texts: string[] = [];
    let chars = 0;
    yield* forEachLoaded(this.#changed, (id) => {
      const text = chars > asker.limits.changeBytesMax ? undefined : snapshot.state.get(entity.rows, id);
      if (text !== undefined) texts.push(text);
      chars += text?.length ?? 0;
    });
    if (chars > asker.limits.changeBytesMax) return undefined;
    asker.hold(chars);

    for (const stored of texts) {
      yield;
      const text = renamed(stored, entity.rows.toShown);
      const row = yield* parseRow(text);
      if (!(yield* search.matches(row))) continue;
      const place = order.placeOf(row);
      if ((after && order.compare(place, after) <= 0) || (end && order.compare(place, end) > 0)) continue;
      let [low, high] = [0, window.length];
      while (low < high) {
        const middle = (low + high) >>> 1;
        if (order.compare((window[middle] as Entry).place, place) < 0) low = middle + 1;
        else high = middle;
      }
      window.splice(low, 0, this.#entryOf(search, text, row, asker));
    }
    return end && window.length < max ? undefined : window.slice(0, max);
  }

  #entryOf({ order }: RowSearch, text: string, row: Row, asker: Asker): Entry {
    const entry = new Entry(row.id, this.#select?.(row) ?? text, order.placeOf(row));
    asker.hold(entry.bytes);
    return entry;
  }

  *#count(window: Entry[], snapshot: Snapshot, asker: Asker): Task<number | undefined> {
    const { count, cursor } = this.#input;
    if (!count) return undefined;
    const isWhole = cursor === undefined && window.length < this.#windowRowsMax;
    return isWhole ? window.length : yield* this.#search(snapshot, asker, false).count();
  }

  *#cursorOf(window: Entry[], snapshot: Snapshot, asker: Asker): Task<string | undefined> {
    const { limit } = this.#input;
    const last = window.length > limit ? window[limit - 1] : undefined;
    if (!last) return undefined;
    if (last === this.#window[limit - 1] && this.result?.cursor !== undefined) return this.result.cursor;
    // The entry may lack the columns of the order.
    const { order, entity } = this.#search(snapshot, asker);
    const text = this.#select && snapshot.state.get(entity.rows, last.id);
    return order.cursorAt(yield* parseRow(text ? renamed(text, entity.rows.toShown) : last.text));
  }
}
