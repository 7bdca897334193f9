import { ruleLimits } from "#protocol/board/limits";
import { Rejection } from "#protocol/board/rejection";
import type { JsonObject } from "#protocol/json";
import type { State } from "#state/state";
import { Transaction } from "#state/transaction";
import { Catalog, type CatalogLimits, type EntityDraft } from "./catalog.ts";
import { policies } from "./tables.ts";

export interface RowLimits extends CatalogLimits {
  /** Bounds a row too, so that each can be written again. */
  mutationBytesMax: number;
  changeBytesMax: number;
}

/** One who may do only what policies grant. */
export interface User {
  subject: string;
  claims: JsonObject;
}

export interface Asker {
  limits: RowLimits;
  /** Of its token. */
  claims?: JsonObject | undefined;
  user?: User | undefined;
  /** Is told of the memory that the work takes, and may throw. */
  hold(bytes: number): void;
}

/** What a look into a table counts as, however little it finds. */
export const lookupBytes = 64;
/** About what a column takes in a record, besides its name and its default. */
export const columnBytes = 24;

/** What the parts of one mutation or search share: the board as they leave it, and what they have cost. */
export class Workspace {
  readonly tx: Transaction;
  readonly catalog: Catalog;
  /** The size of what it has read or written beyond the request's own rows, which the request bounds. */
  storedBytes = 0;
  #scannedTenths = 0;

  /** `seq` is the position that a change would take. */
  constructor(
    readonly base: State,
    readonly seq: number,
    readonly asker: Asker,
  ) {
    this.tx = new Transaction(base);
    this.catalog = new Catalog(base, seq, asker.limits, asker.hold);
  }

  /** An entity that a request names. To a user, one with no policy does not exist. */
  entity(name: string): EntityDraft {
    const isHidden = this.asker.user && !this.base.get(policies, name);
    return isHidden ? this.catalog.empty(name) : this.catalog.findOrEmpty(name);
  }

  get scannedRows(): number {
    return Math.floor(this.#scannedTenths / 10);
  }

  /** Counts what a search reads, and answers whether it may go on. */
  scan(what: "row" | "entry"): boolean {
    this.#scannedTenths += what === "row" ? 10 : 1;
    return this.#scannedTenths <= 10 * ruleLimits.scannedRowsMax;
  }

  charge(bytes: number): void {
    this.storedBytes += bytes;
    const max = this.asker.limits.changeBytesMax;
    if (this.storedBytes <= max) return;
    throw new Rejection(
      "LimitExceeded",
      `the rows that this request touches are past the limit of ${max} bytes; split it into smaller ones`,
      { limit: "changeBytesMax", max },
    );
  }
}
