import { finish, type Task } from "#protocol/task";
import type { Result } from "#protocol/transit/commands";
import { definition } from "#protocol/transit/envelopes";
import type { TransitErrorCode } from "#protocol/transit/errors";
import type { Reader } from "#state/state";
import type { Key, Table } from "#state/table";
import { Transaction } from "#state/transaction";
import type { Attachments, Overlay, Snapshot } from "../machine.ts";
import type { Clocks, Interval } from "./context.ts";
import { trustedInterval } from "./context.ts";
import { type Cause, compacted, type RealmRecord, recordVersion, versionNeeded } from "./records.ts";
import { blobs, type Realm, realms } from "./tables.ts";

export type Rejection = { rejected: TransitErrorCode };
export const done: Result = { done: {} };

export function reject(err: TransitErrorCode): Rejection {
  return { rejected: err };
}

export function isRejection(value: object): value is Rejection {
  return "rejected" in value;
}

/** Only for a state in which the realm exists. */
export function realmOf(state: Reader): Realm {
  return required(state, realms, "realm");
}

/** Reads a row that an invariant promises. */
export function required<K extends Key, V>(state: Reader, table: Table<K, V>, key: K): V {
  const row = state.get(table, key);
  if (row === undefined) throw new Error(`the realm's table "${table.name}" lacks a row that another names`);
  return row;
}

/** A transaction that also has the time, gives out ids, and wakes waiters. Its record is its net writes. */
export class RealmTransaction extends Transaction {
  #ids = 0;
  #wakes: Set<string> | "all" = new Set();

  /** The first position that the decision takes. */
  readonly position: number;
  readonly now: number;
  readonly steady: number;
  /** The length of the values that it has copied to other rows, and so into its record, beyond those in its request. */
  copiedChars = 0;
  readonly #clocks: Clocks;
  #interval: Interval | undefined;

  constructor({ state, position }: Snapshot, clocks: Clocks) {
    super(state);
    this.position = position + 1;
    this.now = clocks.now;
    this.steady = clocks.steady ?? clocks.now;
    this.#clocks = clocks;
    this.#interval = trustedInterval(state, clocks);
  }

  /** The realm's time, or undefined if there is none to trust. A decision that opts in has it from then on. */
  get interval(): Interval | undefined {
    this.#interval ??= trustedInterval(this, this.#clocks);
    return this.#interval;
  }

  /** The last position that the decision takes so far, which its receipt will have. */
  get lastPosition(): number {
    return this.position + Math.max(this.#ids - 1, 0);
  }

  /** Changes a count that has no row while it is 0. */
  count(table: Table<string, number>, key: string, change: number): void {
    const count = (this.get(table, key) ?? 0) + change;
    if (count < 0) throw new Error(`a count in the realm's table "${table.name}" fell below zero`);
    if (count === 0) this.delete(table, key);
    else this.set(table, key, count);
  }

  updateRealm(change: Partial<Realm>): void {
    this.set(realms, "realm", { ...realmOf(this), ...change });
  }

  /** An id that nothing had before or will have again, even after a restore: a position of its own. */
  newId(): number {
    return this.position + this.#ids++;
  }

  /** Above every id so far, and not above any later one. */
  get nextId(): number {
    return this.position + this.#ids;
  }

  wake(scope: string): void {
    if (this.#wakes !== "all") this.#wakes.add(scope);
  }

  wakeAll(): void {
    this.#wakes = "all";
  }

  /** Wakes are not undone: they may be spurious. */
  override savepoint(): () => void {
    const undoWrites = super.savepoint();
    const ids = this.#ids;
    return () => {
      undoWrites();
      this.#ids = ids;
    };
  }

  /** Runs a step all or nothing, so that it may write before it finds a reason to reject. */
  *atomically(step: Task<Result>): Task<Result> {
    const rollBack = this.savepoint();
    const result = yield* step;
    if (isRejection(result)) rollBack();
    return result;
  }

  /** Journals the decision. The transaction must not be used again. */
  emit(overlay: Overlay<RealmRecord>, cause: Cause, attachments?: Attachments): void {
    finish(this.emitting(overlay, cause, attachments));
  }

  /** The same, for a decision that may have written much. */
  *emitting(overlay: Overlay<RealmRecord>, cause: Cause, attachments: Attachments = {}): Task {
    const writes = yield* this.netWrites();
    const deleteBlobs = writes.flatMap(([name, key, row]) =>
      name === blobs.name && row === undefined ? [key as string] : [],
    );
    for (let position = this.position; position < this.lastPosition; position++) {
      overlay.emit({ version: recordVersion, kind: "reservation" });
    }
    yield* overlay.emitting(
      {
        version: versionNeeded(cause),
        definition,
        ...compacted(cause, writes),
        at: this.now,
        interval: this.interval ?? null,
        writes,
        wakes: this.#wakes === "all" ? "all" : [...this.#wakes],
      },
      deleteBlobs.length > 0 ? { ...attachments, deleteBlobs } : attachments,
    );
  }
}
