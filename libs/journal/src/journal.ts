import type { Cause } from "#protocol/conditions";
import { type Entry, type Head, headText, parseHead } from "./entry.ts";

export type LogKind = "board" | "realm";

/** Each board and each realm is one log. Logs are independent, and one comes into being on its first append. */
export interface LogId {
  kind: LogKind;
  name: string;
}

export interface AppendOptions {
  /** Names the appending replica, for `claim`. */
  writer: string;
  /**
   * If this append loses the race and nobody holds the log's next turn, take it: other writers are deferred
   * until this one appends, calls `releaseClaim`, or `claimMs` pass. It gives fairness and never safety.
   */
  claim?: boolean;
  /** Blobs stored and removed in the same atomic step as the entry. Removals are done first. */
  putBlobs?: readonly { key: string; bytes: Buffer }[];
  deleteBlobs?: readonly string[];
  /** Removes every blob that the log has. */
  clearsBlobs?: boolean;
  /**
   * Declares that the entry makes snapshots below this position unreadable. The append is `pinned` while a live
   * lease holds such a snapshot, and once it is accepted no lease can open on one.
   */
  reclaimBelow?: number;
  /**
   * Appends to a quarantined log and ends its quarantine. For the entry that begins a new incarnation, which
   * is still `quarantined` unless it starts above the quarantine's position.
   */
  liftQuarantine?: boolean;
  /** The entry makes room, so a store that is full may take it into its reserve, within this log's share. */
  reserve?: ReserveUse;
}

/** What an append adds to `bytesSinceCheckpoint`. */
export function appendedBytes({ payload }: Entry, { putBlobs = [] }: AppendOptions): number {
  return putBlobs.reduce((sum, { bytes }) => sum + bytes.length, payload.length);
}

/** A log's deletes cannot use up the share that is kept for dropping it. */
export type ReserveUse = "delete" | "drop";

/** How long a claim defers other writers. It bounds the stall that a claimant's death can cause. */
export const claimMs = 50;

/** Every kind but `accepted` and `uncertain` proves that this call wrote no entry and never will. */
export type AppendOutcome =
  | { kind: "accepted"; fromReserve?: true } // Durable: safe to disclose.
  | { kind: "conflict" } // The head is not the expected one: catch up and decide again.
  | { kind: "deferred" } // The head is the expected one, but another writer holds the turn.
  | { kind: "pinned" } // A lease forbids `reclaimBelow`.
  | { kind: "quarantined"; reason: string }
  | { kind: "refused"; cause: JournalUnavailable } // Never sent, or the store declined before writing.
  | { kind: "uncertain"; cause: JournalUnavailable }; // May still land: only a filled slot can tell.

/** Points to a stored copy of a log's state at one head. An idle log keeps little else in the journal. */
export interface Checkpoint {
  /** Never used twice. Letters, digits and dashes. */
  id: string;
  head: Head;
  /** Opaque to the journal. */
  manifest: string;
  /** Only in format 1, which kept the state in the journal, in chunks numbered from 0. */
  chunkCount?: number;
}

/** Its id, head and manifest as words, since an idle log keeps little else. Format 1 had JSON. */
export function encodeCheckpoint({ id, head, manifest }: Checkpoint): string {
  return `${id} ${headText(head)} ${manifest}`;
}

/** A damaged one is as good as none, which the reader reports as a missing checkpoint. */
export function decodeCheckpoint(stored: Buffer | string | null | undefined): Checkpoint | undefined {
  if (!stored) return undefined;
  const text = stored.toString();
  const [, id, head = "", manifest = ""] = /^([A-Za-z0-9-]+) (\d+ \d+ [0-9a-f]+) (.*)$/s.exec(text) ?? [];
  try {
    return id === undefined ? JSON.parse(text) : { id, head: parseHead(head), manifest };
  } catch {
    return undefined;
  }
}

/** One atomic view of a log. All of it is as durable as an accepted append. */
export interface LogRead {
  head: Head;
  /** Records at or below this position have been trimmed. */
  trimmedThrough: number;
  /** The position of the current checkpoint, or 0. */
  checkpointPosition: number;
  /** If there is a position and none of this, it is damaged. */
  checkpoint?: Checkpoint;
  /** Payload bytes of the entries after the current checkpoint, and of the blobs that they stored. */
  bytesSinceCheckpoint: number;
  /** `position` is the highest that any reporter of the loss had confirmed. */
  quarantine?: { reason: string; position: number };
  /** What has been removed from the log behind the journal's back. It must not be served, and takes no append. */
  damage?: string;
  /** In order, from the first entry that ends after the position asked for. None if that one was trimmed. */
  entries: Entry[];
}

/** Entries in one read, so that a long catch-up does not hold up other logs. */
export const readEntriesMax = 512;

/** Entries removed in one step of trimming, for the same reason. */
export const trimStepEntries = 256;

export interface LogPage {
  prefix: string;
  after: string;
  limit: number;
}

export interface ListedLog {
  name: string;
  position: number;
  trimmedThrough: number;
  checkpoint?: Checkpoint;
}

export type JournalFault = Extract<Cause, `journal_${string}`>;

/** The store could not be reached, or is not the installation that was opened. The call may have taken effect. */
export class JournalUnavailable extends Error {
  override readonly name: string = "JournalUnavailable";
  /** What callers may be told. The message can name the store's addresses, and is for the operator. */
  readonly fault: JournalFault;

  constructor(message: string, options?: ErrorOptions & { fault?: JournalFault }) {
    super(message, options);
    this.fault = options?.fault ?? "journal_unavailable";
  }
}

/**
 * Conditional logs: the one place where anything is decided. Every call settles within a bounded time. `append`
 * never throws and never sends its entry twice; the other calls throw `JournalUnavailable`.
 */
export interface Journal {
  /** Adds `entry` if the log's head is `expected`. */
  append(log: LogId, expected: Head, entry: Entry, options: AppendOptions): Promise<AppendOutcome>;
  /** Gives up the turn that `writer` took with an append's `claim`, if it still has it. */
  releaseClaim(log: LogId, writer: string): Promise<void>;

  /**
   * Reads the head as of some moment after the call, with entries up to about `bytesMax`: at least one if
   * there is one, and none if `bytesMax` is 0. Reading a log that does not exist stores nothing.
   */
  read(log: LogId, after: number, bytesMax: number): Promise<LogRead>;
  /** Logs in the order of their names. */
  list(kind: LogKind, page: LogPage): Promise<ListedLog[]>;

  /**
   * Makes a checkpoint the current one, as durably as an append, and removes `takenBlobs` and any chunks of format 1.
   * Answers false, with nothing changed, unless the current one has the id `replaces`, and the new one's head is either
   * that one's or a later head that this log really had.
   */
  commitCheckpoint(
    log: LogId,
    checkpoint: Checkpoint,
    replaces: string | undefined,
    takenBlobs?: readonly string[],
  ): Promise<boolean>;
  /**
   * Removes the entries that end at or before `through` and that the checkpoint covers. Works in short steps, so that
   * other logs are not held up.
   */
  trim(log: LogId, through: number): Promise<void>;

  /**
   * Stops appends to a log that has lost `confirmed`, for every node. Does nothing if the log is already in
   * a later incarnation than `confirmed`.
   */
  quarantine(log: LogId, confirmed: Head, reason: string): Promise<void>;
}
