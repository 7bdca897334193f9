import { BTreeEx } from "sorted-btree/extended/index.js";
import { type DroppedFields, unpadded, withoutDropped } from "./fields.ts";
import { type Gap, gapAt, gapTombstonesMin, withGap, withRowAt } from "./gaps.ts";
import { Missing, RunCursor, type StoredTable } from "./stored-table.ts";
import { compareKeys, type Key, type Scan, tombstonesPerPause, type Version } from "./table.ts";

/** A version that is in memory, with what it takes there. */
export interface Change extends Version {
  readonly weight: number;
}

/** One table at one position: the changes that are in memory, over what lies in segments. */
export class Contents {
  stored: StoredTable | undefined;
  /** These two cover the whole table. */
  count = 0;
  bytes = 0;
  memoryBytes = 0;
  writtenAt = 0;
  /** When it was last emptied, if that is not yet in a manifest. */
  clearedAt = 0;
  /** Defined for good once a field has been dropped, since rows may then be padded. */
  dropped: DroppedFields | undefined;
  gaps: readonly Gap[] = [];
  #first: [Key, unknown] | undefined;
  /** A decision asks for a new key several times. */
  #lastAbsent: Key | undefined;

  /** `owner` is the only draft that may change this in place. */
  constructor(
    readonly owner?: symbol,
    readonly changes = new BTreeEx<Key, Change>(undefined, compareKeys),
  ) {}

  copyFor(owner: symbol): Contents {
    const copy = new Contents(owner, this.changes.clone());
    copy.stored = this.stored;
    copy.count = this.count;
    copy.bytes = this.bytes;
    copy.memoryBytes = this.memoryBytes;
    copy.writtenAt = this.writtenAt;
    copy.clearedAt = this.clearedAt;
    copy.dropped = this.dropped;
    copy.gaps = this.gaps;
    copy.#first = this.#first;
    copy.#lastAbsent = this.#lastAbsent;
    return copy;
  }

  versionOf(key: Key): Version | undefined {
    if (key === this.#lastAbsent) return undefined;
    const version = this.changes.get(key) ?? this.stored?.get(key);
    if (!version) this.#lastAbsent = key;
    return version;
  }

  valueIn({ value, at }: Version): unknown {
    return this.dropped && value !== undefined
      ? unpadded(
          this.dropped.size > 0 ? withoutDropped(value as string, at, this.dropped) : (value as string),
        )
      : value;
  }

  put(key: Key, change: Change): void {
    this.#lastAbsent = undefined;
    if (!this.changes.setIfNotPresent(key, change)) {
      this.memoryBytes -= (this.changes.get(key) as Change).weight;
      this.changes.set(key, change);
    }
    this.memoryBytes += change.weight;
    if (change.value !== undefined && this.gaps.length > 0) this.gaps = withRowAt(this.gaps, key);
    if (this.#first && key <= this.#first[0]) this.#first = undefined;
  }

  dropField(field: string, at: number): void {
    this.dropped = new Map(this.dropped).set(JSON.stringify(field), at);
    this.#first = undefined;
  }

  first(): [Key, unknown] | undefined {
    if (!this.#first) [this.#first] = this.entries();
    return this.#first;
  }

  entries(from?: Key, until?: Key): Iterable<[Key, unknown]> {
    return this.ascending(from, until, false) as Iterable<[Key, unknown]>;
  }

  *ascending(from?: Key, until?: Key, pauses = true): Scan<[Key, unknown]> {
    let sincePause = 0;
    // No row lies between this and the place that the scan has come to.
    let emptyFrom: Key | null | undefined = from ?? null;
    for (let start = from, gap = gapAt(this.gaps, emptyFrom); ; ) {
      if (gap) start = gap[1];
      gap = undefined;
      const merged = new Merged(this, start, until);
      let tombstones = 0;
      while (!gap) {
        const passed = merged.key;
        let version: Version | undefined;
        try {
          version = merged.next();
        } finally {
          const endsStretch = !version || version.value !== undefined;
          if (endsStretch && tombstones >= gapTombstonesMin)
            this.gaps = withGap(this.gaps, [emptyFrom ?? null, (version ? merged.key : passed) as Key]);
        }
        if (!version) return;
        const key = merged.key as Key;
        if (version.value !== undefined) {
          tombstones = 0;
          emptyFrom = undefined;
          yield [key, this.valueIn(version)];
          continue;
        }
        if (emptyFrom === undefined) emptyFrom = key;
        if (++tombstones % gapTombstonesMin === 0) gap = gapAt(this.gaps, key);
        if (pauses && ++sincePause % tombstonesPerPause === 0) yield undefined;
      }
    }
  }
}

/** The newest version of each key, in order, among a table's changes and runs. */
class Merged {
  /** Of the version that `next` last gave. */
  key: Key | undefined;
  readonly #stored: StoredTable | undefined;
  readonly #from: Key | undefined;
  readonly #until: Key | undefined;
  readonly #cursors: RunCursor[];
  readonly #changes: Iterator<[Key, Change], undefined>;
  #change: [Key, Change] | undefined;

  constructor({ changes, stored }: Contents, from: Key | undefined, until: Key | undefined) {
    this.#stored = stored;
    this.#from = from;
    this.#until = until;
    this.#cursors = stored?.runs.map((run) => new RunCursor(run, from)) ?? [];
    this.#changes = changes.entries(from);
    this.#change = this.#changes.next().value;
  }

  next(): Version | undefined {
    const key = this.#nextKey();
    if (key === undefined) return undefined;
    this.key = key;
    let version: Version | undefined;
    if (this.#change?.[0] === key) {
      version = this.#change[1];
      this.#change = this.#changes.next().value;
    }
    for (const cursor of this.#cursors) {
      if (cursor.key !== key) continue;
      version ??= cursor.version;
      cursor.advance();
    }
    return version;
  }

  /** Settles each cursor that may be at that key. */
  #nextKey(): Key | undefined {
    for (;;) {
      let lowest = this.#change?.[0];
      let unsettled: RunCursor | undefined;
      for (const cursor of this.#cursors) {
        const { key } = cursor;
        if (key === undefined || (lowest !== undefined && key > lowest)) continue;
        if (key !== lowest) unsettled = undefined;
        if (!cursor.settled) unsettled = cursor;
        lowest = key;
      }
      const until = this.#until;
      if (lowest === undefined || (until !== undefined && lowest >= until)) return undefined;
      if (!unsettled) return lowest;
      const table = this.#stored as StoredTable;
      if (!unsettled.settle(table.cache))
        throw new Missing({
          kind: "scan",
          table,
          key: this.key ?? this.#from,
          reach: unsettled.segment.last,
        });
    }
  }
}
