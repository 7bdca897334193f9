import type { RunError, StepResult } from "#client/transit/workflows/step-results";
import { reasonOf } from "../user-code.ts";

export abstract class StepError extends Error {
  /** `name#occurrence` */
  readonly step: string;

  constructor(step: string, message: string, cause?: unknown) {
    super(message, cause === undefined ? undefined : { cause });
    this.step = step;
  }
}

/** The step threw `EffectFailed`, and so did not happen, or its child failed with the `cause`. */
export class StepFailed extends StepError {
  override readonly name = "StepFailed";
  /** It did happen, and its result cannot be stored. Or it is a child that someone else cancelled, perhaps midway. */
  ran = false;
}

/** The step may have happened. The message is its last error. */
export class StepUnknown extends StepError {
  override readonly name = "StepUnknown";
}

/** The run was cancelled. The steps that it begins after catching this are its compensation, and run as usual. */
export class Cancelled extends StepError {
  override readonly name = "Cancelled";
  mayHaveRun = false;
}

export function errorOf(
  step: string,
  result: Exclude<StepResult, { status: "completed" | "timedOut" }>,
): Error {
  switch (result.status) {
    case "failed":
      return Object.assign(new StepFailed(step, result.message, result.cause), { ran: result.ran === true });
    case "unknown":
      return new StepUnknown(step, result.message, result.cause);
    case "cancelled":
      return Object.assign(new Cancelled(step, "the run was cancelled", result.cause), {
        mayHaveRun: result.mayHaveRun,
      });
  }
}

/** Of the errors that `Promise.any` gathers, the one that a caller must not miss. */
export function weightiest(thrown: unknown): unknown {
  if (!(thrown instanceof AggregateError)) return thrown;
  const errors = thrown.errors.map(weightiest);
  return (
    errors.find((error) => error instanceof StepUnknown) ??
    errors.find((error) => error instanceof StepFailed && error.ran) ??
    errors.find((error) => error instanceof Cancelled) ??
    thrown
  );
}

/** `hasReturned` says that the function did all its work, and that its result cannot be stored. */
export function runErrorOf(thrown: unknown, hasReturned: boolean): RunError {
  const name = thrown instanceof Error ? reasonOf(thrown.name) : "Error";
  const step = thrown instanceof StepError ? thrown.step : undefined;
  const ran = hasReturned || (thrown instanceof StepFailed && thrown.ran) || undefined;
  return { name, message: reasonOf(thrown), step, ran };
}
