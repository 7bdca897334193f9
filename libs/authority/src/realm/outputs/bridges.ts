import type { Bridge, BridgeStop } from "#protocol/transit/bridges";
import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { State } from "../../state/state.ts";
import { scheduleChore } from "../agenda.ts";
import type { Arguments } from "../call.ts";
import { first, pad, within } from "../keys.ts";
import { queuedCount, reachProcess } from "../processes/directory.ts";
import { enqueue, notify } from "../processes/inbox.ts";
import { scopes } from "../records.ts";
import { boardTails, cursors, outputs, pendingOutputs, stops, subscriptions } from "../tables.ts";
import { done, isRejection, type Rejection, realmOf, reject, type Transaction } from "../transaction.ts";
import { type OutputOf, queueOf, resolveOutput } from "./pending.ts";

/** Stands for board writes where a subscription's id would. No id is 0. */
export const writesBridge = 0;

const origin = { seq: 0, partial: null };

export function isStopped(state: State, bridge: number, board: string): boolean {
  return (state.get(stops, pad(bridge)) ?? state.get(stops, pad(bridge) + board)) !== undefined;
}

/** Where the board's cursor for this source should be, or null if an operator has since said not to check. */
export function previousWrite(state: State, { source, board }: OutputOf<"board">): number | null {
  const tail = state.get(boardTails, pad(source.pid) + board) ?? { output: 0, position: source.pid };
  return tail.position < realmOf(state).writesResumedAt ? null : tail.output;
}

/** It reports what the board has already done, so it is taken even while the bridge is stopped. */
export function acknowledge(tx: Transaction, { output, result }: Arguments<"acknowledge">): Result {
  const write = tx.state.get(outputs, output);
  if (write?.class !== "board") return reject("OutputNotFound");
  if (first(within(tx.state, pendingOutputs, queueOf(write)))?.[1] !== output) return reject("OutOfOrder");
  const { source, board } = write;
  const rejection = "rejected" in result ? result.rejected : undefined;
  resolveOutput(tx, write, rejection ? "rejected" : "applied");
  if (rejection?.recorded ?? true)
    tx.set(boardTails, pad(source.pid) + board, { output, position: tx.position });
  if (rejection)
    notify(tx, source.pid, { origin: { board_rejection: { output, board } }, value: rejection.error });
  tx.wake(scopes.outputs("board"));
  return done;
}

export function subscribe(tx: Transaction, { name, prefix, kind }: Arguments<"subscribe">): Result {
  const old = tx.state.get(subscriptions, name);
  if (old) return old.prefix === prefix && old.kind === kind ? done : reject("SubscriptionExists");
  if (tx.state.size(subscriptions) >= realmLimits.subscriptionsMax) return reject("LimitExceeded");
  tx.set(subscriptions, name, { id: tx.newId(), prefix, kind });
  return done;
}

export function unsubscribe(tx: Transaction, { name }: Arguments<"unsubscribe">): Result {
  const subscription = tx.state.get(subscriptions, name);
  if (!subscription) return reject("SubscriptionNotFound");
  tx.delete(subscriptions, name);
  scheduleChore(tx, tx.now, { kind: "subscription", key: pad(subscription.id) });
  return done;
}

export function feed(tx: Transaction, change: Arguments<"feed">): Result {
  const { subscription: name, board, previous, seq, part, parts, value } = change;
  const subscription = tx.state.get(subscriptions, name);
  if (!subscription || !board.startsWith(subscription.prefix)) return reject("SubscriptionNotFound");
  if (isStopped(tx.state, subscription.id, board)) return reject("BridgeStopped");
  const key = pad(subscription.id) + board;
  const cursor = tx.state.get(cursors, key) ?? origin;
  const due = cursor.partial ?? { seq, part: 0, parts };
  if (cursor.seq !== previous || due.seq !== seq || due.part !== part || due.parts !== parts) {
    return reject("StaleCursor");
  }
  const process = reachProcess(tx, { named: { kind: subscription.kind, key: board } });
  if (isRejection(process)) return process;
  // A worker consumes no part until it has them all, so a change once begun must be let in whole.
  if (part === 0 && queuedCount(process) >= realmLimits.inboxInputsMax) return reject("InboxFull");
  const whole = part + 1 === parts;
  tx.set(
    cursors,
    key,
    whole ? { seq, partial: null } : { seq: previous, partial: { seq, part: part + 1, parts } },
  );
  return enqueue(tx, process.pid, {
    origin: { board_change: { subscription: name, board, seq, part, parts } },
    value,
  });
}

/** The bridge's key in `stops`, which for one board of a subscription is also its key in `cursors`. */
function locate(state: State, bridge: Bridge): { key: string; hasCursor: boolean } | Rejection {
  if ("writes" in bridge) return { key: pad(writesBridge) + (bridge.writes.board ?? ""), hasCursor: false };
  const { name, board } = bridge.subscription;
  const subscription = state.get(subscriptions, name);
  if (!subscription || board?.startsWith(subscription.prefix) === false)
    return reject("SubscriptionNotFound");
  return { key: pad(subscription.id) + (board ?? ""), hasCursor: board !== null };
}

export function stopBridge(tx: Transaction, bridge: Bridge, stop: BridgeStop): Result {
  const found = locate(tx.state, bridge);
  if (isRejection(found)) return found;
  tx.set(stops, found.key, stop);
  if (found.hasCursor && !tx.state.get(cursors, found.key)) tx.set(cursors, found.key, origin);
  return done;
}

export function resumeBridge(tx: Transaction, { bridge, after }: Arguments<"resume_bridge">): Result {
  const found = locate(tx.state, bridge);
  if (isRejection(found)) return found;
  const lostHistory = tx.state.get(stops, found.key)?.cause === "history_lost";
  if ("writes" in bridge && lostHistory) tx.updateRealm({ writesResumedAt: tx.position });
  if (found.hasCursor && after !== null) tx.set(cursors, found.key, { seq: after, partial: null });
  tx.delete(stops, found.key);
  tx.wake(scopes.outputs("board"));
  return done;
}
