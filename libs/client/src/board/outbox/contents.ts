// What an outbox stores, and each change that can be made to it. No I/O.
import type { BoardError } from "#protocol/board/errors";
import type { Value } from "#protocol/board/procedures";
import type { SavedWrite } from "../saved-write.ts";

export type RowProcedure = "mutate.insert" | "mutate.update" | "mutate.delete" | "mutate.batch";

export type OutboxOutcome =
  | { outcome: "accepted"; value: Value<RowProcedure> } // Durable, and applied once.
  | { outcome: "rejected"; error: BoardError } // Never applied, by any copy, ever.
  | { outcome: "uncertain"; error: BoardError }; // This outbox cannot find out. Do not make the write again unseen.

export interface Entry {
  key: string;
  /** No copy has left unless it has `sentAt`, which only the first entry can have. */
  write: SavedWrite<RowProcedure>;
  /** Set with `sentAt`: a watermark from before any copy left. */
  after?: number;
  /** Once this is set, the write is resolved and no longer sent. It is the error to report if that closes its key. */
  givenUp?: BoardError;
}

export type FailedEntry = Entry & Exclude<OutboxOutcome, { outcome: "accepted" }>;

/** Each list is oldest first. */
export interface Contents {
  version: 1;
  pending: Entry[];
  /** Until the application dismisses them. */
  failed: FailedEntry[];
  /** The latest outcomes, by key, for the other tabs. */
  outcomes: [string, OutboxOutcome][];
}

/** What a reply from the cluster has just shown. */
export interface RoundTrip {
  time: number;
  watermark: number;
}

export const outboxLimits = {
  /** Of the pending writes, and again of the failed ones. Each change stores them all anew. */
  writesMax: 5000,
  /** Of each list, as JSON. */
  charsMax: 4 * 1024 * 1024,
  /** A tab reads the storage after each change, so only a frozen one falls this far behind. */
  outcomesMax: 256,
} as const;

export function parseContents(text: string | undefined): Contents {
  if (text === undefined) return { version: 1, pending: [], failed: [], outcomes: [] };
  const contents: Contents = JSON.parse(text);
  if (contents.version === 1) return contents;
  throw new Error(`it was stored in version ${contents.version}, which this release cannot read`);
}

/** Returns why there is no room for the entry, or else adds it. */
export function add({ pending }: Contents, entry: Entry): BoardError | undefined {
  const chars = pending.reduce((sum, { write }) => sum + write.body.length, entry.write.body.length);
  if (pending.length < outboxLimits.writesMax && chars <= outboxLimits.charsMax) {
    pending.push({ ...entry });
    return undefined;
  }
  const limit = chars > outboxLimits.charsMax ? "charsMax" : "writesMax";
  const message = `An outbox holds at most ${outboxLimits[limit]} ${limit === "charsMax" ? "characters" : "writes"}.`;
  return { _tag: "Overloaded", message, details: { limit, max: outboxLimits[limit] } };
}

/** Gives the first write its time of sending, unless it has one: every copy must carry the same. */
export function stamp({ pending: [first] }: Contents, { time, watermark }: RoundTrip): void {
  if (!first || first.write.sentAt !== undefined) return;
  first.write = { ...first.write, sentAt: time };
  first.after = watermark;
}

/** Returns false if another tab has already ended the write. */
export function end(contents: Contents, key: string, outcome: OutboxOutcome): boolean {
  const { pending, failed, outcomes } = contents;
  const entry = pending.find((each) => each.key === key);
  if (!entry) return false;
  contents.pending = pending.filter((each) => each !== entry);
  contents.outcomes = latest([...outcomes, [key, outcome]], outboxLimits.outcomesMax);
  if (outcome.outcome !== "accepted")
    contents.failed = latest([...failed, { ...entry, ...outcome }], outboxLimits.writesMax);
  return true;
}

/** A write that never left is rejected here and now. Of any other, only the board can tell. */
export function giveUp(contents: Contents, key: string, error: BoardError): void {
  const entry = contents.pending.find((each) => each.key === key);
  if (entry?.write.sentAt === undefined) end(contents, key, { outcome: "rejected", error });
  else entry.givenUp ??= error;
}

export function dismiss(contents: Contents, key: string): void {
  contents.failed = contents.failed.filter((each) => each.key !== key);
}

/** The last item is always kept. */
function latest<Item>(items: Item[], countMax: number): Item[] {
  let chars = 0;
  const tooMuchFrom = items.findLastIndex((item) => {
    chars += JSON.stringify(item).length;
    return chars > outboxLimits.charsMax;
  });
  return items.slice(Math.min(tooMuchFrom + 1, items.length - 1)).slice(-countMax);
}
