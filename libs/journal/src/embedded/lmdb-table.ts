import { statSync } from "node:fs";
import { join } from "node:path";
import { open, type RootDatabase } from "lmdb";
import { Declined } from "../failures.ts";
import { JournalUnavailable } from "../journal.ts";
import type { Key, KeyPart, Table, Transaction, View } from "./table.ts";

export function dataFileIn(folder: string): string {
  return join(folder, "data.mdb");
}

function transactionOver(database: RootDatabase<unknown, KeyPart[]>): Transaction {
  return {
    get: <Value>(key: Key) => database.get(key as KeyPart[]) as Value | undefined,
    from: <Value>(start: Key) =>
      database.getRange({ start: start as KeyPart[] }) as Iterable<{ key: Key; value: Value }>,
    put: (key, value) => database.putSync(key as KeyPart[], value),
    remove: (key) => database.removeSync(key as KeyPart[]),
  };
}

/** A folder that the processes of one machine share. One of them at a time holds its write lock. */
export class LmdbTable implements Table {
  private readonly database: RootDatabase<unknown, KeyPart[]>;
  private readonly transaction: Transaction;
  private readonly dataFile: string;
  private readonly inode: number;
  private overdueWrites = 0;
  private closing: Promise<void> | undefined;

  constructor(
    folder: string,
    private readonly timeoutMs: number,
    { readOnly = false } = {},
  ) {
    this.database = open({
      path: folder,
      noSubdir: false,
      readOnly,
      // Otherwise a write can be read before it is durable.
      overlappingSync: false,
      // Plain MessagePack, without the library's own extension.
      encoder: { useRecords: false },
    });
    this.transaction = transactionOver(this.database);
    this.dataFile = dataFileIn(folder);
    this.inode = statSync(this.dataFile).ino;
  }

  read<Result>(look: (view: View) => Result): Result {
    this.requireUsable();
    // The library would keep an older view, which lacks other processes' commits.
    this.database.resetReadTxn();
    try {
      return look(this.transaction);
    } finally {
      // While a view is open no freed page is reused, so a process that froze with one would grow the file.
      this.database.resetReadTxn();
    }
  }

  async write<Result>(change: (transaction: Transaction) => Result): Promise<Result> {
    this.requireUsable();
    const stall = `the journal's folder has taken no write for ${this.timeoutMs} ms`;
    if (this.overdueWrites > 0) throw new Declined(stall);

    let hasBegun = false;
    let isOverdue = false;
    // Only a child transaction is rolled back when its callback throws.
    const committed = this.database.childTransaction(() => {
      if (isOverdue) throw new Declined(stall);
      hasBegun = true;
      return change(this.transaction);
    });
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        isOverdue = true;
        this.overdueWrites++;
        reject(hasBegun ? new JournalUnavailable(stall) : new Declined(stall));
      }, this.timeoutMs);
      committed.then(resolve, reject).finally(() => {
        clearTimeout(timer);
        if (isOverdue) this.overdueWrites--;
      });
    });
  }

  close(): Promise<void> {
    this.closing ??= this.database.close();
    return this.closing;
  }

  /** A file that was deleted stays writable for those who have it open, and nothing written there lasts. */
  requireUsable(): void {
    if (this.closing) throw new Declined("the journal is closed");
    if (statSync(this.dataFile, { throwIfNoEntry: false })?.ino !== this.inode) {
      throw new Declined(`${this.dataFile} was deleted or replaced`);
    }
  }
}
