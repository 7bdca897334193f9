import { action } from "#protocol/transit/authorization";
import { may } from "../access/rights.ts";
import { pad, padLength, unpad } from "../keys.ts";
import { writesBridge } from "../outputs/bridges.ts";
import { mayCollect } from "../outputs/retired-cursors.ts";
import { cursors, retiredCursors, stops, subscriptions } from "../tables.ts";
import { reject } from "../transaction.ts";
import { type Paging, scan } from "./pages.ts";
import type { Found, Reading, Selector } from "./reading.ts";

function maySeeBridges({ rights }: Reading): boolean {
  return may(rights, action.admin | action.inspect | action.delivery | action.effect, undefined);
}

/** Sorts before `key`, and after every other key of ASCII that does. */
function justBefore(key: string): string {
  return `${key.slice(0, -1)}${String.fromCharCode(key.charCodeAt(key.length - 1) - 1)}\u0080`;
}

export function readSubscriptions(reading: Reading, paging: Paging): Found<"subscriptions"> {
  if (!maySeeBridges(reading)) return reject("AccessDenied");
  const { state } = reading;
  const body = scan(state, subscriptions, [""], paging, ({ id, ...terms }, name) => ({
    name,
    ...terms,
    stop: state.get(stops, pad(id)) ?? null,
  }));
  return { body };
}

export function readCursors(reading: Reading, selector: Selector<"cursors">): Found<"cursors"> {
  if (!maySeeBridges(reading)) return reject("AccessDenied");
  const { state } = reading;
  const subscription = state.get(subscriptions, selector.subscription);
  if (!subscription) return reject("SubscriptionNotFound");
  const prefix = pad(subscription.id);
  const paging = { after: selector.after ?? justBefore(prefix + selector.from), limit: selector.limit };
  const body = scan(state, cursors, [prefix], paging, (cursor, key) => ({
    board: key.slice(padLength),
    ...cursor,
    stop: state.get(stops, key) ?? null,
  }));
  return { body };
}

export function readRetiredCursors({ state, rights }: Reading, paging: Paging): Found<"retired_cursors"> {
  if (!may(rights, action.effect, undefined)) return reject("AccessDenied");
  const body = scan(state, retiredCursors, [""], paging, (cursor, key) =>
    may(rights, action.effect, cursor.source) && mayCollect(state, key, cursor)
      ? { board: cursor.board, pid: cursor.source.pid, output: unpad(key) }
      : undefined,
  );
  return { body };
}

export function readStoppedWrites(reading: Reading, paging: Paging): Found<"stopped_writes"> {
  if (!maySeeBridges(reading)) return reject("AccessDenied");
  const body = scan(reading.state, stops, [pad(writesBridge)], paging, (stop, key) => ({
    board: key.slice(padLength) || null,
    stop,
  }));
  return { body };
}
