// The work of a restore or an erasure on a board's objects, which goes on between the steps of its job.
import { isRestored, type Report } from "#authority/board/history-jobs";
import type { HistoryTask } from "#authority/board/job";
import { factsOf, positionOf } from "#authority/board/tables";
import type { JobAt } from "#authority/replica/job-storage";
import { LogStopped, Refused } from "#authority/replica/result";
import { type Failure, failure } from "#protocol/board/errors";
import { ObjectDamaged } from "#storage/log-objects";
import { loggable, type NodeContext } from "../context.ts";
import { loadEntities } from "./entities.ts";
import { snapshotAt } from "./past.ts";
import { boardReplica, isFailure } from "./request.ts";

/** A restore is rejected once it has met damage so many times, or it would hold the board's one job for ever. */
const damagedAttemptsMax = 3;

export class HistoryWork {
  report: Report | undefined;
  /** Attempts that failed. */
  failures = 0;
  #damaged = 0;
  #lastDamaged: string | undefined;
  #attempt: Promise<void> | undefined;

  constructor(
    private readonly node: NodeContext,
    private readonly board: string,
    readonly job: JobAt,
    private readonly task: HistoryTask,
  ) {}

  get hasEnded(): boolean {
    return this.report !== undefined && this.report.kind !== "working";
  }

  /** Begins an attempt unless one is under way, and resolves when that ends. */
  proceed(): Promise<void> {
    if (this.hasEnded) return Promise.resolve();
    this.#attempt ??= this.#try().finally(() => {
      this.#attempt = undefined;
    });
    return this.#attempt;
  }

  async #try(): Promise<void> {
    const { node, board, job, task } = this;
    const replica = boardReplica(node, board);
    const unpin = replica.listen(() => {});
    try {
      if (task.procedure === "history.erase") {
        await replica.jobStorage.erase(job, task.through);
        this.report = { kind: "erased" };
      } else {
        const staged = await this.#stage(task);
        this.report = isFailure(staged) ? { kind: "failed", error: staged.error } : staged;
      }
    } catch (error) {
      this.failures++;
      const isDamage =
        error instanceof LogStopped || (error instanceof ObjectDamaged && this.#wasMetBefore(error));
      if (!(error instanceof Refused && error.reason === "conflict"))
        node.log.warn({ board, cause: loggable(error) }, `a step of ${task.procedure} failed`);
      if (isDamage && task.procedure === "board.restore" && ++this.#damaged === damagedAttemptsMax) {
        const message = `what was to be restored is damaged: ${error.message}`;
        this.report = { kind: "failed", error: failure("HistoryUnavailable", message).error };
      }
      await replica.reads.latest();
    } finally {
      unpin();
    }
  }

  /** An object may be gone only because the attempt began on a root that has since been replaced. */
  #wasMetBefore({ object }: ObjectDamaged): boolean {
    const earlier = this.#lastDamaged;
    this.#lastDamaged = object;
    return earlier === object;
  }

  async #stage(task: HistoryTask & { procedure: "board.restore" }): Promise<Report | Failure> {
    const { node, board, job } = this;
    const { at, from = board } = task;
    if (typeof at === "string" && Date.parse(at) > node.clock.now())
      return failure("InvalidWatermark", `the time ${at} is still to come`, { at });
    const source = boardReplica(node, from);
    const head = await source.reads.latest();
    if (head.kind === "refused") {
      const isLasting = head.reason === "corrupt" || head.reason === "quarantined";
      throw new (isLasting ? LogStopped : Refused)(head.reason, head.message);
    }
    if (factsOf(head.reply.state).dropped)
      return failure("BoardDeleted", `board ${from} is dropped`, { from });
    // Or a slip in its name would empty the board.
    if (head.reply.position === positionOf(head.reply.state, 0))
      return failure("HistoryUnavailable", `board ${from} has never been written`, { from });
    const charge = node.inFlight.open(board);
    try {
      const past = await snapshotAt(source, head.reply, at, (bytes) => charge.raiseTo(bytes));
      if (isFailure(past)) return past;
      const tables = {
        ...past,
        loader: source.loader,
        isWanted: (name: string) => isRestored(past.state, name, task.from),
      };
      const manifest = await boardReplica(node, board).jobStorage.stage(job, tables, (rowsDone, rowCount) => {
        this.report = { kind: "working", rowsDone, rowCount };
      });
      const entities = [...(await loadEntities(source.loader, past.state)).values()];
      return { kind: "staged", manifest, source: past.state, entities };
    } finally {
      charge.release();
    }
  }
}
