import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Turn, TurnOutput } from "#protocol/transit/turns";
import { type TagOf, untag } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { lifetime } from "../context.ts";
import type { Arguments, Invocation } from "../invocation.ts";
import { lostAt } from "../lost-history.ts";
import { release } from "../outputs/flows.ts";
import { routeTo } from "../outputs/messages.ts";
import { addOutput, createOutput } from "../outputs/pending.ts";
import { changeResources } from "../resources/contents.ts";
import { createRun, mayStart } from "../runs/lifecycle.ts";
import { inputs, type Process, states } from "../tables.ts";
import { done, isRejection, type Rejection, reject, required } from "../transaction.ts";
import { cancelPending } from "./cancellation.ts";
import { isFree, isRun, liveProcess, queuedCount, updateProcess } from "./directory.ts";
import { consume, inputKey } from "./inbox.ts";
import { retire } from "./lifecycle.ts";
import { dropTimer, setTimer, timerKey } from "./timers.ts";

/**
 * Results and timers return to their process whatever it has queued, so one that makes more of them than it
 * consumes is stopped at the source.
 */
const selfFedInputsMax = 2 * realmLimits.inboxDeliveriesMax;

/** The process, if it is exactly where the worker saw it and the worker may run it now. */
export function processAt(
  { tx, caller }: Invocation,
  basis: Omit<Arguments<"fail">, "reason" | "input"> & { input?: number },
  inputCount = 1,
): Process | Rejection {
  const process = liveProcess(tx, { pid: basis.pid });
  if (isRejection(process)) return process;
  const signer = caller.principal.id;
  if (process.generation !== basis.generation || (process.owner ?? signer) !== signer)
    return reject("StaleOwner");
  const follows =
    basis.follows === null || (process.turnedBy?.[0] === signer && process.turnedBy[1] === basis.follows);
  if (process.revision !== basis.revision || !follows) return reject("StaleRevision");
  if (process.phase !== "ready") return reject("WrongPhase");
  if (process.next !== (basis.input ?? process.next) || queuedCount(process) < inputCount)
    return reject("StaleRevision");
  const life = lifetime(process.expiresAt, tx.interval);
  return life === "live" ? process : reject(life === "over" ? "ProcessRetired" : "TimeUncertain");
}

export function takeTurn(call: Invocation, turn: Turn): Result {
  const { tx } = call;
  const process = processAt(call, turn);
  if (isRejection(process)) return process;
  if (isRun(process)) return reject("WrongPhase");
  const version = turn.outputs.find((output) => "version" in output)?.version;
  if ((version ?? 1) < (process.version ?? 1)) return reject("StaleOwner");
  const { pid } = process;
  const changed = changeResources(tx, turn);
  if (isRejection(changed)) return changed;
  const emitted = emitOutputs(call, process, turn.outputs);
  if (isRejection(emitted)) return emitted;
  consume(tx, process, { value: turn.reply });
  if (turn.state !== null) tx.set(states, pid, turn.state);
  const revision = process.revision + 1;
  const turnedBy: Process["turnedBy"] = [call.caller.principal.id, call.sequence];
  updateProcess(tx, pid, () => ({ revision, next: process.next + 1, turnedBy, ...(version && { version }) }));
  if (turn.retire) retire(tx, pid, revision);
  return done;
}

export function failTurn(call: Invocation, failure: Arguments<"fail">): Result {
  const process = processAt(call, failure);
  if (isRejection(process)) return process;
  const revision = process.revision + 1;
  updateProcess(call.tx, process.pid, () => ({ phase: "failed", revision, failure: failure.reason }));
  return done;
}

/**
 * Whether turns like this one could grow the inbox for ever. No other may be refused, since only a turn shortens
 * an inbox. Inputs from outside stop coming at their own limits. Effects and timers always return, so each may
 * beget one more; messages and board writes return only when refused, and each may then be tried once more.
 */
function multiplies(state: Tables, { pid, next }: Process, outputs: readonly TurnOutput[]): boolean {
  const { origin } = required(state, inputs, inputKey(pid, next));
  const returning = outputs.filter(
    (output) => "effect" in output || "limited_effect" in output || "timer" in output,
  ).length;
  if ("effect" in origin || "timer" in origin) return returning > 1;
  if (!("undelivered" in origin || "board_rejection" in origin)) return false;
  return (
    returning > 0 ||
    outputs.filter((output) => "send" in output || "send_existing" in output || "board" in output).length > 1
  );
}

const neverPending = new Set<TagOf<TurnOutput>>(["cancel_timer", "cancel_effects", "start", "version"]);

function emitOutputs(call: Invocation, process: Process, outputs: readonly TurnOutput[]): Result {
  const added = outputs.filter((output) => !neverPending.has(untag(output).tag)).length;
  if (added > 0 && process.outputs + added > realmLimits.processOutputsMax) return reject("OutputsFull");
  if (queuedCount(process) > selfFedInputsMax && multiplies(call.tx, process, outputs))
    return reject("InboxFull");
  for (const output of outputs) {
    const result = emitOutput(call, process, output);
    if (isRejection(result)) return result;
  }
  return done;
}

function emitOutput(call: Invocation, process: Process, output: TurnOutput): Result {
  const { tx } = call;
  const { pid } = process;
  const { tag, body } = untag(output);
  switch (tag) {
    case "send":
      addOutput(tx, pid, body.value, { class: "message", ...routeTo(call, process, body.to) });
      return done;
    case "send_existing":
      addOutput(tx, pid, body.value, {
        class: "message",
        ...routeTo(call, process, body.to),
        existing: true,
      });
      return done;
    case "effect":
    case "limited_effect": {
      const { value, ...terms } = body;
      release(
        tx,
        createOutput(tx, pid, value, { class: "effect", ...terms, attempts: 0, attemptedBy: null }),
      );
      return done;
    }
    case "cancel_effects":
      cancelPending(tx, pid);
      return done;
    case "start": {
      if (!mayStart(call, body)) return reject("AccessDenied");
      if (!isFree(tx, body)) return done;
      const run = createRun(tx, body, { sentAt: tx.now, traceparent: null, parent: null });
      // A lost history may have started it too, and run its steps.
      if (body.due_at !== null && body.due_at <= lostAt(tx))
        updateProcess(tx, run, () => ({ phase: "suspended" }));
      return done;
    }
    case "version":
      return done;
    case "board":
      addOutput(tx, pid, body.mutation, { class: "board", board: body.board });
      return done;
    case "timer": {
      const route = body.to && routeTo(call, process, body.to);
      return setTimer(tx, { pid, name: body.name, principal: null, value: body.value, route }, body.due);
    }
    case "cancel_timer":
      dropTimer(tx, timerKey(pid, "own", body.name));
      return done;
  }
}
