/** A mistake that the person running a program can mend. Its message is one line, shown without a stack. */
export class OperatorError extends Error {
  override readonly name: string = "OperatorError";
}
