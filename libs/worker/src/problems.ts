const reasonLengthMax = 512;

/** Something that a worker met and will work round. `cause` is what was thrown, if anything was. */
export class WorkerProblem extends Error {
  override readonly name = "WorkerProblem";
}

/** Whatever was thrown, as text that the realm takes for a reason. */
export function reasonOf(thrown: unknown): string {
  return textOf(thrown).slice(0, reasonLengthMax).toWellFormed();
}

function textOf(thrown: unknown): string {
  try {
    return thrown instanceof Error ? String(thrown.message) : String(thrown);
  } catch {
    return "a value that has no text was thrown";
  }
}
