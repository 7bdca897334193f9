// A transaction is optimistic. Its commit is one batch: checks that all its reads still hold, and then its writes.
import type { BoardError } from "#protocol/board/errors";
import type { Value } from "#protocol/board/procedures";
import type { Json } from "#protocol/json";
import { checkOptions } from "../../options.ts";
import { backoffMs } from "../../retry.ts";
import { pause } from "../../runtime.ts";
import type { AbortOptions } from "../api.ts";
import type { BoardLink } from "../link.ts";
import { errorOf, ReadError } from "../replies.ts";
import type { SavedWrite } from "../saved-write.ts";
import type { WriteOutcome } from "../writer.ts";
import { Attempt } from "./attempt.ts";
import { Transaction } from "./transaction.ts";

export interface TransactionOptions<Result = unknown> extends AbortOptions {
  /** How often the function may run. */
  attemptsMax?: number;
  meta?: Json;
  returning?: boolean;
  /** Is awaited before each commit is sent. To learn the outcome after a crash, store what it is given. */
  save?(write: SavedWrite<"mutate.batch">, result: Result): void | Promise<void>;
}

/** `result` is what the function returned in its last run. With `uncertain`, it holds if `write` proves accepted. */
export type TransactionOutcome<Result> = { attempts: number } & (
  | { outcome: "accepted"; value: Value<"mutate.batch">; result: Result }
  | { outcome: "rejected"; error: BoardError }
  | { outcome: "uncertain"; error: BoardError; write: SavedWrite<"mutate.batch">; result: Result }
);

/** With the default backoff, the pauses between this many add up to about 20 s. */
const defaultAttemptsMax = 20;

export async function transact<Result, Item extends { id: string }>(
  link: BoardLink,
  work: (tx: Transaction<Item>) => Result | Promise<Result>,
  options: TransactionOptions<Result>,
): Promise<TransactionOutcome<Result>> {
  checkOptions("transaction", options, ["attemptsMax", "meta", "returning", "save", "signal"]);
  const { attemptsMax = defaultAttemptsMax, signal } = options;
  if (!Number.isInteger(attemptsMax) || attemptsMax < 1)
    throw new RangeError(`transaction: attemptsMax must be a whole number from 1, not ${attemptsMax}`);
  const { policy, runtime } = link.api;

  for (let attempts = 1; ; attempts++) {
    signal?.throwIfAborted();
    const attempt = new Attempt(link, signal);
    const [ran] = await Promise.allSettled([(async () => work(new Transaction(attempt)))()]);
    attempt.hasEnded = true;
    signal?.throwIfAborted();
    const commits = ran.status === "fulfilled" && attempt.steps.length > 0 && !attempt.failure;
    const ended = await (commits ? commit(link, attempt, ran.value, options) : confirmReads(link, attempt));

    if (ended.outcome !== "rejected") {
      if (attempt.failure) return { outcome: "rejected", error: attempt.failure, attempts };
      if (ran.status === "rejected") throw ran.reason;
      return { ...ended, result: ran.value, attempts };
    }
    // A transaction has no checks but those of its reads, so this tag alone means a conflict.
    if (ended.error._tag !== "CheckFailed" || attempts === attemptsMax) return { ...ended, attempts };
    await pause(runtime.clock, backoffMs(attempts, policy, runtime.random), signal);
  }
}

async function commit<Result>(
  link: BoardLink,
  { reads, steps }: Attempt,
  result: Result,
  { meta, returning, save }: TransactionOptions<Result>,
): Promise<WriteOutcome<"mutate.batch">> {
  const input = { steps: [...reads.checks, ...steps], meta, returning };
  if (!save) return link.write("mutate.batch", input);
  const prepared = await link.prepare("mutate.batch", input);
  if (prepared.outcome === "rejected") return prepared;
  await save(prepared.write, result);
  return link.writer.send(link.board, prepared.write);
}

/** What a function returns or throws counts only if there was a moment at which all that it read was true. */
async function confirmReads(link: BoardLink, { reads }: Attempt): Promise<WriteOutcome<"mutate.batch">> {
  if (reads.watermarks.size <= 1 || reads.checks.length === 0)
    return { outcome: "accepted", value: { seq: Math.max(0, ...reads.watermarks), affected: 0 } };
  const checked = await link.write("mutate.batch", { steps: reads.checks });
  // Checks change no row, whatever became of them.
  return checked.outcome === "uncertain"
    ? { outcome: "rejected", error: errorOf(new ReadError(checked.error)) }
    : checked;
}
