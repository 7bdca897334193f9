// A restore and an erasure are jobs whose work is on the board's objects. The node does that between their steps, and
// each step records how far it has come, which also tells other nodes that the job is being looked after.
import type { BoardError } from "#protocol/board/errors";
import { Rejection } from "#protocol/board/rejection";
import type { Json } from "#protocol/json";
import type { Task } from "#protocol/task";
import type { Manifest } from "#state/manifest";
import type { State } from "#state/state";
import { forgettingReturned } from "./identities.ts";
import {
  abandoning,
  begun,
  firstProgress,
  type HistoryTask,
  type Job,
  proceeding,
  type Running,
  storable,
} from "./job.ts";
import { policiesRenamedFor } from "./policy/restored.ts";
import type { Judgement } from "./record.ts";
import { type Entity, factsOf, isContent, policies, schemaFacts, schemaFactsOf } from "./tables.ts";
import type { Workspace } from "./workspace.ts";

/** How the work on objects stands. */
export type Report =
  | { kind: "working"; rowsDone: number; rowCount: number }
  | { kind: "failed"; error: BoardError }
  /** `manifest` lists the board's own copy of the tables of `source` that `isRestored`. */
  | { kind: "staged"; manifest: Manifest; source: State; entities: Entity[] }
  | { kind: "erased" };

/** In place, today's policies stay, or a restore would give back rights that were taken away. */
function isReplaced(table: string, from: string | undefined): boolean {
  return isContent(table) || (from !== undefined && table === policies.name);
}

/** Whether a restore takes a table of `source`. Those that a job was filling were not yet part of the board. */
export function isRestored(source: State, table: string, from: string | undefined): boolean {
  return isReplaced(table, from) && !schemaFactsOf(source).jobTables?.includes(table);
}

/** Throws a `Rejection`. */
export function* beginHistoryJob(
  { base: state, seq }: Workspace,
  task: HistoryTask,
  { identity, actor }: Pick<Job, "identity" | "actor">,
  meta: Json | undefined,
): Task<Judgement> {
  const isErasure = task.procedure === "history.erase";
  const named = isErasure ? task.through : task.from === undefined && task.at;
  if (typeof named === "number" && named >= seq) {
    const message = `seq ${named} was never handed out; the board is at ${seq - 1}`;
    throw new Rejection("InvalidWatermark", message, { watermark: seq - 1 });
  }
  const { restoredAt = 0 } = factsOf(state);
  // The record of a restore lists segments, with whatever lies beneath their rows, and no record can be rewritten.
  if (isErasure && task.through < restoredAt) {
    const message = `the board was restored at seq ${restoredAt}, which may have brought back what is to be erased; erase through that or a later one`;
    throw new Rejection("InvalidWatermark", message, { restoredAt });
  }
  const job: Job = { identity, actor, change: { steps: [], meta }, began: seq, passes: [], task };
  const progress = { ...firstProgress(seq), ...(!isErasure && { readyAt: seq }) };
  const { effect } = proceeding(progress, begun(state, yield* storable(job)));
  return { verdict: isErasure ? { kind: "job", erases: task.through } : { kind: "job" }, effect };
}

export function* continueHistoryJob(
  space: Workspace,
  { progress }: Running,
  task: HistoryTask,
  report: Report | undefined,
): Task<Judgement> {
  const { base: state, seq } = space;
  const next = { ...progress, steppedAt: seq };
  if (task.procedure === "history.erase") {
    if (report?.kind === "erased")
      return { verdict: { kind: "erased", through: task.through }, effect: abandoning(state) };
    if (progress.readyAt === undefined) {
      const { writes, last } = yield* forgettingReturned(state, task.through, progress.after);
      return proceeding({ ...next, after: last, ...(last === undefined && { readyAt: seq }) }, writes);
    }
  } else if (report?.kind === "staged") {
    try {
      return yield* restored(space, task.from, report);
    } catch (error) {
      if (!(error instanceof Rejection)) throw error;
      return { verdict: { kind: "rejected", error: error.error }, effect: abandoning(state) };
    }
  }
  if (report?.kind === "failed")
    return { verdict: { kind: "rejected", error: report.error }, effect: abandoning(state) };
  if (report?.kind !== "working") return proceeding(next, []);
  return proceeding({ ...next, rowsDone: report.rowsDone, rowCount: report.rowCount }, []);
}

/** Rows keep their `_seq`, and tables the names that were made of positions. So a fork goes on above its source's. */
function* restored(
  space: Workspace,
  from: string | undefined,
  { manifest, source, entities }: Report & { kind: "staged" },
): Task<Judgement> {
  const { base: state, seq } = space;
  const renamedPolicies = from === undefined ? yield* policiesRenamedFor(space, entities) : [];
  const { position: to } = manifest;
  const { jobTables: _, storageJob: __, ...schema } = schemaFactsOf(source);
  return {
    verdict: { kind: "restored", to, from, skips: to >= seq ? to + 1 - seq : undefined },
    effect: {
      clears: [...state.tableNames().filter((name) => isReplaced(name, from)), ...abandoning(state).clears],
      adopts: JSON.stringify(manifest),
      writes: [[schemaFacts.name, "board", schema], ...renamedPolicies],
    },
  };
}
