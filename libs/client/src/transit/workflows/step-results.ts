import type { BoardError } from "#protocol/board/errors";
import type { LargeValues } from "../large-values.ts";
import type { Step, StepNote, StepOutcome } from "./ledger.ts";

/** The JSON of an effect's payload, and of its result. */
export interface EffectRecord {
  tag?: string | undefined;
  input?: unknown;
  value?: unknown;
  reason?: string | undefined;
  /** It returned, and what it returned cannot be stored. */
  ran?: true | undefined;
}

/** What a workflow threw. `name` is `StepUnknown` if a step may have happened. */
export interface RunError {
  name: string;
  message: string;
  /** The step that it came from, as `name#occurrence`. */
  step?: string | undefined;
  /** That step did happen, though it failed. Or the function returned, and its result cannot be stored. */
  ran?: true | undefined;
}

export type StepResult =
  | { status: "completed"; value: unknown }
  | { status: "timedOut" }
  | { status: "failed"; message: string; ran?: true | undefined; cause?: RunError | BoardError }
  | { status: "unknown"; message: string; cause?: RunError }
  /** The `cause` is what a child failed with, in place of ending as cancelled. */
  | { status: "cancelled"; mayHaveRun: boolean; cause?: RunError | undefined };

/** Reads a step's outcome, whose value has a shape for each type of step. */
export async function resultOf(step: Step, outcome: StepOutcome, values: LargeValues): Promise<StepResult> {
  const { note, wasCancelled } = step;
  const { status } = outcome;
  if (status === "timedOut") return { status };
  const held = await values.decode(outcome.value, `the result of step ${step.id}`);
  const record = (held ?? {}) as EffectRecord;
  if (status === "ok") return { status: "completed", value: valueIn(note, held) };
  if (wasCancelled) {
    if (note.type === "child")
      return { status: "cancelled", mayHaveRun: !note.cancelled, cause: held as RunError | undefined };
    return { status: "cancelled", mayHaveRun: status === "unknown" || record.ran === true };
  }
  if (note.type === "child") return childFailure(status, held as RunError | undefined);
  if (status === "unknown") return { status, message: record.reason ?? "the realm lost history" };
  if (note.type === "board")
    return { status: "failed", message: (held as BoardError).message, cause: held as BoardError };
  return { status: "failed", message: record.reason ?? "no reason was given", ran: record.ran };
}

function valueIn({ type, value }: StepNote, held: unknown): unknown {
  if (type === "run") return (held as EffectRecord | undefined)?.value;
  // Only a wait that has timed out gives undefined.
  if (type === "wait") return (held as EffectRecord).value ?? null;
  return value ?? held;
}

function childFailure(status: StepOutcome["status"], cause: RunError | undefined): StepResult {
  if (status === "cancelled") return { status: "failed", message: "the child was cancelled", ran: true };
  if (!cause) return { status: "failed", message: "another run has the child's id" };
  const { message } = cause;
  return cause.name === "StepUnknown"
    ? { status: "unknown", message, cause }
    : { status: "failed", message, cause, ran: cause.ran };
}
