import { statSync } from "node:fs";
import { join } from "node:path";
import { open, type RootDatabase } from "lmdb";
import { Declined } from "../failures.ts";
import { JournalUnavailable } from "../journal.ts";
import { Disk } from "./disk.ts";
import { headOf, Rewound, requireLatest } from "./lmdb-rewind.ts";
import type { Key, KeyPart, Shortage, Table, Transaction, View } from "./table.ts";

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

interface TreeStats {
  treeBranchPageCount: number;
  treeLeafPageCount: number;
  overflowPages: number;
}

function pagesOf({ treeBranchPageCount, treeLeafPageCount, overflowPages }: TreeStats): number {
  return treeBranchPageCount + treeLeafPageCount + overflowPages;
}

/** A folder that the processes of one machine share. One of them at a time holds its write lock. */
export class LmdbTable implements Table {
  readonly disk: Disk;
  private readonly database: RootDatabase<unknown, KeyPart[]>;
  private readonly transaction: Transaction;
  private readonly dataFile: string;
  private readonly inode: number;
  private overdueWrites = 0;
  private uncommittedBytes = 0;
  private closing: Promise<void> | undefined;

  constructor(
    private readonly folder: string,
    private readonly timeoutMs: number,
    { readOnly = false } = {},
  ) {
    this.dataFile = dataFileIn(folder);
    const before = headOf(this.dataFile);
    this.database = open({
      path: folder,
      noSubdir: false,
      readOnly,
      // Otherwise a write can be read before it is durable.
      overlappingSync: false,
      // Otherwise a commit that fails rejects a promise of the library's own, which ends the process.
      eventTurnBatching: false,
      // Plain MessagePack, without the library's own extension.
      encoder: { useRecords: false },
    });
    this.transaction = transactionOver(this.database);
    this.inode = statSync(this.dataFile).ino;
    this.disk = new Disk(this.dataFile, () => this.reusableBytes());
    // Until some write checks the id of the last commit, reads could miss that commit. A node's writer opens after it.
    if (!readOnly && !headOf(this.dataFile).equals(before)) this.inTransaction(() => {}).catch(() => {});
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

  async write<Result>(
    change: (transaction: Transaction, shortage?: Shortage) => Result,
    bytes = 0,
  ): Promise<Result> {
    this.requireUsable();
    const stall = `the journal's folder has taken no write for ${this.timeoutMs} ms`;
    if (this.overdueWrites > 0) throw new Declined(stall);

    const shortage = this.disk.shortageFor(this.uncommittedBytes + bytes);
    const added = shortage ? 0 : bytes;
    this.uncommittedBytes += added;
    let hasBegun = false;
    let isOverdue = false;
    const committed = this.inTransaction(() => {
      if (isOverdue) throw new Declined(stall);
      hasBegun = true;
      return change(this.transaction, shortage);
    });
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        isOverdue = true;
        this.overdueWrites++;
        reject(hasBegun ? new JournalUnavailable(stall) : new Declined(stall));
      }, this.timeoutMs);
      committed
        .then(resolve, (error) => reject(this.explain(error)))
        .finally(() => {
          this.uncommittedBytes -= added;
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
      throw new Declined(`${this.dataFile} was deleted or replaced`, { fault: "journal_replaced" });
    }
  }

  /** Only a child transaction is rolled back when its callback throws. */
  private async inTransaction<Result>(work: () => Result): Promise<Result> {
    for (;;) {
      try {
        return await this.database.childTransaction(() => {
          requireLatest(this.database, this.folder);
          return work();
        });
      } catch (error) {
        if (!(error instanceof Rewound)) throw error;
      }
    }
  }

  /** A commit can fail after its last page is written, so its failure proves nothing. */
  private explain(error: Error & { commitError?: Promise<never> }): Error {
    if (!error.commitError) return error;
    error.commitError.catch(() => {});
    this.disk.noteFailure(this.uncommittedBytes);
    return new JournalUnavailable(`a commit to ${this.dataFile} failed`, { fault: "journal_disk_failing" });
  }

  private reusableBytes(): number {
    type Stats = TreeStats & { free: TreeStats; lastPageNumber: number; pageSize: number };
    const stats = this.read(() => this.database.getStats() as Stats);
    return (stats.lastPageNumber - pagesOf(stats) - pagesOf(stats.free)) * stats.pageSize;
  }
}
