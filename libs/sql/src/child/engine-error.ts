export interface EngineError {
  /** DuckDB's class of error, such as `Binder`, or `Client` for one from its JavaScript client. */
  type: string;
  message: string;
  /** A byte offset into the statement. */
  position: number | undefined;
}

/** Instances are set to report errors as JSON. The client puts words of its own before some of them. */
export function readError(error: unknown): EngineError {
  const { message } = error as Error;
  const start = message.indexOf('{"exception_type"');
  if (start < 0) return { type: "Client", message, position: undefined };
  const report: { exception_type: string; exception_message: string; position?: string } = JSON.parse(
    message.slice(start),
  );
  return {
    type: report.exception_type,
    message: report.exception_message,
    position: report.position === undefined ? undefined : Number(report.position),
  };
}
