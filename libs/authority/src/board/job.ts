// A schema change that must go through many rows is a job. It lies in the board's state, so any node can take its
// next step, and nothing of it shows until one last record publishes or rejects it. Meanwhile each write also takes
// the rows that the job has already passed through the same pass, so that the job never has to go back.
import { type BoardError, failure } from "#protocol/board/errors";
import { ruleLimits } from "#protocol/board/limits";
import type { ParsedInput } from "#protocol/board/procedures";
import { Rejection } from "#protocol/board/rejection";
import type { At, Column } from "#protocol/board/rows";
import { field, widened } from "#protocol/board/values";
import type { Json } from "#protocol/json";
import { stringify } from "#protocol/stringify";
import type { Task } from "#protocol/task";
import { renamed } from "#state/fields";
import type { Draft, Reader, State } from "#state/state";
import { table } from "#state/table";
import type { Write } from "#state/transaction";
import type { EntityDraft } from "./catalog.ts";
import type { RowChange } from "./indexes.ts";
import { carry, costIn, type Pass } from "./passes.ts";
import type { Effect, Identity, Judgement } from "./record.ts";
import { checkNoneOrphaned } from "./references.ts";
import { SchemaPlan } from "./schema-plan.ts";
import { parseRow, rowsOf, schemaFacts, schemaFactsOf } from "./tables.ts";
import { type Asker, Workspace } from "./workspace.ts";

type Change = Pick<ParsedInput<"schema.change">, "steps" | "migration" | "meta">;

export interface Job {
  identity?: Identity | undefined;
  actor?: string | undefined;
  change: Change;
  /** The position from which the names of its tables are made. */
  began: number;
  passes: Pass[];
  /** Of a job that works on the board's objects, and has no steps or passes. See history-jobs.ts. */
  task?: HistoryTask;
}

export type HistoryTask =
  | { procedure: "board.restore"; at?: At | undefined; from?: string | undefined }
  | { procedure: "history.erase"; through: number };

export interface Progress {
  /** The pass under way, and the last id that it has taken. */
  pass: number;
  after?: string | undefined;
  rowsDone: number;
  /** For a job with a task: how many rows that has, and the position from which its work on objects can begin. */
  rowCount?: number;
  readyAt?: number;
  /** The position of its last step. */
  steppedAt: number;
  /** For columns of copies, by entity and name: the value that needs the widest type. */
  widest: [entity: string, column: string, value: Json][];
  /** Set by a write that the new schema would not allow. The next step rejects the job with it. */
  failure?: BoardError;
}

export interface Running {
  job: Job;
  progress: Progress;
}

/** Two rows, since the second changes at each step. */
export const jobs = table<"job", Job>("job");
const progresses = table<"progress", Progress>("job");

/** The board's writes wait for one step at a time. */
const stepBytesMax = 512 * 1024;

/** A step ends with the row that takes it past this. Where changes must be small, so are steps. */
function stepBytesOf({ limits }: Asker): number {
  return Math.min(limits.changeBytesMax / 32, stepBytesMax);
}

export function hasJob(state: Reader): boolean {
  return schemaFactsOf(state).jobTables !== undefined;
}

export function runningJob(state: Reader): Running | undefined {
  if (!hasJob(state)) return undefined;
  return { job: state.get(jobs, "job") as Job, progress: state.get(progresses, "progress") as Progress };
}

export function describeJob(state: State): { rowsDone: number; rowCount: number } | undefined {
  const { job, progress } = runningJob(state) ?? {};
  if (!job || !progress) return undefined;
  const rowCount =
    progress.rowCount ?? job.passes.reduce((sum, { from }) => sum + state.size(rowsOf(state, from)), 0);
  return { rowsDone: Math.min(progress.rowsDone, rowCount), rowCount };
}

/** Asked of a change that would make the board larger. It throws a `Rejection` if the board is full. */
type CheckRoom = () => void;

/** Publishes a change if one step is enough for it, and otherwise begins its job. Throws a `Rejection`. */
export function* beginChange(
  space: Workspace,
  request: Pick<Job, "identity" | "actor" | "change">,
  checkRoom: CheckRoom,
): Task<Judgement> {
  const plan = yield* SchemaPlan.of(space, request.change.steps);
  if (plan.grows) checkRoom();
  const job: Job = { ...request, began: space.seq, passes: plan.passes };
  const stepper = stepperOn(space.base, space.seq, space.asker);
  const progress = yield* step(stepper, job, firstProgress(space.seq), stepBytesOf(space.asker));
  const writes = yield* stepper.tx.netWrites();
  if (progress.pass === job.passes.length) return yield* publish(plan, job, progress, writes);

  return proceeding(progress, [...writes, ...begun(space.base, yield* storable(job))]);
}

/** As plain JSON. Throws a `Rejection`. */
export function* storable(job: Job): Task<Job> {
  const text = yield* stringify(job);
  const max = ruleLimits.jobCharsMax;
  if (text.length <= max) return JSON.parse(text);
  const message = job.task
    ? `the request is past the limit of ${max} characters; shorten its meta`
    : `a schema change that goes through many rows is past the limit of ${max} characters; split it`;
  throw new Rejection("LimitExceeded", message, { limit: "jobCharsMax", max });
}

/** The next step of a job, which may be its last. */
export function* continueJob(
  { base: state, seq, asker }: Workspace,
  { job, progress: before }: Running,
  checkRoom: CheckRoom,
): Task<Judgement> {
  if (before.failure)
    return { verdict: { kind: "rejected", error: before.failure }, effect: abandoning(state) };
  try {
    if (job.passes.some(({ copy, indexes }) => copy || indexes.length > 0)) checkRoom();
    const stepper = stepperOn(state, seq, asker);
    const progress = yield* step(stepper, job, before, stepBytesOf(asker));
    const writes = yield* stepper.tx.netWrites();
    if (progress.pass < job.passes.length) return proceeding(progress, writes);

    // Writes may have added columns and entities meanwhile, and so changed what the steps come to.
    const plan = yield* SchemaPlan.of(new Workspace(state, job.began, asker), job.change.steps);
    if (JSON.stringify(plan.passes) === JSON.stringify(job.passes))
      return yield* publish(plan, job, progress, writes);
    const again = proceeding(firstProgress(seq), begun(state, { ...job, passes: plan.passes }));
    return { ...again, effect: { ...again.effect, clears: schemaFactsOf(state).jobTables } };
  } catch (error) {
    if (!(error instanceof Rejection)) throw error;
    return { verdict: { kind: "rejected", error: error.error }, effect: abandoning(state) };
  }
}

export function firstProgress(steppedAt: number): Progress {
  return { pass: 0, rowsDone: 0, steppedAt, widest: [] };
}

/** A step has a bound of its own, so that no row is too costly for every step. */
function stepperOn(state: State, seq: number, asker: Asker): Workspace {
  return new Workspace(state, seq, {
    ...asker,
    limits: { ...asker.limits, changeBytesMax: Number.POSITIVE_INFINITY },
  });
}

function* step(space: Workspace, { passes }: Job, before: Progress, stepBytes: number): Task<Progress> {
  const progress = { ...before, steppedAt: space.seq };
  for (let bytes = 0; progress.pass < passes.length; progress.pass++) {
    const pass = passes[progress.pass] as Pass;
    const rows = rowsOf(space.base, pass.from);
    const costOf = costIn(pass);
    const changes: RowChange[] = [];
    for (const found of space.base.scan(rows, "asc", progress.after && `${progress.after}\0`)) {
      yield;
      if (!found) continue;
      const [id, text] = found;
      changes.push({ id, row: yield* parseRow(renamed(text, rows.toShown)) });
      bytes += costOf(text.length);
      if (bytes >= stepBytes) break;
    }
    progress.widest = yield* widestIn(progress.widest, pass, yield* carry(space, pass, changes));
    progress.rowsDone += changes.length;
    progress.after = bytes >= stepBytes ? changes.at(-1)?.id : undefined;
    if (bytes >= stepBytes) break;
  }
  return progress;
}

/** It is the same list if nothing is wider. */
function* widestIn(
  known: Progress["widest"],
  { to, copy }: Pass,
  changes: RowChange[],
): Task<Progress["widest"]> {
  let widest = known;
  for (const bare of copy?.columns ?? []) {
    const isOwn = ([entity, name]: Progress["widest"][number]): boolean =>
      entity === to && name === bare.name;
    const held = widest.find(isOwn);
    let column: Column = held ? widened(bare, held[2]) : bare;
    for (const { row } of changes) {
      const value = row ? field(row, bare.name) : null;
      if (value === null || widened(column, value) === column) continue;
      column = widened(column, value);
      widest = [...widest.filter((each) => !isOwn(each)), [to, bare.name, value]];
    }
    yield;
  }
  return widest;
}

export function begun(state: State, job: Job): Write[] {
  const jobTables = job.passes.flatMap(({ copy, indexes }) =>
    [copy ?? [], ...indexes].flat().map(({ table }) => table),
  );
  return [
    [jobs.name, "job", job],
    [
      schemaFacts.name,
      "board",
      { ...schemaFactsOf(state), jobTables, ...(job.task && { storageJob: job.began }) },
    ],
  ];
}

export function proceeding(progress: Progress, writes: Write[]): Judgement {
  return {
    verdict: { kind: "job" },
    effect: { writes: [...writes, [progresses.name, "progress", progress]] },
  };
}

function* publish(
  plan: SchemaPlan,
  { change }: Job,
  progress: Progress,
  stepWrites: Write[],
): Task<Judgement> {
  const { clears, drops, writes } = yield* plan.publish(
    progress.steppedAt,
    change.migration?.to,
    progress.widest,
  );
  return {
    verdict: { kind: "schema", steps: change.steps },
    effect: { clears: [...clears, jobs.name], drops, writes: stepWrites.concat(writes) },
  };
}

export function abandoning(state: Reader): Effect & { clears: string[]; writes: Write[] } {
  const { jobTables = [], storageJob: _, ...facts } = schemaFactsOf(state);
  return { clears: [...jobTables, jobs.name], writes: [[schemaFacts.name, "board", facts]] };
}

/** For a new incarnation. The job may have ended in what was lost, so its outcome can no longer be told. */
export function forgetJob(state: Draft): void {
  if (!hasJob(state)) return;
  const { clears, writes } = abandoning(state);
  for (const name of clears) state.clear(table(name));
  for (const [name, key, row] of writes) state.set(table(name), key, row);
}

/** For a drop, after which the job has only to be rejected. */
export function doomJob(state: Draft, running: Running): void {
  const { identity, began } = running.job;
  const { error } = failure("BoardDeleted", "the board was dropped while this change was under way");
  state.set(schemaFacts, "board", { ...schemaFactsOf(state), jobTables: [] });
  state.set(jobs, "job", { identity, change: { steps: [] }, began, passes: [] });
  state.set(progresses, "progress", { ...firstProgress(began), failure: error });
}

/** Whether the job must be told of changes to an entity's rows. */
export function isWatched({ job, progress }: Running, { name, rows }: EntityDraft): boolean {
  const concerns = ({ from, links }: Pass): boolean =>
    from === name || links.some(({ parentTable }) => parentTable === rows.name);
  return !progress.failure && job.passes.some(concerns);
}

/** Tells the job of a mutation's changes. If the new schema would not allow them, it is the job that fails. */
export function* mirror(
  space: Workspace,
  { job, progress }: Running,
  changed: { entity: EntityDraft; changes: RowChange[] }[],
): Task {
  if (progress.failure) return;
  const { pass: current, after = "" } = progress;
  let { widest } = progress;
  try {
    for (const [number, pass] of job.passes.slice(0, current + 1).entries()) {
      const changes = changed.find(({ entity }) => entity.name === pass.from)?.changes ?? [];
      const passed = changes.filter(({ id }) => number < current || id <= after);
      if (passed.length > 0) widest = yield* widestIn(widest, pass, yield* carry(space, pass, passed));
    }
    for (const link of job.passes.flatMap(({ links }) => links)) {
      const parent = changed.find(({ entity }) => entity.rows.name === link.parentTable);
      if (parent) yield* checkNoneOrphaned(space, link, parent.changes);
    }
    if (widest !== progress.widest) space.tx.set(progresses, "progress", { ...progress, widest });
  } catch (error) {
    if (!(error instanceof Rejection) || error.error.details?.limit === "changeBytesMax") throw error;
    space.tx.set(progresses, "progress", { ...progress, failure: error.error });
  }
}
