import { type BoardErrorTag, boardErrors, failure } from "#protocol/board/errors";
import type { Label } from "#protocol/outcome";
import { type TransitErrorCode, transitErrors } from "#protocol/transit/errors";
import type { Surface } from "../policy/placement.ts";

/** An answer that the router gives itself. */
export type Fault = "unknownRoute" | "tooLarge" | "overloaded" | "unavailable" | "uncertain";

const faults: Record<Fault, { tag: BoardErrorTag; err: TransitErrorCode }> = {
  unknownRoute: { tag: "UnknownProcedure", err: "UnknownRoute" },
  tooLarge: { tag: "PayloadTooLarge", err: "RequestTooLarge" },
  overloaded: { tag: "Overloaded", err: "Overloaded" },
  unavailable: { tag: "NodeUnavailable", err: "AuthorityUnavailable" },
  uncertain: { tag: "OutcomeUncertain", err: "AuthorityUnavailable" },
};

export function renderFault(
  surface: Surface,
  fault: Fault,
  message?: string,
): { status: number; label: Label; body: Buffer } {
  const { tag, err } = faults[fault];
  const { status, label, meaning } = boardErrors[tag];
  if (surface === "native") return { status: transitErrors[err].status, label, body: encode({ err }) };
  return { status, label, body: encode(failure(tag, message ?? meaning)) };
}

function encode(body: object): Buffer {
  return Buffer.from(JSON.stringify(body));
}
