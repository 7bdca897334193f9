import type { Task } from "#protocol/task";
import type { Draft, State } from "#state/state";
import type { Need } from "#state/stored-table";
import type { Table } from "#state/table";

/** The deterministic half of a board or a realm. It reads no clock and does no I/O. */
export interface Machine<Rec> {
  /** Names the layout of the state's tables. A checkpoint of another layout is refused. */
  readonly definition: string;

  /** Small tables that are always in memory, so that reading them never throws `Missing`. */
  readonly resident: readonly string[];

  /** If its records store blobs: the table whose keys are those that it needs. Storing one must write its row. */
  readonly liveBlobs?: Table<string, unknown>;

  /** A record as one line of JSON, and back. */
  encode(record: Rec): Task<string>;
  decode(bytes: Buffer): Task<Rec>;

  /**
   * Applies a record's verdict, the same way when it is first decided and on every replay. It must not
   * validate again. It throws `Unsupported` for what it does not know, or an error for a broken invariant.
   * Either stops the log. It must not ask for a table's size, and should read as little as it can, since a node that
   * opens the log waits for each block that replay needs.
   */
  apply(state: Draft, record: Rec, position: number): Task;

  /** Notes that history may have been lost before `position`, where a new incarnation begins at time `at`. */
  reincarnate(state: Draft, start: IncarnationStart, survivedThrough: number): void;

  /** Follows `reincarnate` on a state that has been emptied. It must leave the log as after a drop, with an erasure owed. */
  discard(state: Draft, start: IncarnationStart, sentThrough: number): void;

  /** Records at or below this position hold deleted data, and must leave the journal whatever the retention. */
  eraseThrough(state: State): number;

  /** What a checkpoint says of the state, for those who have not loaded it. */
  summarize?(state: State): {
    dropped?: true | undefined;
    dueAt?: number | undefined;
    blocked?: number | undefined;
    stops?: number | undefined;
    historyMs?: number | undefined;
  };

  /** Brings the tables of a checkpoint of format 1 to their present layout. */
  convert?(state: Draft): Task;

  /** Whether the record only removes data, some or all, so that a journal or a log that is full may still take it. */
  removal?(record: Rec): Removal | undefined;

  /** How many positions before the record stay unused. */
  skips?(record: Rec): number;

  /** Absent if its past is never read. */
  readonly past?: PastRules<Rec>;
}

/** What the archive needs to know of a machine. */
export interface PastRules<Rec> {
  /** The log's own retention, and where the job began that may be storing objects. It must not miss. */
  termsOf(state: State): { historyMs?: number | undefined; job?: number | undefined };
  /** The part of `apply` that readers can see. It must work on a state that has only the tables which `isVisible`. */
  apply(state: Draft, record: Rec, position: number): Task;
  isVisible(table: string): boolean;
  /** It must be the record's field `at`, and stand among the first of its text. */
  timeOf(record: Rec): number;
  /** The rows that the record replaces. */
  needsOf(state: State, record: Rec): Iterable<Need | undefined>;
  /** The subjects under which the record is indexed. An entry is decoded for that only if it `mayHaveEvents`. */
  eventsOf(record: Rec): Iterable<string>;
  mayHaveEvents(payload: Buffer): boolean;
}

export interface IncarnationStart {
  position: number;
  at: number;
  /** Set if all the state before it is given up. No write that the log knew can have been sent after this time. */
  discardsThrough?: number | undefined;
  /** Format 1 began it, and it must replay as it did there. */
  isOfFormat1?: boolean;
}

/** A record that drains may add data, but is a step of work that ends with less. It has no right to the journal's reserve. */
export type Removal = "drain" | "delete" | "drop";

/** A log's state and the position of the last record in it. */
export interface Snapshot {
  readonly state: State;
  readonly position: number;
}

/** What a record needs of the journal in the same atomic step. */
export interface Attachments {
  putBlobs?: readonly { key: string; bytes: Uint8Array }[];
  deleteBlobs?: readonly string[];
  /** Removes all of the journal's blobs. */
  clearsBlobs?: boolean;
  /** The record makes snapshots below this unreadable. While a lease holds one, its work is refused as `pinned`. */
  reclaimBelow?: number;
}

/** The log as it will be if the append in the making is accepted. Its next record takes `position + 1`. */
export interface Overlay<Rec> extends Snapshot {
  /** Those of the append so far. */
  readonly records: readonly { position: number; record: Rec }[];
  /** Adds a record, which must be plain JSON, and applies it to `state` at once. */
  emit(record: Rec, attachments?: Attachments): void;
  /** The same, for a record that may be large. */
  emitting(record: Rec, attachments?: Attachments): Task;
}

/**
 * Decides one request. All that it emits goes into one append. It runs again, on a newer overlay, after each
 * lost race and each load of a block that it missed, so it must have no effect but `emit`, and its reply must not keep hold of `state`.
 */
export type Work<Rec, Reply> = (overlay: Overlay<Rec>) => Reply;

/** Stored data that another release wrote. It is never skipped, or taken for something else. */
export class Unsupported extends Error {
  constructor(what: string) {
    super(`${what}, which this build cannot read`);
  }
}

/** Throws unless every field of `value`, which is `what` in a record, is one that this build knows. */
export function assertKnownFields(what: string, value: object, known: readonly string[]): void {
  for (const name in value) {
    if (!known.includes(name)) throw new Unsupported(`${what} has the field ${JSON.stringify(name)}`);
  }
}
