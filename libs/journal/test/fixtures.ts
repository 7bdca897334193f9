import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { scratchFolder } from "#harness/program";
import { defaultsOf } from "#operator/settings";
import { type Entry, emptyHead, sealEntry } from "../src/entry.ts";
import type { AppendOptions, LogId } from "../src/journal.ts";
import type { LeaseTerms } from "../src/leases.ts";
import { initJournal, type JournalSettings, journalSettings, openStore } from "../src/open.ts";
import type { Store } from "../src/store.ts";

/** The time limit is long unless a test is about it, so that a busy machine causes no doubt. */
export function settingsFor(journal: string, more: Partial<JournalSettings> = {}): JournalSettings {
  return { ...defaultsOf(journalSettings), journalTimeoutMs: 60_000, journal, ...more };
}

/** Opens a store for the length of the running test. */
export async function open(url: string, more: Partial<JournalSettings> = {}) {
  const store = await openStore(settingsFor(url, more));
  onTestFinished(() => store.close());
  return store;
}

export async function initAndOpen(url: string, more: Partial<JournalSettings> = {}) {
  await initJournal(settingsFor(url, more));
  return open(url, more);
}

export const writerProgram = join(process.env.LAKEFRONT_TEST_DIST as string, "journal-writer.js");

/** The URL of a new installation in a folder. */
export async function newFolder() {
  const url = `file:${scratchFolder()}`;
  await initJournal(settingsFor(url));
  return url;
}

/** A new log, and a writer that remembers what was accepted. */
export class Writer {
  head = emptyHead;
  readonly entries: Entry[] = [];

  constructor(
    public store: Store,
    readonly log: LogId = { kind: "board", name: randomUUID() },
  ) {}

  async offer(
    records = ["record"],
    options: Partial<AppendOptions> = {},
    start?: Parameters<typeof sealEntry>[3],
  ) {
    const entry = sealEntry(this.head, randomUUID(), records, start);
    const outcome = await this.store.journal.append(this.log, this.head, entry, {
      writer: "first",
      ...options,
    });
    if (outcome.kind === "accepted") {
      this.head = entry.head;
      this.entries.push(entry);
    }
    return outcome;
  }

  async add(...args: Parameters<Writer["offer"]>) {
    expect(await this.offer(...args)).toEqual({ kind: "accepted" });
    return this.head;
  }

  read(after = 0, bytesMax = 1 << 30) {
    return this.store.journal.read(this.log, after, bytesMax);
  }

  async expectAllStored() {
    expect(await this.read()).toMatchObject({ head: this.head, entries: this.entries });
  }

  async checkpoint(id: string, head = this.head) {
    const current = (await this.read(0, 0)).checkpoint;
    expect(await this.store.journal.commitCheckpoint(this.log, { id, head, manifest: "" }, current?.id)).toBe(
      true,
    );
  }
}

export function failure(kind: "refused" | "uncertain", message: RegExp) {
  return { kind, cause: expect.objectContaining({ message: expect.stringMatching(message) }) };
}

export function leasesOn(store: Store, changes: Partial<LeaseTerms> = {}) {
  const terms = { idleMs: 600_000, lifeMsMax: 600_000, perOwnerMax: 2, ...changes };
  const writer = new Writer(store);
  const { log } = writer;
  return {
    writer,
    open: (id: string, position = 5, owner = "o") =>
      store.leases.open(log, { owner, id }, { position, subject: `for "ż/${id}` }, terms),
    renew: (id: string, owner = "o") => store.leases.renew(log, { owner, id }, terms),
    close: (id: string, owner = "o") => store.leases.close(log, { owner, id }, terms),
    oldest: () => store.leases.oldestPosition(log),
  };
}
