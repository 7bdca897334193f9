import { z } from "zod";
import { type BoardError, type BoardErrorTag, failure } from "#protocol/board/errors";
import { boardError } from "#protocol/board/procedures";
import { header } from "#protocol/headers";
import { isJsonObject, type JsonObject } from "#protocol/json";
import type { Delivery, Reply } from "../http/transport.ts";
import type { Attempt, Unsettled } from "../retry.ts";

export type BoardAttempt<Value> = Attempt<Value, BoardError>;

/** A read or a stream failed. Writes never throw this: they return their outcome. */
export class ReadError extends Error {
  override readonly name = "ReadError";
  readonly _tag: BoardErrorTag;
  readonly details: JsonObject | undefined;

  constructor({ _tag, message, details }: BoardError) {
    super(message);
    // The tag for a lost reply speaks of a write. To a reader it only means that no node answered.
    this._tag = _tag === "OutcomeUncertain" ? "NodeUnavailable" : _tag;
    this.details = details;
  }
}

/** As plain data, for the outcome of a call that a failed read has ended. */
export function errorOf({ _tag, message, details }: BoardError): BoardError {
  return failure(_tag, message, details).error;
}

const failureEnvelope = z.object({ status: z.literal("error"), error: boardError });
const passing = new Set<BoardErrorTag>(["Overloaded", "NodeUnavailable", "OutcomeUncertain"]);

export function unsettled(outcome: "refused" | "uncertain", error: BoardError): Unsettled<BoardError> {
  if (error._tag === "HistoryReclaimed") return { outcome: "uncertain", error, retry: "no" };
  const { job } = error.details ?? {};
  if (isJsonObject(job) && typeof job.rowsDone === "number")
    return { outcome, error, retry: "yes", progress: job.rowsDone };
  return { outcome, error, retry: passing.has(error._tag) ? "yes" : "no" };
}

/** An error that is true of every copy, unless its tag says that nobody can know. */
export function settled(error: BoardError): BoardAttempt<never> {
  const unknowable = error._tag === "HistoryReclaimed" || error._tag === "OutcomeUncertain";
  return unknowable ? unsettled("uncertain", error) : { outcome: "rejected", error };
}

export function unreachable(cause: string): Unsettled<BoardError> {
  return unsettled("refused", { _tag: "NodeUnavailable", message: `Could not connect: ${cause}.` });
}

export function inDoubt(message: string): Unsettled<BoardError> {
  return unsettled("uncertain", { _tag: "OutcomeUncertain", message });
}

/**
 * What a delivery proves. A value counts only under the label `settled`, or also under `uncertain` if it
 * is `itemised` and so says itself which of its parts are in doubt.
 */
export function readReply<Value>(
  delivery: Delivery,
  values: z.ZodType<Value>,
  itemised = false,
): BoardAttempt<Value> {
  if (delivery.kind === "lost") return inDoubt(`No reply came: ${delivery.cause}.`);
  if (delivery.kind === "unsent") return unreachable(delivery.cause);
  const label = delivery.header(header.outcome);
  const body = parseJson(delivery.text);
  const handled = delivery.status === 200;
  if (isJsonObject(body) && body.status === "ok") {
    const value = values.safeParse(body.value);
    const trusted = handled && (label === "settled" || (itemised && label === "uncertain"));
    return trusted && value.success ? { outcome: "accepted", value: value.data } : unrecognised(delivery);
  }
  const error = failureEnvelope.safeParse(body).data?.error;
  if (error && label === "settled" && handled) return settled(error);
  if (error && (label === "refused" || label === "uncertain")) return unsettled(label, error);
  return unrecognised(delivery);
}

/** A reply that is malformed or unlabelled, perhaps a proxy's. It proves nothing. */
export function unrecognised({ status }: Pick<Reply, "status">): Unsettled<BoardError> {
  const doubt = inDoubt(`The reply (HTTP ${status}) is not a Lakefront reply. Check the URL and any proxy.`);
  const mayPass = status === 200 || status === 408 || status === 429 || status >= 500;
  return mayPass ? doubt : { ...doubt, retry: "no" };
}

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
