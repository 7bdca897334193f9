import type { Operation, Result } from "#protocol/transit/commands";
import { untag } from "#protocol/transit/values";
import type { Invocation } from "./invocation.ts";
import { refersToKeptBlocks } from "./large-values.ts";
import { acknowledge } from "./outputs/board-writes.ts";
import { feed, resumeBridge, stopBridge, subscribe, unsubscribe } from "./outputs/bridges.ts";
import {
  attemptEffect,
  completeEffect,
  concludeEffect,
  declineEffect,
  deferEffect,
} from "./outputs/effects.ts";
import { deliver } from "./outputs/messages.ts";
import { forgetCursor } from "./outputs/retired-cursors.ts";
import { cancelEffects, cancelRun, expedite } from "./processes/cancellation.ts";
import { liveProcess, reachProcess } from "./processes/directory.ts";
import { control, initialize, own, spawn } from "./processes/lifecycle.ts";
import { send } from "./processes/sends.ts";
import { cancelOutsideTimer, setOutsideTimer } from "./processes/timers.ts";
import { failTurn, takeTurn } from "./processes/turns.ts";
import { notePresence } from "./processes/workers.ts";
import { associate, createResource, deleteResource, release, retain } from "./resources/catalog.ts";
import { changeResources } from "./resources/contents.ts";
import { advanceRun } from "./runs/advance.ts";
import { startRun } from "./runs/lifecycle.ts";
import { isRejection, reject } from "./transaction.ts";

/** Runs a permitted operation. It may have written by the time it rejects, so run it `atomically`. */
export function runOperation(call: Invocation, operation: Operation): Result {
  const mark = call.tx.writeCount;
  const result = dispatch(call, operation);
  return isRejection(result) || refersToKeptBlocks(call.tx, mark) ? result : reject("ValueNotFound");
}

function dispatch(call: Invocation, operation: Operation): Result {
  const { tx } = call;
  const { tag, body } = untag(operation);
  switch (tag) {
    case "spawn":
      return spawn(tx, body);
    case "initialize":
      return initialize(tx, body);
    case "send":
      return send(call, body, reachProcess);
    case "send_existing":
      return send(call, body, liveProcess);
    case "start":
      return startRun(tx, body);
    case "advance":
      return advanceRun(call, body);
    case "cancel":
      return cancelRun(tx, body.run);
    case "defer":
      return deferEffect(tx, body);
    case "decline":
      return declineEffect(tx, body);
    case "conclude":
      return concludeEffect(tx, body);
    case "cancel_effects":
      return cancelEffects(tx, body.pid);
    case "expedite":
      return expedite(tx, body.pid);
    case "own":
      return own(tx, body);
    case "suspend":
    case "resume":
    case "retry":
    case "skip":
    case "retire":
      return control(tx, tag, body);
    case "set_timer":
      return setOutsideTimer(call, body);
    case "cancel_timer":
      return cancelOutsideTimer(tx, body);
    case "presence":
      return notePresence(tx, body);
    case "turn":
      return takeTurn(call, body);
    case "fail":
      return failTurn(call, body);
    case "deliver":
      return deliver(call, body);
    case "attempt":
      return attemptEffect(call, body);
    case "complete":
      return completeEffect(tx, body);
    case "create_resource":
      return createResource(tx, body.resource);
    case "delete_resource":
      return deleteResource(tx, body.resource);
    case "write":
      return changeResources(tx, body);
    case "associate":
      return associate(tx, body);
    case "retain":
      return retain(tx, body);
    case "release":
      return release(tx, body);
    case "acknowledge":
      return acknowledge(tx, body);
    case "forget_cursor":
      return forgetCursor(tx, body);
    case "subscribe":
      return subscribe(tx, body);
    case "unsubscribe":
      return unsubscribe(tx, body);
    case "feed":
      return feed(tx, body);
    case "stop_bridge":
      return stopBridge(tx, body.bridge, body.stop, body.seen);
    case "resume_bridge":
      return resumeBridge(tx, body);
  }
}
