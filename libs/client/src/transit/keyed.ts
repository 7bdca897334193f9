import type { OperationInput } from "#protocol/transit/commands";
import { badTimeMessage, hasBadTime } from "../options.ts";
import { checkOperation, type Operations } from "./operations.ts";
import {
  type Accepted,
  type PendingCommand,
  type RealmErrorCode,
  type RealmFailure,
  rejectionOf,
} from "./outcomes.ts";

/** With a deduplication key there may be no `pending`: send again with the same key. */
export type Unaccepted =
  | { outcome: "rejected"; error: RealmFailure }
  | { outcome: "uncertain"; error: RealmFailure; pending?: PendingCommand };

export type SendOutcome = { outcome: "accepted"; value: Accepted } | Unaccepted;

/**
 * Submits an operation whose identity is a key, which other programs may submit too. `final` is the rejections
 * that hold for all of those.
 */
export async function submitKeyed(
  operations: Operations,
  build: (sentAt: number) => OperationInput,
  { sentAt, final }: { sentAt: number | undefined; final: readonly RealmErrorCode[] },
): Promise<SendOutcome> {
  // What is malformed at any time was never accepted from anyone.
  const checked = checkOperation(build(0));
  if (!checked.ok && checked.err === "MalformedRequest") return rejectionOf(checked);
  if (hasBadTime({ sentAt }))
    return { outcome: "uncertain", error: { code: "MalformedRequest", message: badTimeMessage } };
  const sent = await operations.submitOnTime((now) => build(sentAt ?? now));
  if (sent.outcome !== "rejected" || final.includes(sent.error.code)) return sent;
  // This copy did nothing, but the key is not used up: another with it may be accepted, or have been.
  return { outcome: "uncertain", error: sent.error };
}
