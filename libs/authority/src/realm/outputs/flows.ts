import type { FlowLimit } from "#protocol/transit/effects";
import { first, pad, part, within } from "../keys.ts";
import { scheduleWork } from "../schedule.ts";
import { type Flow, flowQueues, flows, outputs } from "../tables.ts";
import { type RealmTransaction, required } from "../transaction.ts";
import { type OutputOf, offer, storeOutput } from "./pending.ts";

// An effect that has a limit waits in its key's queue, where no worker sees it. So a backlog costs other keys nothing.

/** A rate's window is kept as this many counts. An attempt counts for up to one of them longer than it must. */
const countsPerWindow = 16;
/** Effects admitted by one decision. Maintenance admits the rest. */
const admittedAtOnceMax = 32;

const idle: Flow = { admitted: 0, unattempted: 0, recent: [] };

function flowOf(tx: RealmTransaction, key: string): Flow {
  const flow = tx.get(flows, key) ?? idle;
  return { ...flow, recent: flow.recent.filter(([until]) => until > tx.now) };
}

function queueKey({ id }: OutputOf<"effect">, { key }: FlowLimit): string {
  return part(key) + pad(id);
}

/** Offers an effect to workers, as soon as its limit allows. */
export function release(tx: RealmTransaction, effect: OutputOf<"effect">): void {
  const { limit } = effect;
  if (limit) {
    storeOutput(tx, { ...effect, waits: "limit" });
    tx.set(flowQueues, queueKey(effect, limit), effect.id);
    admitQueued(tx, limit.key);
  } else {
    offer(tx, effect);
  }
}

/** Gives up the effect's place, in the queue or past it. The caller stores the effect without them. */
export function leaveFlow(tx: RealmTransaction, effect: OutputOf<"effect">): void {
  const { limit, isAdmitted, attemptedBy } = effect;
  if (!limit) return;
  tx.delete(flowQueues, queueKey(effect, limit));
  if (isAdmitted) {
    const { admitted, unattempted, recent } = flowOf(tx, limit.key);
    tx.set(flows, limit.key, {
      admitted: admitted - 1,
      unattempted: unattempted - Number(attemptedBy === null),
      recent,
    });
  }
  admitQueued(tx, limit.key);
}

/** The rate counts attempts when they are recorded, so effects that waited for a worker do not all begin at once. */
export function countAttempt(tx: RealmTransaction, { limit, attemptedBy }: OutputOf<"effect">): void {
  if (!limit) return;
  const { admitted, unattempted, recent } = flowOf(tx, limit.key);
  if (limit.rate) {
    const spanMs = Math.ceil(limit.rate.per_ms / countsPerWindow);
    const until = Math.ceil(tx.now / spanMs) * spanMs + limit.rate.per_ms;
    const [lastUntil = 0, attempts = 0] = recent.at(-1) ?? [];
    // One key may be given several windows, which could otherwise make the list long.
    if (lastUntil < until && recent.length <= countsPerWindow + 1) recent.push([until, 1]);
    else recent.splice(-1, 1, [Math.max(lastUntil, until), attempts + 1]);
  }
  tx.set(flows, limit.key, { admitted, unattempted: unattempted - Number(attemptedBy === null), recent });
  admitQueued(tx, limit.key);
}

function hasRoom({ admitted, unattempted, recent }: Flow, { concurrency, rate }: FlowLimit): boolean {
  if (concurrency !== null && admitted >= concurrency) return false;
  return !rate || recent.reduce((sum, [, attempts]) => sum + attempts, unattempted) < rate.count;
}

/** Each effect is judged by the bounds that it was given. */
export function admitQueued(tx: RealmTransaction, key: string): void {
  const flow = flowOf(tx, key);
  let againAt = flow.recent[0]?.[0];
  for (let count = 0; ; count++) {
    const head = first(within(tx, flowQueues, part(key)));
    const effect = head && (required(tx, outputs, head[1]) as OutputOf<"effect">);
    if (!head || !effect?.limit || !hasRoom(flow, effect.limit)) break;
    if (count === admittedAtOnceMax) {
      againAt = tx.now + 1;
      break;
    }
    tx.delete(flowQueues, head[0]);
    offer(tx, { ...effect, isAdmitted: true });
    flow.admitted++;
    flow.unattempted++;
  }
  if (flow.admitted === 0 && flow.recent.length === 0) tx.delete(flows, key);
  else tx.set(flows, key, flow);
  if (againAt !== undefined) scheduleWork(tx, againAt, { kind: "flow", key });
}
