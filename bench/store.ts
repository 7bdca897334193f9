import type { Parts } from "./load/usage.ts";

export type Item = { id: string; status: string; amount: number; title: string };

const statuses = ["open", "active", "blocked", "review", "done", "archived", "lost", "won"];

/** With its key, an insert of this is a body of about 130 bytes. Ids arrive in no order, as random ones would. */
export function itemOf(n: number): Item {
  const id = (Math.imul(n + 1, 0x9e3779b1) >>> 0).toString(16).padStart(8, "0");
  return { id, status: statuses[n % statuses.length] as string, amount: n % 1000, title: `item number ${n}` };
}

/** A system that takes keyed inserts: Lakefront or a peer. */
export interface Store {
  readonly parts: Parts;
  readonly lingersMs?: number | undefined;
  /** The item's id is the key too. */
  insert(board: string, item: Item): Promise<unknown>;
  count(board: string): Promise<number>;
}

/** A system as an application calls it, through its own library. */
export interface Library extends Store {
  /** Fills a new board, and gives it the index that `page` needs. */
  loadIndexed(board: string, items: Item[]): Promise<void>;
  get(board: string, id: string): Promise<Item[]>;
  /** The first 50 items of a status, by amount. A bound below 0 lets in every row, and makes the search one of a kind. */
  page(board: string, status: string, amountMin: number): Promise<Item[]>;
}

export const pages = { rowCount: 50_000, pageRows: 50, statusCount: 50 };
export const itemColumns = { status: "text", amount: "integer", title: "text" } as const;
export const byStatus = { kind: "createIndex", name: "byStatus", columns: ["status", "amount"] } as const;

export const statusOf = (n: number): string => `s${n % pages.statusCount}`;

export function itemsToPage(): Item[] {
  return Array.from({ length: pages.rowCount }, (_, n) => ({ ...itemOf(n), status: statusOf(n) }));
}

export function expectEqual(what: string, found: unknown, expected: unknown): void {
  if (found !== expected) throw new Error(`${what}: found ${found}, expected ${expected}`);
}

/** Inserts new items into a store's boards in turn, and checks afterwards that every one is there. */
export class Filling {
  #made = 0;

  constructor(
    readonly store: Store,
    private readonly prefix: string,
    private readonly boards = 1,
  ) {}

  get parts(): Parts {
    return this.store.parts;
  }

  get lingersMs(): number | undefined {
    return this.store.lingersMs;
  }

  get made(): number {
    return this.#made;
  }

  readonly call = (): Promise<unknown> => {
    const n = this.#made++;
    return this.store.insert(this.boardOf(n), itemOf(n));
  };

  /** Hands out items that the caller will insert itself. */
  take(count: number): Item[] {
    return Array.from({ length: count }, () => itemOf(this.#made++));
  }

  boardOf(n: number): string {
    return `${this.prefix}_${n % this.boards}`;
  }

  /** Each of the `failed` calls may have been applied or not. */
  async check(failed = 0): Promise<void> {
    let rows = 0;
    for (let board = 0; board < this.boards; board++) rows += await this.store.count(this.boardOf(board));
    if (rows < this.#made - failed || rows > this.#made)
      throw new Error(
        `${this.prefix} has ${rows} rows after ${this.#made} inserts, of which ${failed} failed`,
      );
  }
}
