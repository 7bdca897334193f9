import { action } from "#protocol/transit/authorization";
import type { ReplyStatus, SendReference } from "#protocol/transit/processes";
import type { Variant } from "#protocol/transit/values";
import { actionsOn, may } from "../access/rights.ts";
import { findOutcome } from "../access/sequences.ts";
import { mayBeLost } from "../lost-history.ts";
import { findProcess, isRun } from "../processes/directory.ts";
import { inputKey } from "../processes/inbox.ts";
import { scopes } from "../records.ts";
import { runOf } from "../runs/lifecycle.ts";
import { inputs, processes, replies } from "../tables.ts";
import { reject } from "../transaction.ts";
import { fitting, pageBytesMax } from "./pages.ts";
import type { Found, Reading, Selector } from "./reading.ts";

const forgotten = { forgotten: {} };

export function readReplies(reading: Reading, { sends }: Selector<"replies">): Found<"replies"> {
  if (!may(reading.rights, action.send | action.inspect, undefined)) return reject("AccessDenied");
  const awaitedRuns: string[] = [];
  const statuses = sends.map((send) =>
    "run" in send ? runStatus(reading, send.run, awaitedRuns) : statusOf(reading, send),
  );
  const awaited = statuses.flatMap((status) => {
    if ("queued" in status) return scopes.replies(status.queued.pid);
    return "unsent" in status ? scopes.sequence(reading.principal.id) : [];
  });
  return {
    body: { replies: fitting(statuses, pageBytesMax) },
    scopes: [...new Set([...awaited, ...awaitedRuns])],
    // That a process is blocked is news to its callers.
    idle: statuses.every(
      (status) =>
        "unsent" in status ||
        ("queued" in status && status.queued.failure === null) ||
        ("running" in status && status.running.failure === null),
    ),
  };
}

/** Adds the scope of a run that has not ended to `awaited`. */
function runStatus(
  { state, rights }: Reading,
  named: Variant<SendReference, "run">,
  awaited: string[],
): ReplyStatus {
  const process = findProcess(state, { named });
  if (!process || !isRun(process) || !may(rights, action.send | action.inspect, process)) return forgotten;
  if (process.phase !== "retired") {
    awaited.push(scopes.run(process.pid));
    return { running: { failure: process.failure } };
  }
  const { ended, value = "" } = runOf(state, process.pid);
  return ended ? { ended: { status: ended.status, value } } : forgotten;
}

function statusOf(reading: Reading, send: Exclude<SendReference, { run: unknown }>): ReplyStatus {
  if ("input" in send) return inputStatus(reading, send.input, false);
  if ("input_at" in send)
    return mayBeLost(reading.state, send.input_at.position)
      ? forgotten
      : inputStatus(reading, send.input_at, false);
  const outcome = findOutcome(reading.state, reading.principal.id, send.sent.sequence);
  if (outcome === "open") return { unsent: {} };
  if (outcome === "forgotten") return forgotten;
  const result = outcome.results[send.sent.item];
  if (result && "queued" in result) return inputStatus(reading, result.queued, true);
  return result && "rejected" in result && result.rejected === "HistoryReclaimed"
    ? forgotten
    : { not_queued: {} };
}

/** `isOwn`: the caller's own outcome names this input. */
function inputStatus(
  reading: Reading,
  { pid, number }: { pid: number; number: number },
  isOwn: boolean,
): ReplyStatus {
  const { state, rights, principal } = reading;
  const process = state.get(processes, pid);
  // Once the process is collected its scope cannot be told, so a sender needs `send` only somewhere.
  const mayInspect = ((process ? actionsOn(rights, process) : rights.realm) & action.inspect) !== 0;
  const mayRead = ({ senders }: { senders?: number[] }): boolean =>
    mayInspect ||
    (senders !== undefined && (isOwn || senders.includes(principal.id)) && may(rights, action.send, process));

  const reply = state.get(replies, inputKey(pid, number));
  if (reply) {
    if (!mayRead(reply)) return forgotten;
    return reply.skipped ? { discarded: {} } : { done: { value: reply.value } };
  }
  const input = state.get(inputs, inputKey(pid, number));
  if (!process || !input || !mayRead(input)) return forgotten;
  return process.phase === "retired"
    ? { discarded: {} }
    : { queued: { pid, number, failure: process.failure } };
}
