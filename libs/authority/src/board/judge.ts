// What a mutation whose identity is new comes to. decide.ts makes that a record and a reply.
import { type Failure, failure } from "#protocol/board/errors";
import { idsIn, type Mutation, type Step } from "#protocol/board/mutations";
import { Rejection } from "#protocol/board/rejection";
import { foldName } from "#protocol/board/rows";
import type { Task } from "#protocol/task";
import type { State } from "#state/state";
import { ifLoaded, type Need } from "#state/stored-table";
import type { Past } from "./checks.ts";
import { beginHistoryJob } from "./history-jobs.ts";
import { bytesPastShares, isShareFull, type KeyLimits } from "./identities.ts";
import { beginChange } from "./job.ts";
import { entityGone } from "./older-programs.ts";
import type { Identity, Judgement } from "./record.ts";
import { RowSteps } from "./row-steps.ts";
import { entities, factsOf, rowsOf, schemaFactsOf } from "./tables.ts";
import type { Workspace } from "./workspace.ts";

export const boardDeleted: Failure = failure(
  "BoardDeleted",
  "the board is dropped; board.reopen opens it again",
);

export function stepsOf(mutation: Mutation): Step[] {
  switch (mutation.procedure) {
    case "mutate.insert":
      return [{ kind: "insert", ...mutation.input }];
    case "mutate.update":
      return [{ kind: "update", ...mutation.input }];
    case "mutate.delete":
      return [{ kind: "delete", ...mutation.input }];
    case "mutate.batch":
      return mutation.input.steps;
    default:
      return [];
  }
}

/** What judging a mutation reads, as far as the request tells. */
export function* needsOfSteps(state: State, mutation: Mutation): Iterable<Need | undefined> {
  for (const step of stepsOf(mutation)) {
    yield state.needForRow(entities, foldName(step.entity));
    const rows = ifLoaded(() => rowsOf(state, step.entity));
    if (rows) for (const id of idsIn(step)) yield state.needForRow(rows, id);
  }
}

/** Fails unless the board has had the migration that a request needs. */
export function schemaBehind(state: State, needed = 0): Failure | undefined {
  const { version } = schemaFactsOf(state);
  if (version >= needed) return undefined;
  const message = `the request needs schema version ${needed}, but the board is at ${version}; migrate it`;
  return failure("SchemaBehind", message, { version, needed });
}

export interface Circumstances {
  identity: Identity | undefined;
  actor: string | undefined;
  limits: KeyLimits;
  past: Past | undefined;
}

/** For a mutation that neither drops nor reopens the board. */
export function* judge(space: Workspace, mutation: Mutation, given: Circumstances): Task<Judgement> {
  const { base: state } = space;
  const { procedure, input } = mutation;
  const { identity, actor, limits, past } = given;
  const migration = procedure === "schema.change" ? input.migration : undefined;
  const unfit = factsOf(state).dropped
    ? boardDeleted
    : (schemaBehind(state, "schemaVersion" in input ? input.schemaVersion : migration?.from) ??
      alreadyMigrated(state, migration?.from) ??
      ("schemaVersion" in input
        ? entityGone(state, input.schemaVersion, stepsOf(mutation), space.asker.user)
        : undefined));
  if (unfit) return { verdict: { kind: "rejected", error: unfit.error } };
  try {
    if (procedure === "schema.change") {
      const change = { steps: input.steps, migration, meta: input.meta };
      return yield* beginChange(space, { identity, actor, change }, () => checkRoom(state, limits));
    }
    if (procedure === "board.restore")
      return yield* beginHistoryJob(space, { procedure, at: input.at, from: input.from }, given, input.meta);
    if (procedure === "history.erase")
      return yield* beginHistoryJob(space, { procedure, through: input.through }, given, input.meta);
    if (procedure === "history.retain") return { verdict: { kind: "retained", ms: input.ms }, effect: {} };
    const returning = "returning" in input && input.returning;
    if (returning) checkRoomToReturn(state, limits);
    const rowSteps = new RowSteps(space, returning, past);
    const judgement = yield* rowSteps.run(stepsOf(mutation));
    if (rowSteps.growth > 0) checkRoom(state, limits);
    return judgement;
  } catch (error) {
    if (error instanceof Rejection) return { verdict: { kind: "rejected", error: error.error } };
    throw error;
  }
}

function alreadyMigrated(state: State, from: number | undefined): Failure | undefined {
  const { version } = schemaFactsOf(state);
  if (from === undefined || version === from) return undefined;
  const message = `the migration is from schema version ${from}, but the board is already at ${version}`;
  return failure("CheckFailed", message, { reason: "migration", version });
}

/** Rejects a write that would make a full board larger. */
export function checkRoom(state: State, { boardBytesMax: max }: KeyLimits): void {
  if (state.bytes() < max || state.bytes() - bytesPastShares(state, max) < max) return;
  const message = `the board has reached the limit of ${max} bytes; delete rows to make room`;
  throw new Rejection("LimitExceeded", message, { limit: "boardBytesMax", max });
}

/** From their share on, returned values make old keys expire sooner. Large ones can outrun that. */
function checkRoomToReturn(state: State, limits: KeyLimits): void {
  if (!isShareFull(state, "returned", limits, 2)) return;
  const message =
    "the values that recent writes returned fill their share of the board; try again, or without `returning`";
  throw new Rejection("LimitExceeded", message, { limit: "boardBytesMax", max: limits.boardBytesMax });
}
