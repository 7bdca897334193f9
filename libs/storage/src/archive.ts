// The entries that a log retains for its watchers, once they have left the journal. A page is one line, a JSON list
// of its entries with each payload's length in place of the payload, and then the payloads.
import type { Entry } from "#journal/entry";
import type { HistoryPage } from "./checkpoint.ts";
import { type LogStorage, ObjectDamaged, readPacked, type Upload } from "./log-objects.ts";

/** What is kept behind a checkpoint. An entry may go once it is outside either bound. */
export interface Retention {
  records: number;
  bytes: number;
  /** An entry that begins at or before this position holds deleted data, and must go. */
  eraseThrough: number;
  /** Whether the next entry must begin a page, as it must after a restore point. */
  beginsPage?: boolean;
}

/** A watcher that is behind decodes a page at a time. A usual flush makes one. */
const pageBytesMin = 1536 * 1024;
/** A smaller page is written again with the next entries, so that a root lists few. */
const smallPageBytes = 128 * 1024;

export async function readPage(storage: LogStorage, page: HistoryPage): Promise<Entry[]> {
  const bytes = await readPacked(storage, page);
  let at = bytes.indexOf("\n") + 1;
  const listed: (Omit<Entry, "payload"> & { payload: number })[] = JSON.parse(bytes.toString("utf8", 0, at));
  return listed.map((entry) => {
    at += entry.payload;
    return { ...entry, payload: bytes.subarray(at - entry.payload, at) };
  });
}

/** `entries` are at least one, and the first extends the position `after`. */
export async function writePage(upload: Upload, after: number, entries: Entry[]): Promise<HistoryPage> {
  const listed = JSON.stringify(entries.map((entry) => ({ ...entry, payload: entry.payload.length })));
  const payloads = entries.map(({ payload }) => payload);
  const packed = await upload.putPacked("history", Buffer.concat([Buffer.from(`${listed}\n`), ...payloads]));
  const bytes = payloads.reduce((sum, { length }) => sum + length, 0);
  return { ...packed, after, through: (entries.at(-1) as Entry).head.position, bytes };
}

/** Adds entries, which must be given in order and unbroken, to the pages that a root has. */
export class Archiver {
  #pages: HistoryPage[];
  #entries: Entry[] = [];
  #bytes = 0;
  /** Entries that end at or before this are not retained. */
  readonly #floor: number;
  /** Where the oldest page begins, if a restore point needs that. An incarnation's entry would not tell it. */
  #start: number | undefined;
  /** The position through which it has entries, or has no use for them. */
  after: number;

  /** The pages reach `from`, and will reach `through`. */
  constructor(
    private readonly upload: Upload,
    pages: readonly HistoryPage[],
    { from, through }: { from: number; through: number },
    private readonly retention: Retention,
  ) {
    const { records, bytes, eraseThrough } = retention;
    const floor = bytes === 0 ? through : Math.max(through - records, eraseThrough);
    this.after = Math.max(from, floor);
    const isUnbroken = pages.at(-1)?.through === this.after;
    this.#pages = isUnbroken
      ? pages.filter((page) => page.through > floor && page.after >= eraseThrough)
      : [];
    this.#floor = floor;
    if (retention.beginsPage) this.#start = this.after;
  }

  async add(entry: Entry): Promise<void> {
    const last = this.#pages.at(-1);
    const mayReopen = this.#entries.length === 0 && !this.retention.beginsPage;
    if (mayReopen && last && last.bytes < smallPageBytes) await this.#reopen(last);
    this.#take(entry);
    this.after = entry.head.position;
    if (this.#bytes >= pageBytesMin) await this.#endPage();
  }

  async finish(): Promise<HistoryPage[]> {
    if (this.#entries.length > 0) await this.#endPage();
    let bytes = 0;
    const kept = this.#pages.findLastIndex((page) => {
      bytes += page.bytes;
      return bytes >= this.retention.bytes;
    });
    return this.#pages.slice(Math.max(kept, 0));
  }

  /** A damaged page stays as it is. Only watchers need it, so it must not stop the flushes, and with them the writes. */
  async #reopen(last: HistoryPage): Promise<void> {
    try {
      for (const earlier of await readPage(this.upload.storage, last)) this.#take(earlier);
      this.#pages.pop();
      if (last.after >= this.#floor) this.#start = last.after;
    } catch (error) {
      if (!(error instanceof ObjectDamaged)) throw error;
    }
  }

  #take(entry: Entry): void {
    if (entry.head.position <= this.#floor || entry.first <= this.retention.eraseThrough) return;
    this.#entries.push(entry);
    this.#bytes += entry.payload.length;
  }

  async #endPage(): Promise<void> {
    const entries = this.#entries.splice(0);
    const after = this.#pages.at(-1)?.through ?? this.#start ?? (entries[0] as Entry).first - 1;
    this.#pages.push(await writePage(this.upload, after, entries));
    this.#bytes = 0;
  }
}
