import { type Bridge, type BridgeStop, type RowTerms, targetKey } from "#protocol/transit/bridges";
import type { Result } from "#protocol/transit/commands";
import { realmLimits } from "#protocol/transit/limits";
import type { Tables } from "#state/state";
import type { Arguments } from "../invocation.ts";
import { pad, within } from "../keys.ts";
import { liveProcess, queuedCount, reachProcess } from "../processes/directory.ts";
import { enqueue } from "../processes/inbox.ts";
import { scopes } from "../records.ts";
import { scheduleCleanup } from "../schedule.ts";
import { cursors, openChanges, outputs, stops, subscriptions, writesResumed } from "../tables.ts";
import {
  done,
  isRejection,
  type RealmTransaction,
  type Rejection,
  reject,
  required,
} from "../transaction.ts";
import { previousWrite } from "./board-writes.ts";

/** Stands for board writes where a subscription's id would. No id is 0. */
export const writesBridge = 0;

const origin = { seq: 0, partial: null };

export function isStopped(state: Tables, bridge: number, board: string): boolean {
  return (state.get(stops, pad(bridge)) ?? state.get(stops, pad(bridge) + board)) !== undefined;
}

function sameRows(a: RowTerms | null, b: RowTerms | null): boolean {
  return a?.entity === b?.entity && String(a?.kinds.toSorted()) === String(b?.kinds.toSorted());
}

export function subscribe(
  tx: RealmTransaction,
  { name, prefix, kind, rows }: Arguments<"subscribe">,
): Result {
  const old = tx.get(subscriptions, name);
  if (old) {
    const isSame = old.prefix === prefix && old.kind === kind && sameRows(old.rows, rows);
    return isSame ? done : reject("SubscriptionExists");
  }
  if (tx.size(subscriptions) >= realmLimits.subscriptionsMax) return reject("LimitExceeded");
  const id = tx.newId();
  tx.set(subscriptions, name, { id, prefix, kind, rows, epoch: id });
  return done;
}

export function unsubscribe(tx: RealmTransaction, { name }: Arguments<"unsubscribe">): Result {
  const subscription = tx.get(subscriptions, name);
  if (!subscription) return reject("SubscriptionNotFound");
  tx.delete(subscriptions, name);
  for (const [key] of [...within(tx, openChanges, pad(subscription.id))]) giveUpChange(tx, key);
  scheduleCleanup(tx, tx.now, { kind: "subscription", key: pad(subscription.id) });
  return done;
}

/** A process that has the first parts of a change would otherwise wait for the rest for ever. */
function giveUpChange(tx: RealmTransaction, key: string): void {
  const open = tx.get(openChanges, key);
  if (!open) return;
  tx.delete(openChanges, key);
  if (!isRejection(liveProcess(tx, { pid: open.pid })))
    enqueue(tx, open.pid, { origin: { board_change: open.last }, value: "" });
}

export function feed(tx: RealmTransaction, change: Arguments<"feed">): Result {
  const { subscription: name, board, previous, seq, row, part, parts, value } = change;
  const subscription = tx.get(subscriptions, name);
  if (!subscription || !board.startsWith(subscription.prefix)) return reject("SubscriptionNotFound");
  if (isStopped(tx, subscription.id, board)) return reject("BridgeStopped");
  if ((change.epoch ?? subscription.epoch) !== subscription.epoch) return reject("StaleCursor");
  if (value !== null && (row === null) !== (subscription.rows === null))
    return reject("SubscriptionNotFound");

  const key = pad(subscription.id) + board;
  const cursor = tx.get(cursors, key) ?? origin;
  const { index, count } = row ?? { index: 0, count: 1 };
  const due = cursor.partial ?? { seq, row: 0, part: 0 };
  const open = tx.get(openChanges, key);
  const isDue = cursor.seq === previous && due.seq === seq && due.row === index && due.part === part;
  if (!isDue || (open && open.last.parts !== parts)) return reject("StaleCursor");
  const isLastPart = part + 1 === parts;
  const partial = isLastPart ? { seq, row: index + 1, part: 0 } : { seq, row: index, part: part + 1 };
  tx.set(cursors, key, partial.row === count ? { seq, partial: null } : { seq: previous, partial });
  if (value === null) return done;

  const from = { subscription: name, board, seq, part, parts };
  const input = { origin: { board_change: from }, value };
  if (open) {
    // A worker consumes no part until it has them all, so a change once begun is let in whatever is queued. If
    // its process has retired, the rest goes the way of the parts that it had.
    if (isLastPart) tx.delete(openChanges, key);
    return isRejection(liveProcess(tx, { pid: open.pid })) ? done : enqueue(tx, open.pid, input);
  }
  const named = { kind: subscription.kind, key: targetKey(board, row?.key ?? null) };
  const process = reachProcess(tx, { named });
  if (isRejection(process)) return process;
  if (queuedCount(process) >= realmLimits.inboxInputsMax) return reject("InboxFull");
  // `unsubscribe` must end them all in one record.
  if (!isLastPart && tx.size(openChanges) >= realmLimits.openChangesMax) return reject("InboxFull");
  if (!isLastPart) tx.set(openChanges, key, { pid: process.pid, last: { ...from, part: parts - 1 } });
  return enqueue(tx, process.pid, input);
}

/** The bridge's key in `stops`, which for one board of a subscription is also its key in `cursors`. */
function locate(state: Tables, bridge: Bridge): { key: string; hasCursor: boolean } | Rejection {
  if ("writes" in bridge) return { key: pad(writesBridge) + (bridge.writes.board ?? ""), hasCursor: false };
  const { name, board } = bridge.subscription;
  const subscription = state.get(subscriptions, name);
  if (!subscription || board?.startsWith(subscription.prefix) === false)
    return reject("SubscriptionNotFound");
  return { key: pad(subscription.id) + (board ?? ""), hasCursor: board !== null };
}

type Seen = Arguments<"stop_bridge">["seen"];

function isAsSeen(state: Tables, bridge: Bridge, key: string, seen: NonNullable<Seen>): boolean {
  if ("write" in seen) {
    const write = state.get(outputs, seen.write.output);
    if (write?.class !== "board" || !("writes" in bridge)) return false;
    return write.board === bridge.writes.board && previousWrite(state, write) === seen.write.previous;
  }
  const epoch = "subscription" in bridge && required(state, subscriptions, bridge.subscription.name).epoch;
  return epoch === seen.cursor.epoch && (state.get(cursors, key) ?? origin).seq === seen.cursor.seq;
}

export function stopBridge(
  tx: RealmTransaction,
  bridge: Bridge,
  stop: BridgeStop,
  seen: Seen = null,
): Result {
  const found = locate(tx, bridge);
  if (isRejection(found)) return found;
  if (seen && !isAsSeen(tx, bridge, found.key, seen)) return reject("StaleCursor");
  // The operator who resumes must still learn of a loss.
  if (tx.get(stops, found.key)?.cause !== "history_lost") tx.set(stops, found.key, stop);
  if (found.hasCursor && !tx.get(cursors, found.key)) tx.set(cursors, found.key, origin);
  return done;
}

export function resumeBridge(tx: RealmTransaction, { bridge, after }: Arguments<"resume_bridge">): Result {
  const found = locate(tx, bridge);
  if (isRejection(found)) return found;
  if ("writes" in bridge) {
    if (tx.get(stops, found.key)?.cause === "history_lost")
      tx.set(writesResumed, bridge.writes.board ?? "", tx.newId());
    tx.wake(scopes.outputs("board"));
  } else {
    const { name } = bridge.subscription;
    tx.set(subscriptions, name, { ...required(tx, subscriptions, name), epoch: tx.newId() });
  }
  if (found.hasCursor && after !== null) {
    giveUpChange(tx, found.key);
    tx.set(cursors, found.key, { seq: after, partial: null });
  }
  tx.delete(stops, found.key);
  return done;
}
