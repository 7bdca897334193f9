import { type AppendOutcome, JournalUnavailable } from "./journal.ts";

/** Thrown only with proof that the call has changed nothing and never will. */
export class Declined extends JournalUnavailable {}

export function asUnavailable(error: unknown): JournalUnavailable {
  if (error instanceof JournalUnavailable) return error;
  return new JournalUnavailable((error as Error).message, { cause: error });
}

/** Any failure that does not carry its proof is uncertain. */
export function failedAppend(error: unknown): AppendOutcome {
  return { kind: error instanceof Declined ? "refused" : "uncertain", cause: asUnavailable(error) };
}

export function sealedAppend(): AppendOutcome {
  return failedAppend(new Declined("the store is sealed"));
}
