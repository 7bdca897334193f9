// Work on every board whose id has some prefix. One board's failure stops no other.
import pLimit from "p-limit";
import type { BoardError } from "#protocol/board/errors";
import type { QueryOptions, QueryResult } from "./query.ts";
import { errorOf, ReadError } from "./replies.ts";
import type { MigrateOptions, MigrationOutcome } from "./schema/migrate.ts";

export interface AcrossOptions {
  /** By default, every board that the token may read. Dropped boards are left out. */
  prefix?: string | undefined;
  /** Boards at a time. */
  concurrency?: number | undefined;
}

/** Enough to keep a few nodes busy, and few enough to leave them room for the tenants' own requests. */
export const defaultConcurrency = 8;

/** How many boards there are, and how many have had each outcome so far. A dry run counts what would happen. */
export interface MigrationTally {
  total: number;
  migrated: number;
  /** Already at the version, or past it. */
  current: number;
  failed: number;
  uncertain: number;
}

export interface MigrateEachOptions extends MigrateOptions, AcrossOptions {
  onBoard?(board: string, outcome: MigrationOutcome, tally: Readonly<MigrationTally>): void;
}

export type QueryEachOptions = QueryOptions & AcrossOptions;
export type BoardResult<Result> = { board: string } & (
  | { result: QueryResult<Result>; error?: undefined }
  | { result?: undefined; error: BoardError }
);

export async function migrateEach(
  ids: AsyncIterable<string>,
  migrate: (board: string) => Promise<MigrationOutcome>,
  { concurrency, onBoard }: MigrateEachOptions,
): Promise<MigrationTally> {
  const limit = pLimit(checked(concurrency));
  const boards: string[] = [];
  for await (const board of ids) boards.push(board);
  const tally = { total: boards.length, migrated: 0, current: 0, failed: 0, uncertain: 0 };
  const all = limit.map(boards, async (board) => {
    const result = await migrate(board);
    if (result.outcome === "accepted")
      tally[result.value.from === result.value.to ? "current" : "migrated"]++;
    else tally[result.outcome === "rejected" ? "failed" : "uncertain"]++;
    onBoard?.(board, result, tally);
  });
  await all.finally(() => limit.clearQueue());
  return tally;
}

/** In the order of the ids. It holds no more results than it runs queries. */
export async function* queryEach<Result>(
  ids: AsyncIterable<string>,
  query: (board: string) => Promise<QueryResult<Result>>,
  { concurrency }: AcrossOptions,
): AsyncGenerator<BoardResult<Result>> {
  const runningMax = checked(concurrency);
  const running: Promise<BoardResult<Result>>[] = [];
  for await (const board of ids) {
    const next = query(board).then(
      (result) => ({ board, result }),
      (error: unknown) =>
        error instanceof ReadError ? { board, error: errorOf(error) } : Promise.reject(error),
    );
    // It throws in its turn, which may never come.
    next.catch(() => {});
    if (running.push(next) === runningMax) yield* running.splice(0, 1);
  }
  yield* running;
}

function checked(concurrency: number = defaultConcurrency): number {
  if (Number.isInteger(concurrency) && concurrency >= 1) return concurrency;
  throw new RangeError(`concurrency must be a whole number from 1, not ${concurrency}`);
}
