import type { Remedy } from "#archive/problems";
import { OperatorError } from "#operator/messages";

// Status 1 says that nothing was applied and nothing will be, so these outcomes must not have it.

/** A write may have been applied, or may still be. */
export const uncertainStatus = 3;

/** A send or a start was accepted, but its reply or its result did not come. */
export const noReplyStatus = 4;

/** A start was accepted, and the run failed or was cancelled. */
export const runFailedStatus = 5;

export const mistakePrefix = "lakefront: ";

export function mistakeLine(message: string): string {
  return `${mistakePrefix}${message.trim().replace(/\s*\n\s*/g, " ")}\n`;
}

const remedies: Record<Remedy, string> = {
  skipDamaged: "--skip-damaged goes on with the others",
  checkpointLessOften: "raise the nodes' --checkpoint-bytes-min",
  chooseUnusedId: "give --as an id that has never been used",
  repeat: "run this again to go on",
  repeatOrCancel: "run this again to go on, or with --cancel to serve from the source again",
};

interface SystemError extends NodeJS.ErrnoException {
  address?: string;
  port?: number;
}

/** The cause in words if `error` is one that the operator can mend, and nothing if it is a bug. */
export function mistakeIn(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const cause = causeOf(error);
  return cause !== undefined && "remedy" in error ? `${cause}; ${remedies[error.remedy as Remedy]}` : cause;
}

function causeOf(error: Error): string | undefined {
  // By name, because importing the class would make every command load the journal.
  if (error instanceof OperatorError || /^(Journal|Objects)Unavailable$/.test(error.name))
    return error.message;
  const { code, syscall, address, port }: SystemError = error;
  if (code === "EADDRINUSE" && port !== undefined) {
    return `port ${port} is already in use on ${address}; stop what uses it or choose another with --port`;
  }
  return syscall === undefined ? undefined : error.message;
}
