import type { ObjectStore } from "#objects/object-store";
import type { Head } from "./entry.ts";
import type { Checkpoint, Journal, JournalUnavailable, LogId } from "./journal.ts";
import type { Leases } from "./leases.ts";
import type { Installation, Marker } from "./marker.ts";

/** The values that appends have stored with `putBlobs`, until a checkpoint takes them. A key is its value's digest. */
export interface Blobs {
  /** In the order of `keys`. */
  get(log: LogId, keys: readonly string[]): Promise<(Buffer | undefined)[]>;
  /** These two are for a restore. */
  put(log: LogId, key: string, bytes: Buffer): Promise<void>;
  delete(log: LogId, keys: readonly string[]): Promise<void>;
}

/**
 * One installation, opened. Every call to the journal's store checks in the same atomic step that
 * the store still bears the marker that it was opened with, and otherwise throws `Declined`.
 */
export interface Store {
  readonly installation: Installation;
  readonly journal: Journal;
  /** The journal's own, unless the installation has a bucket or a folder for them. */
  readonly objects: ObjectStore;
  /** The journal's own in any case, for `upgrade` to empty. */
  readonly ownObjects: ObjectStore;
  readonly blobs: Blobs;
  readonly leases: Leases;

  /**
   * Resolves if the store answers and is still the installation that was opened: with the reason, if it serves
   * reads but refuses appends.
   */
  ping(): Promise<JournalUnavailable | undefined>;
  /** The store's own clock, in whole epoch milliseconds. It is always the same server's. */
  time(): Promise<number>;
  /** Sets these of the installation's limits, and answers all that are set. They are no part of a backup. */
  limits(changes: Record<string, number>): Promise<Record<string, number>>;

  /**
   * For a restore: makes an empty log begin at `start`, as if all before had been trimmed. A `checkpoint` of that
   * head becomes current in the same step. Answers false, and changes nothing, if the log is not empty or is
   * quarantined.
   */
  startLogAt(log: LogId, start: Head, checkpoint?: Checkpoint): Promise<boolean>;
  /** A chunk of a checkpoint of format 1. Undefined once a later checkpoint has been committed. */
  readChunk(log: LogId, checkpointId: string, index: number): Promise<Buffer | undefined>;
  /** Logs that have data in the store but that `journal.list` leaves out, which only damage causes. It searches the store. */
  unlistedLogs(): Promise<LogId[]>;

  /** Closes the backend too. */
  close(): Promise<void>;
}

/** What a journal's URL names: a place that may hold an installation. Connecting to one changes nothing in it. */
export interface Backend {
  /**
   * Undefined if it is empty, and the older one if `upgrade` is part of the way through a change. Throws if the
   * format is unknown or a part of the store has been lost.
   */
  readMarker(): Promise<Marker | undefined>;
  /** Finishes any change of the marker that `upgrade` has begun. */
  finishUpgradeStep(): Promise<void>;
  /** Marks an empty backend, or finishes marking it. Of several callers at once, one's marker wins. */
  install(marker: Marker): Promise<void>;
  /**
   * Replaces the marker if it is `from`, and answers whether the backend now bears `to`. It can be repeated after
   * an interruption. Of two different changes from one marker, at most one succeeds.
   */
  changeMarker(from: Marker, to: Marker): Promise<boolean>;
  /** The store, for as long as the backend bears `marker`. */
  open(marker: Marker): Store;
  close(): Promise<void>;
}
