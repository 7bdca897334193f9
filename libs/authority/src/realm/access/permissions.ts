import { action, resourceAction } from "#protocol/transit/authorization";
import { targetKey } from "#protocol/transit/bridges";
import type { Command } from "#protocol/transit/commands";
import { untag } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import type { Arguments } from "../invocation.ts";
import { pad } from "../keys.ts";
import { findEffect } from "../outputs/effects.ts";
import { destinationOf } from "../outputs/messages.ts";
import { placeOf } from "../processes/directory.ts";
import { makesAttempts } from "../runs/advance.ts";
import { outputs, processes, retiredCursors, subscriptions } from "../tables.ts";
import type { Caller } from "./credentials.ts";
import { may, mayUse, type Rights } from "./rights.ts";

export const workerActions = action.execute | action.effect | action.delivery;

/** Whether the caller may submit this command now, or be given its receipt again. */
export function permits(state: Tables, caller: Caller, command: Command): boolean {
  const { principal, rights } = caller;
  const onRealm = (mask: number): boolean => (rights.realm & mask) !== 0;
  const onProcess = (mask: number, pid: number): boolean => may(rights, mask, state.get(processes, pid));
  const { tag, body } = untag(command);
  switch (tag) {
    case "fence":
      return true;
    case "batch":
      return body.items.some((item) => permits(state, caller, item));
    case "open_session":
      return principal.session === null;
    case "close_session":
      return principal.session !== null;
    case "authorization":
      return onRealm("publish" in body ? action.publish : action.admin);
    case "maintain":
    case "subscribe":
    case "unsubscribe":
    case "resume_bridge":
      return onRealm(action.admin);
    case "spawn":
      return may(rights, action.spawn, { pid: null, kind: body.kind, key: body.key });
    case "initialize":
      return onProcess(action.spawn, body.pid);
    case "stage_blocks":
      return rights.anywhere !== 0;
    case "start":
      return may(rights, action.send, { pid: null, kind: body.kind, key: body.key });
    case "cancel":
      return may(rights, action.send | action.admin, placeOf(state, body.run));
    case "advance":
      return (
        onProcess(action.execute, body.pid) && (!makesAttempts(body) || onProcess(action.effect, body.pid))
      );
    case "defer":
    case "conclude":
      return may(rights, action.effect, findEffect(state, body.effect)?.source);
    case "send":
    case "send_existing":
    case "set_timer":
    case "cancel_timer":
      return may(rights, action.send, placeOf(state, body.to));
    case "own": {
      const forOther = body.owner !== null && body.owner !== principal.id;
      return onProcess(forOther ? action.admin : action.admin | action.execute, body.pid);
    }
    case "suspend":
    case "resume":
    case "retry":
    case "skip":
    case "retire":
    case "cancel_effects":
    case "expedite":
      return onProcess(action.admin, body.pid);
    case "presence":
      return may(rights, workerActions, undefined);
    case "turn":
      return (
        onProcess(action.execute, body.pid) &&
        mayChange(rights, body) &&
        body.blocks.every(({ resource }) => mayUse(rights, resourceAction.write, resource))
      );
    case "fail":
      return onProcess(action.execute, body.pid);
    case "deliver": {
      const output = state.get(outputs, body);
      return may(
        rights,
        action.delivery,
        output?.class === "message" ? destinationOf(state, output) : undefined,
      );
    }
    case "attempt":
    case "complete":
    case "decline":
    case "acknowledge":
      return may(rights, action.effect, state.get(outputs, body.output)?.source);
    case "forget_cursor":
      return may(rights, action.effect, state.get(retiredCursors, pad(body.output))?.source);
    case "write":
      return rights.anyResource !== 0 && mayChange(rights, body);
    case "create_resource":
    case "delete_resource":
    case "retain":
    case "release":
      return mayUse(rights, resourceAction.write, body.resource);
    case "associate":
      return mayUse(rights, resourceAction.write, body.resource) && onProcess(action.inspect, body.pid);
    case "feed":
      return mayFeed(state, rights, body.subscription, body.board, body.row?.key);
    case "stop_bridge":
      return onRealm(action.admin) || relaysOneBoard(state, rights, body);
  }
}

function mayChange(rights: Rights, { expects, writes }: Omit<Arguments<"write">, "nonce">): boolean {
  return (
    expects.every(({ resource }) => mayUse(rights, resourceAction.inspect, resource)) &&
    writes.every(({ resource }) => mayUse(rights, resourceAction.write, resource))
  );
}

/** What concerns no one row of a subscription by rows needs a scope that covers them all. */
function mayFeed(state: Tables, rights: Rights, name: string, board: string, row = ""): boolean {
  const subscription = state.get(subscriptions, name);
  const key = targetKey(board, subscription?.rows ? row : null);
  const target = subscription && placeOf(state, { named: { kind: subscription.kind, key } });
  return may(rights, action.delivery, target) && may(rights, action.send, target);
}

function relaysOneBoard(state: Tables, rights: Rights, { bridge, seen }: Arguments<"stop_bridge">): boolean {
  if ("writes" in bridge) {
    if (bridge.writes.board === null) return false;
    // The stop holds up every process that writes to the board, so a narrower scope must have a write at stake.
    if (!seen || !("write" in seen)) return (rights.realm & action.effect) !== 0;
    return may(rights, action.effect, state.get(outputs, seen.write.output)?.source);
  }
  const { name, board } = bridge.subscription;
  return board !== null && mayFeed(state, rights, name, board);
}
