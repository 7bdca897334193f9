import { decideJobStep } from "#authority/board/decide";
import { hasJob, type Running, runningJob } from "#authority/board/job";
import type { NodeContext } from "../context.ts";
import { HistoryWork } from "./history-work.ts";
import { boardReplica } from "./request.ts";

/** A job that has taken no step for this long has lost its node. Two nodes at once would only race for the log. */
const stalledMs = 2000;
const pollMs = 100;
/** While it works on objects, a job takes a step this often, so that it does not look stalled. */
const workStepMs = 700;
/** With the journal or the objects down, or no memory to spare, the next request or rest of the board tries again. */
const failuresMax = 20;

const running = new WeakMap<NodeContext["replicas"], Map<string, Promise<void>>>();

/**
 * Sees a board's job to its end, if it has one: by taking its steps, or by watching the node that does. `ownStep` is
 * a position that this node has just written, which may be the job's first. It never throws, and it may give up.
 */
export function runJob(node: NodeContext, board: string, ownStep?: number): Promise<void> | undefined {
  if (!hasJob(boardReplica(node, board).cached.state)) return undefined;
  const own = running.get(node.replicas) ?? new Map<string, Promise<void>>();
  running.set(node.replicas, own);
  if (!own.has(board))
    own.set(
      board,
      takeSteps(node, board, ownStep).finally(() => own.delete(board)),
    );
  return own.get(board);
}

async function takeSteps(node: NodeContext, board: string, firstStep: number | undefined): Promise<void> {
  const { runtime, clock, limits, draining } = node;
  let ownStep = firstStep;
  let seen = { step: -1, at: 0 };
  let work: HistoryWork | undefined;
  for (let failures = 0; Math.max(failures, work?.failures ?? 0) < failuresMax && !draining.aborted; ) {
    let stepped: Running | undefined;
    const charge = node.inFlight.open(board);
    const result = await boardReplica(node, board).submitTask(function* (overlay) {
      const job = runningJob(overlay.state);
      if (!job) return "ended";
      const { steppedAt, failure } = job.progress;
      if (steppedAt !== seen.step) seen = { step: steppedAt, at: runtime.now() };
      const own = work?.job.began === job.job.began ? work : undefined;
      const canEnd = failure || own?.hasEnded;
      if (!canEnd && steppedAt !== ownStep && runtime.now() - seen.at < stalledMs) return "another's";
      let bytes = 0;
      const context = { now: clock.now(), steady: clock.steady(), limits: limits.current };
      const hold = (more: number): void => {
        bytes += more;
        charge.raiseTo(bytes);
      };
      const record = yield* decideJobStep(overlay, job, context, hold, own?.report);
      if (record) yield* overlay.emitting(record);
      stepped = job;
      return overlay.position;
    });
    charge.release();
    failures = result.kind === "settled" ? 0 : failures + 1;
    const reply = result.kind === "settled" ? result.reply : undefined;
    if (reply === "ended") return;
    if (typeof reply === "number") ownStep = reply;
    else await runtime.sleep(pollMs * (1 + failures));

    const { task, began = 0 } = stepped?.job ?? {};
    const position = stepped?.progress.readyAt;
    if (typeof reply !== "number" || !task || position === undefined) continue;
    if (work?.job.began !== began) work = new HistoryWork(node, board, { began, position }, task);
    const before = work.failures;
    await Promise.race([work.proceed(), runtime.sleep(workStepMs)]);
    if (work.failures > before) await runtime.sleep(Math.min(pollMs * work.failures, workStepMs));
  }
}
