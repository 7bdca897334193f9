/** Ends a run that is no longer worth going on with. It is no fault of the input, and the process is read anew. */
export class Interrupted extends Error {
  override readonly name = "Interrupted";
  /** How long to leave the process alone first. */
  readonly restMs: number;

  constructor(restMs = 0) {
    super("the turn was given up, and its handler will run again if need be");
    this.restMs = restMs;
  }
}
