import { action } from "#protocol/transit/authorization";
import type { ReplyStatus, SendReference } from "#protocol/transit/processes";
import { actionsAnywhere, actionsOn, actionsOnRealm, may } from "../access/rights.ts";
import { findOutcome } from "../access/sequences.ts";
import { inputKey } from "../processes/inbox.ts";
import { scopes } from "../records.ts";
import { inputs, processes, type QueuedInput, replies } from "../tables.ts";
import { reject } from "../transaction.ts";
import { fitting, pageBytesMax } from "./pages.ts";
import type { Found, Reading, Selector } from "./reading.ts";

const forgotten = { forgotten: {} };

export function readReplies(reading: Reading, { sends }: Selector<"replies">): Found<"replies"> {
  if (!may(reading.rights, action.send | action.inspect, undefined)) return reject("AccessDenied");
  const statuses = sends.map((send) => statusOf(reading, send));
  const awaited = statuses.flatMap((status) => {
    if ("queued" in status) return scopes.replies(status.queued.pid);
    return "unsent" in status ? scopes.sequence(reading.principal.id) : [];
  });
  return {
    body: { replies: fitting(statuses, pageBytesMax) },
    scopes: [...new Set(awaited)],
    idle: awaited.length === statuses.length,
  };
}

function statusOf(reading: Reading, send: SendReference): ReplyStatus {
  if ("input" in send) return inputStatus(reading, send.input);
  const outcome = findOutcome(reading.state, reading.principal.id, send.sent.sequence);
  if (outcome === "open") return { unsent: {} };
  if (outcome === "forgotten") return forgotten;
  const result = outcome.results[send.sent.item];
  if (result && "queued" in result) return inputStatus(reading, result.queued);
  return result && "rejected" in result && result.rejected === "HistoryReclaimed"
    ? forgotten
    : { not_queued: {} };
}

function inputStatus(reading: Reading, { pid, number }: { pid: number; number: number }): ReplyStatus {
  const { state, rights, principal } = reading;
  const process = state.get(processes, pid);
  const held = process ? actionsOn(rights, process) : actionsOnRealm(rights);
  // Once the process is collected its scope cannot be told, so only the very sender is sure to be let in.
  const mayRead = (sender: number | null | undefined): boolean =>
    (held & action.inspect) !== 0 ||
    (sender === null && (held & action.send) !== 0) ||
    (sender === principal.id && ((process ? held : actionsAnywhere(rights)) & action.send) !== 0);

  const reply = state.get(replies, inputKey(pid, number));
  if (reply) {
    if (!mayRead(reply.sender)) return forgotten;
    return reply.skipped ? { discarded: {} } : { done: { value: reply.value } };
  }
  const input = state.get(inputs, inputKey(pid, number));
  if (!process || !input || !mayRead(senderOf(input))) return forgotten;
  return process.phase === "retired"
    ? { discarded: {} }
    : { queued: { pid, number, failure: process.failure } };
}

/** Null if any sender shares the input, and undefined if it came from within the realm. */
function senderOf({ origin, shared }: QueuedInput): number | null | undefined {
  if (shared) return null;
  return "external" in origin ? origin.external.principal : undefined;
}
