import { fileURLToPath } from "node:url";
import { LRUCache } from "lru-cache";
import { type Failure, failure } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import { pastLimit } from "./failures.ts";
import { FairQueue } from "./fair-queue.ts";
import { Pool, type Sharing } from "./pool.ts";
import type { Job, Run } from "./projection.ts";
import type { SqlSettings } from "./settings.ts";
import type { BoardSnapshot } from "./source.ts";

type QueryAnswer = { status: "ok"; json: Buffer } | Failure;

type SqlStats = Pool["counters"] &
  Record<"sqlQueries" | "sqlFailures" | "sqlOverloads" | "sqlReruns", number> &
  Record<"sqlBoards" | "sqlProcesses" | "sqlRunning" | "sqlWaiting", number>;

type Query = Omit<Job, "mayLoad">;

type NextStep =
  /** `isolate`: this query brought a process down, so its board must run alone for a while. */
  | { kind: "answer"; answer: QueryAnswer; isolate: boolean }
  /** `suspect`: the query may be to blame, which only a run alone can show. */
  | { kind: "again"; suspect: boolean; problem: string; isolate?: boolean };

const abandoned = failure("NodeUnavailable", "The query was cancelled, or the node is stopping.");
const crashed = failure("InvalidQuery", "The query crashes the SQL engine.");

/** The last attempt runs alone, where no other board can spoil it. */
const attemptsMax = 3;
/** A board that is forgotten early only costs one more lost process. */
const isolatedBoardsMax = 10_000;

/** Answers SQL over snapshots of boards. DuckDB itself runs only in child processes, which start on demand. */
export class SqlEngine {
  readonly #settings: SqlSettings;
  readonly #pool: Pool;
  readonly #queues: Record<Sharing, FairQueue>;
  /** Boards whose queries run alone for now, so that they cannot keep emptying or stalling the shared processes. */
  readonly #isolatedBoards: LRUCache<string, true>;
  readonly #counters = { sqlQueries: 0, sqlFailures: 0, sqlOverloads: 0, sqlReruns: 0 };
  #closed = false;

  constructor(settings: SqlSettings, childPath = fileURLToPath(new URL("sql-child.js", import.meta.url))) {
    this.#settings = settings;
    this.#pool = new Pool(settings, childPath);
    this.#isolatedBoards = new LRUCache({ max: isolatedBoardsMax, ttl: settings.sqlIsolationMs });
    const alone = { queryRunningMax: settings.sqlIsolatedProcessesMax, queryBoardRunningMax: 1 };
    this.#queues = { shared: new FairQueue(settings), isolated: new FairQueue({ ...settings, ...alone }) };
  }

  /**
   * On success, `json` is the procedure's value, whose rows are exactly those of `snapshot`. `reserve` is asked before a
   * result is taken in, and may be asked again if the query has to be run again. The caller releases all it granted.
   * If the snapshot's rows cannot be read, this throws what the snapshot threw.
   */
  async query(
    board: string,
    snapshot: BoardSnapshot,
    input: ParsedInput<"query.execute">,
    signal?: AbortSignal,
    reserve: (bytes: number) => boolean = () => true,
  ): Promise<QueryAnswer> {
    this.#counters.sqlQueries++;
    const onStall = (): void => void this.#isolatedBoards.set(board, true);
    const answer =
      this.#check(input.sql) ?? (await this.#answer({ board, snapshot, input, signal, reserve, onStall }));
    if (answer.status === "error") {
      this.#counters[answer.error._tag === "Overloaded" ? "sqlOverloads" : "sqlFailures"]++;
    }
    return answer;
  }

  /** Says that a query is coming, so that a first process starts while the board is being opened. */
  prepare(): void {
    if (!this.#closed) this.#pool.prepare();
  }

  /** Drops the engine's copy of a board. Queries that are under way still finish. */
  forget(board: string): void {
    this.#pool.forget("shared", board);
    this.#pool.forget("isolated", board);
  }

  stats(): SqlStats {
    const { shared, isolated } = this.#queues;
    return {
      ...this.#counters,
      ...this.#pool.counters,
      sqlBoards: this.#pool.projections,
      sqlProcesses: this.#pool.pids.length,
      sqlRunning: shared.running + isolated.running,
      sqlWaiting: shared.waiting + isolated.waiting,
    };
  }

  childPids(): number[] {
    return this.#pool.pids;
  }

  /** Queries that are under way end as `NodeUnavailable`. */
  close(): Promise<void> {
    this.#closed = true;
    for (const queue of Object.values(this.#queues)) queue.abandonAll();
    return this.#pool.close();
  }

  #check(sql: string): Failure | undefined {
    if (Buffer.byteLength(sql) > this.#settings.sqlBytesMax) return pastLimit("sqlBytesMax", this.#settings);
    return sql.includes("\0") ? failure("InvalidQuery", "The SQL text holds a NUL character.") : undefined;
  }

  async #answer(job: Query): Promise<QueryAnswer> {
    let suspect = false;
    for (let attempt = 1; ; attempt++) {
      const next = await this.#attempt(job, suspect || attempt === attemptsMax ? "isolated" : "shared");
      if (next.kind === "answer") return next.answer;
      if (attempt === attemptsMax) {
        return failure("NodeUnavailable", `The SQL engine could not run the query: ${next.problem}.`);
      }
      suspect ||= next.suspect;
      this.#counters.sqlReruns++;
    }
  }

  async #attempt(job: Query, sharing: Sharing, isCold = this.#pool.isCold(job.board)): Promise<NextStep> {
    const { board, signal } = job;
    const mustIsolate = (): boolean => sharing === "shared" && this.#isolatedBoards.has(board);
    if (mustIsolate()) return this.#attempt(job, "isolated");
    const admission = await this.#queues[sharing].enter(board, signal, isCold);
    if (admission.kind === "refused") return answered(pastLimit(admission.bound, this.#settings));
    if (admission.kind === "abandoned") return answered(abandoned);
    try {
      // The board may have been isolated while this query waited.
      const next = !mustIsolate() && (await this.#run({ ...job, mayLoad: admission.mayLoad }, sharing));
      if (next) return next;
    } finally {
      admission.leave();
    }
    return this.#attempt(job, sharing, true);
  }

  /** Undefined if the query must first wait for a place in which it may load. */
  async #run(job: Job, sharing: Sharing): Promise<NextStep | undefined> {
    if (this.#closed) return answered(abandoned);
    const next = stepAfter(await this.#pool.run(sharing, job), sharing, this.#settings);
    if (next?.isolate) this.#isolatedBoards.set(job.board, true);
    if (sharing === "isolated" && !this.#isolatedBoards.has(job.board)) this.#pool.forget(sharing, job.board);
    return next;
  }
}

function answered(answer: QueryAnswer, isolate = false): NextStep {
  return { kind: "answer", answer, isolate };
}

/** A query is blamed only for what nothing else can have caused. */
function stepAfter({ outcome, started }: Run, sharing: Sharing, settings: SqlSettings): NextStep | undefined {
  switch (outcome.kind) {
    case "result":
      return answered({ status: "ok", json: outcome.json });
    case "rejected":
      return answered(outcome.failure);
    case "unreadable":
      throw outcome.error;
    case "loadDenied":
      return undefined;
    case "noRoom":
      return answered(
        failure("Overloaded", `The node has no memory to spare for a result of ${outcome.bytes} bytes.`),
      );
    case "interrupted":
      return answered(abandoned);
    case "timedOut":
      return answered(pastLimit("queryMsMax", settings), outcome.killed);
    case "outOfMemory":
      return started && !outcome.accompanied
        ? answered(pastLimit("queryMemoryBytesMax", settings))
        : { kind: "again", suspect: true, problem: "it ran out of memory" };
    case "broken":
      return started && sharing === "isolated"
        ? answered(crashed, true)
        : { kind: "again", suspect: started, problem: outcome.problem };
    case "lost": {
      const suspect = started && (outcome.cause === "memory" || outcome.cause === "crash");
      return suspect && sharing === "isolated"
        ? answered(outcome.cause === "memory" ? pastLimit("queryMemoryBytesMax", settings) : crashed, true)
        : {
            kind: "again",
            suspect,
            problem: `its process was lost (${outcome.cause})`,
            isolate: started && sharing === "isolated" && outcome.cause === "silence",
          };
    }
    case "done":
    case "parsed":
    case "held":
      throw new Error("a query was acknowledged without a result");
  }
}
