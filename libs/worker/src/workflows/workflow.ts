import { checkOptions } from "#client/options";
import type { WorkflowContract } from "#client/transit/workflows/run";
import { scheduleKindOf } from "#client/transit/workflows/schedule";
import { delayMsMax } from "#protocol/transit/effects";
import { realmLimits } from "#protocol/transit/limits";
import { checkName, checkWhole } from "../checks.ts";
import type { Limit } from "../effects/limit.ts";
import type { WorkflowContext } from "./context.ts";

export interface WorkflowDefinition<Input, Result> {
  name: string;
  /** A run that a version has served is left alone by lower ones. 1 by default. */
  version?: number;
  /** How long a finished run keeps its id, result and history: at least a day, and 7 days by default. */
  keepMs?: number;
  /** The limit of each `run` step that has none of its own. */
  limit?(input: Input): Limit | undefined;
  /** Whether its workers also serve `realm.schedule` for it. */
  schedules?: boolean;
  /** It runs again whenever a worker takes the run over, so it must act and wait only through `ctx`. */
  run(ctx: WorkflowContext, input: Input): Result | Promise<Result>;
}

export interface Workflow<Input = unknown, Result = unknown>
  extends WorkflowDefinition<Input, Result>,
    WorkflowContract<Input, Result> {
  readonly name: string;
  version: number;
  keepMs: number;
}

export function defineWorkflow<Input = void, Result = void>(
  definition: WorkflowDefinition<Input, Result>,
): Workflow<Input, Result> {
  const { name, version = 1, keepMs = realmLimits.runMsKept, limit } = definition;
  checkName("a workflow's name", name);
  checkOptions(`workflow ${name}`, definition, ["name", "version", "keepMs", "limit", "schedules", "run"]);
  checkWhole(`version of workflow ${name}`, version);
  checkWhole(`keepMs of workflow ${name}`, keepMs, delayMsMax);
  if (keepMs < realmLimits.deduplicationMsKept)
    throw new RangeError(
      `keepMs of workflow ${name} must be at least a day, so that a repeated start finds its run`,
    );
  if (definition.schedules) checkName(`the kind of the schedules of ${name}`, scheduleKindOf(name));
  if (limit !== undefined && typeof limit !== "function")
    throw new TypeError(`limit of workflow ${name} must be a function of its input`);
  if (typeof definition.run !== "function") throw new TypeError(`workflow ${name} needs a run function`);
  return { ...definition, version, keepMs };
}
