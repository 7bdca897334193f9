import { sealing } from "#journal/entry";
import { type AppendOptions, appendedBytes, JournalUnavailable, type LogRead } from "#journal/journal";
import type { LogStorage } from "#storage/log-objects";
import type { Machine, Snapshot } from "../machine.ts";
import { commit } from "./commit.ts";
import type { Compactor } from "./compactor.ts";
import type { Environment } from "./environment.ts";
import type { Follower } from "./follower.ts";
import { type Decided, PendingAppend, type Queue } from "./pending-append.ts";
import { type ReadResult, type Refusal, refusal, type Uncertain, type WriteResult } from "./result.ts";
import type { QueuedWrite } from "./write-queue.ts";

export type Reader = (result: ReadResult<Snapshot>) => void;

/** What all the rounds of one replica use. */
export interface RoundContext<Rec> {
  environment: Environment;
  storage: LogStorage;
  machine: Machine<Rec>;
  follower: Follower<Rec>;
  compactor: Compactor<Rec>;
  queue: Queue<Rec>;
  /** The replica's id in the journal's claims. */
  writer: string;
  /** The follower has reached the journal's head. */
  caughtUp(): void;
}

/** One lost race is usually a stale cache. After more, another node is writing, and this one asks for a turn. */
const racesLostBeforeClaim = 2;

/**
 * The requests that had arrived when a round began: catch up, decide, append, publish. They share one append or one
 * check of the head, and whatever the round learns of the head is fresh for them.
 */
export class Round<Rec> {
  /** Those that have not ended. What is left after `serve` goes to the next round. */
  writes: QueuedWrite<Rec>[];
  readonly #readers: Reader[];
  readonly #context: RoundContext<Rec>;
  #isConfirmed = false;

  constructor(context: RoundContext<Rec>, writes: QueuedWrite<Rec>[], readers: Reader[]) {
    this.#context = context;
    this.writes = writes;
    this.#readers = readers;
  }

  get isEmpty(): boolean {
    return this.writes.length + this.#readers.length === 0;
  }

  /** Answers a refusal for the requests still in the round, none of which is in an append that may land. */
  async serve(): Promise<Refusal | undefined> {
    const { environment, storage, machine, follower, compactor, queue, writer } = this.#context;
    const { store, runtime, settings } = environment;
    const { log } = storage;
    const { appendBytesMax, realmBytesMax } = settings;
    const stateBytesMax = (log.kind === "realm" && realmBytesMax) || Number.POSITIVE_INFINITY;
    // A stale cache must not pass for a lost race when there is a single attempt, nor for a log that is too large.
    const mustBeFresh =
      settings.appendAttemptsMax === 1 ||
      follower.snapshot.state.bytes() >= stateBytesMax ||
      compactor.backlog >= 1;
    if (this.writes.length === 0 || !follower.loaded || mustBeFresh) await this.#confirm();
    for (let racesLost = 0; this.writes.length > 0; ) {
      const { head, snapshot } = follower;
      const bounds = { appendBytesMax, stateBytesMax, backlog: compactor.backlog };
      const deciding = PendingAppend.decide(machine, snapshot, this.writes, bounds, queue);
      const pending = await storage.run(deciding);

      if (pending.records.length === 0) {
        if (racesLost > racesLostBeforeClaim) store.journal.releaseClaim(log, writer).catch(() => {});
        if (pending.decided.length === 0) continue;
        if (this.#isConfirmed) return settle(pending);
        // A reply that appends nothing is a read, so it must be decided on a confirmed head.
        this.#giveBack(pending.decided);
        await this.#confirm();
        continue;
      }

      const toSeal = sealing(head, runtime.uniqueId(), pending.takeTexts(), undefined, pending.position);
      const entry = await storage.run(toSeal);
      const options = appendOptions(pending, writer, racesLost >= racesLostBeforeClaim);
      const outcome = await commit(environment, log, head, entry, options, pending.records.length).catch(
        (): Uncertain => ({ kind: "uncertain", message: "the node failed while appending the write" }),
      );
      switch (outcome.kind) {
        case "accepted":
          settle(pending);
          follower.adopt(entry, pending.state, pending.records, appendedBytes(entry, options));
          this.#answerReaders();
          if (outcome.fromReserve) compactor.noteFull();
          compactor.consider(true);
          return undefined;
        case "lost":
          this.#giveBack(pending.decided);
          await this.#confirm(outcome.page);
          if (++racesLost >= settings.appendAttemptsMax)
            return refusal("conflict", "another node wrote first");
          break;
        case "uncertain":
          this.#giveBack(finishMarked(pending, "emitted", outcome));
          return refusal(
            "unavailable",
            `an earlier write is in doubt: ${outcome.message}`,
            new JournalUnavailable(outcome.message),
          );
        case "refused":
          if (outcome.reason !== "pinned" && outcome.reason !== "full") {
            this.#giveBack(pending.decided);
            return outcome;
          }
          this.#giveBack(
            finishMarked(pending, outcome.reason === "full" ? "limitsReserve" : "reclaims", outcome),
          );
      }
    }
    if (this.#readers.length > 0) await this.#confirm();
    return undefined;
  }

  refuse(failure: Refusal): void {
    for (const { finish } of this.writes.splice(0)) finish(failure);
    for (const finish of this.#readers.splice(0)) finish(failure);
  }

  async #confirm(firstPage?: LogRead): Promise<void> {
    const { follower, compactor, caughtUp } = this.#context;
    await follower.catchUp(firstPage);
    this.#isConfirmed = true;
    caughtUp();
    this.#answerReaders();
    compactor.consider(false);
  }

  #answerReaders(): void {
    const { follower } = this.#context;
    for (const finish of this.#readers.splice(0)) finish({ kind: "settled", reply: follower.snapshot });
  }

  #giveBack(decided: Decided<Rec>[]): void {
    this.writes = decided.map(({ write }) => write).concat(this.writes);
  }
}

function appendOptions<Rec>(
  { putBlobs, deleteBlobs, clearsBlobs, reclaimBelow, removal }: PendingAppend<Rec>,
  writer: string,
  claim: boolean,
): AppendOptions {
  const options: AppendOptions = { writer, claim, reclaimBelow, reserve: removal };
  if (putBlobs.size > 0)
    options.putBlobs = [...putBlobs].map(([key, bytes]) => ({ key, bytes: Buffer.from(bytes) }));
  if (deleteBlobs.size > 0) options.deleteBlobs = [...deleteBlobs];
  if (clearsBlobs) options.clearsBlobs = true;
  return options;
}

function settle<Rec>({ decided }: PendingAppend<Rec>): undefined {
  for (const { write, reply } of decided) write.finish({ kind: "settled", reply });
}

/** Ends the writes that have the mark, and answers the others. */
function finishMarked<Rec>(
  { decided }: PendingAppend<Rec>,
  mark: "emitted" | "reclaims" | "limitsReserve",
  result: WriteResult<never>,
): Decided<Rec>[] {
  for (const each of decided) if (each[mark]) each.write.finish(result);
  return decided.filter((each) => !each[mark]);
}
