// A process that opens LMDB reads the id of the last commit, and stores that in the lock file without taking the write
// lock (`mdb_env_open2` in lmdb 3.5.9). If another process commits in between, the id is set back. The next write would
// then begin from the state before that commit, lose it, and reuse its pages. So each write checks the id first.
import { execFileSync } from "node:child_process";
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { createRequire } from "node:module";
import type { Database } from "lmdb";

/** Has the two pages that record commits, at any page size. */
const headBytes = 64 * 1024;
const repairMsMax = 30_000;
/** The writes that share a transaction all find the same id, and one repair serves them. */
const repairPauseMs = 100;
let repairedAt = Number.NEGATIVE_INFINITY;

/** Thrown inside a write transaction, which has changed nothing and can be begun again. */
export class Rewound extends Error {}

/** What the file begins with. It differs after any commit. */
export function headOf(dataFile: string): Buffer {
  const head = Buffer.alloc(headBytes);
  if (!existsSync(dataFile)) return head;
  const file = openSync(dataFile, "r");
  try {
    readSync(file, head, 0, headBytes, 0);
  } finally {
    closeSync(file);
  }
  return head;
}

/** Call it first in a write transaction. If the id has been set back, it puts that right and throws `Rewound`. */
export function requireLatest(database: Pick<Database, "getWriteTxnId">, folder: string): void {
  const { env } = database as unknown as { env: { info(): { lastTxnId: number } } };
  if (database.getWriteTxnId() > env.info().lastTxnId) return;
  if (performance.now() - repairedAt < repairPauseMs) throw new Rewound();
  // Only an opening stores the id, and a process opens a folder once. Under this write lock, no commit can come between.
  const program =
    "require(process.argv[1]).open({ path: process.argv[2], noSubdir: false, readOnly: true }).close()";
  const lmdb = createRequire(import.meta.url).resolve("lmdb");
  execFileSync(process.execPath, ["-e", program, lmdb, folder], { timeout: repairMsMax });
  repairedAt = performance.now();
  throw new Rewound();
}
