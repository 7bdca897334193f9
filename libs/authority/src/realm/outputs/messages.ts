import { action } from "#protocol/transit/authorization";
import type { Result } from "#protocol/transit/commands";
import type { TransitErrorCode } from "#protocol/transit/errors";
import { realmLimits } from "#protocol/transit/limits";
import type { Address } from "#protocol/transit/values";
import type { Tables } from "#state/state";
import { may } from "../access/rights.ts";
import type { Invocation } from "../invocation.ts";
import { first, within } from "../keys.ts";
import {
  findProcess,
  hasFullHistory,
  liveProcess,
  placeOf,
  queuedCount,
  reachProcess,
} from "../processes/directory.ts";
import { enqueue, notify } from "../processes/inbox.ts";
import { messageOrder, outputs, type Place, type Route, type Source } from "../tables.ts";
import { isRejection, type RealmTransaction, reject } from "../transaction.ts";
import { type OutputOf, pairOf, resolveOutput } from "./pending.ts";

/**
 * Judges a destination by the rights of the turn's signer, so that no worker gains a courier's reach. A message
 * to no process is filed under its source, whose couriers will return it.
 */
export function routeTo({ tx, caller }: Invocation, source: Source, to: Address): Route {
  const target = placeOf(tx, to);
  const { pid, kind, key } = target ?? source;
  const place = { pid, kind, key };
  if (!target) return { to, place, denial: "ProcessNotFound" };
  return { to, place, denial: may(caller.rights, action.send, target) ? null : "AccessDenied" };
}

/** What a courier's scope is matched against. A name may have gained or changed its process since the turn. */
export function destinationOf(state: Tables, { to, place }: Route): Place {
  return ("named" in to && placeOf(state, to)) || place;
}

export function hasRoom(state: Tables, { to }: Route): boolean {
  const process = findProcess(state, to);
  return !process || queuedCount(process) < realmLimits.inboxDeliveriesMax;
}

export function isNextOfPair(state: Tables, message: OutputOf<"message">): boolean {
  return first(within(state, messageOrder, pairOf(message)))?.[1] === message.id;
}

export function deliver({ tx, caller }: Invocation, id: number): Result {
  const message = tx.get(outputs, id);
  if (message?.class !== "message") return reject("OutputNotFound");
  if (!isNextOfPair(tx, message)) return reject("OutOfOrder");
  if (message.denial) return deny(tx, message, message.denial);
  if (!may(caller.rights, action.send, destinationOf(tx, message))) return deny(tx, message, "AccessDenied");
  if (!hasRoom(tx, message)) return reject("InboxFull");
  const process = message.existing ? liveProcess(tx, message.to) : reachProcess(tx, message.to);
  if (isRejection(process)) return deny(tx, message, process.rejected);
  if (hasFullHistory(process)) return deny(tx, message, "LimitExceeded");
  resolveOutput(tx, message, "delivered");
  return enqueue(tx, process.pid, {
    origin: { process: { ...message.source, output: id } },
    value: message.value,
  });
}

function deny(tx: RealmTransaction, message: OutputOf<"message">, err: TransitErrorCode): Result {
  const { id, source, to, value } = message;
  resolveOutput(tx, message, "denied", err);
  notify(tx, source.pid, { origin: { undelivered: { output: id, to, err } }, value });
  return { denied: err };
}
