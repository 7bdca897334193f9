import pg from "pg";
import { Declined } from "../failures.ts";
import { type JournalFault, JournalUnavailable } from "../journal.ts";

/** By SQLSTATE. */
const faults: [RegExp, JournalFault][] = [
  [/^53100/, "journal_disk_full"],
  [/^(58030|XX001|XX002)/, "journal_disk_failing"],
  [/^25006/, "journal_read_only"],
  [/^(28|42501)/, "journal_credentials"],
  [/^42P01/, "journal_replaced"],
];

export function isServerError(error: unknown): error is pg.DatabaseError {
  return error instanceof pg.DatabaseError;
}

export function faultOf(error: Error): JournalFault | undefined {
  if (error instanceof JournalUnavailable) return error.fault;
  // PgBouncer gives every error of its own one code.
  if (/\b(password|authentication failed|no such user)\b/i.test(error.message)) return "journal_credentials";
  if (isServerError(error)) return faults.find(([pattern]) => pattern.test(error.code ?? ""))?.[1];
  return /\b(certificate|SSL)\b/.test(error.message) ? "journal_tls" : undefined;
}

/** For a failure before any call was sent. */
export function asDeclined(error: unknown): Declined {
  return error instanceof Declined
    ? error
    : new Declined((error as Error).message, { fault: faultOf(error as Error) });
}

/** A statement that PostgreSQL ended with an error before it came to its commit. */
export class RolledBack extends Declined {
  private readonly code: string;
  /** The server has no such schema, or no procedure of this release in it. */
  readonly lacksProcedure: boolean;

  constructor(error: pg.DatabaseError) {
    const what = error.code === "42P01" ? "part of it was wiped" : "PostgreSQL declined";
    super(`${what}: ${error.message}`, { fault: faultOf(error) });
    this.code = error.code ?? "";
    this.lacksProcedure = error.where === undefined && (this.code === "3F000" || this.code === "42883");
  }

  /** Whether one call's values, size or stored rows can be the cause, so that the others might succeed without it. */
  get mayBeOneCalls(): boolean {
    return /^(22|23|53|54|XX)/.test(this.code);
  }
}

/** The schema or the procedure is missing or forbidden. Nothing that follows a commit can fail so. */
const unstartedCodes = new Set(["3F000", "42883", "42501"]);

/** An error can also come after the commit, as when a cancellation arrives late. Only its place proves otherwise. */
export function classify(error: unknown, runner: string): JournalUnavailable {
  if (error instanceof JournalUnavailable) return error;
  if (isServerError(error) && (error.where?.includes(runner) || unstartedCodes.has(error.code ?? "")))
    return new RolledBack(error);
  const message = `no outcome from PostgreSQL: ${(error as Error).message}`;
  return new JournalUnavailable(message, { cause: error, fault: faultOf(error as Error) });
}
