import { type Realm, RealmError } from "#client/index";
import type { BridgeStop } from "#protocol/transit/bridges";
import type { RealmCounts } from "#protocol/transit/inspection";
import { type Concern, stoppedLog } from "../concern.ts";
import { moment, problem } from "../wording.ts";
import { nameOf } from "./names.tsx";

/** Of each sort of concern. */
const limit = 20;
const subscriptionsMax = 8;
const cursorsMax = 64;

interface Found {
  concerns: Concern[];
  hasMore: boolean;
}

type Check = (realm: Realm) => Promise<Found>;

const runsThatAre =
  (status: "blocked" | "stuck" | "suspended"): Check =>
  async (realm) => {
    const { items, next } = (await realm.query("runs", { status, limit })).body;
    const concerns = items.map(
      ({ kind, key, reason }): Concern => ({
        label: status,
        tone: status === "blocked" ? "bad" : "warn",
        subject: nameOf({ kind, key }),
        detail: reason ?? "It waits for an operator",
        to: { workflow: kind, run: key },
      }),
    );
    return { concerns, hasMore: next !== null };
  };

function stoppedSubscription(name: string, board: string | null, stop: BridgeStop): Concern {
  return {
    label: stop.cause,
    tone: "bad",
    subject: `Subscription ${name} on ${board ?? "all boards"}`,
    detail: stop.detail,
    stopped: { bridge: { subscription: { name, board } }, stop },
  };
}

const checks: Record<string, Check> = {
  "blocked runs": runsThatAre("blocked"),
  "stuck runs": runsThatAre("stuck"),
  "suspended runs": runsThatAre("suspended"),
  async "blocked processes"(realm) {
    const { items, next } = await realm.inspect("processes", { phase: "failed", limit });
    const concerns = items.map(
      (each): Concern => ({
        label: "blocked",
        tone: "bad",
        subject: nameOf(each),
        detail: each.failure ?? "",
        to: { pid: String(each.pid) },
      }),
    );
    return { concerns, hasMore: next !== null };
  },
  async "stuck processes"(realm) {
    const { items, next } = await realm.inspect("stuck", { limit });
    const concerns = items.map(
      ({ source, reason }): Concern => ({
        label: "stuck",
        tone: "warn",
        subject: nameOf(source),
        detail: reason,
        to: { pid: String(source.pid) },
      }),
    );
    return { concerns, hasMore: next !== null };
  },
  async "dead letters"(realm) {
    const { items, next } = await realm.inspect("dead_letters", { limit });
    const concerns = items.map(
      ({ source, at }): Concern => ({
        label: "dead letter",
        tone: "warn",
        subject: nameOf(source),
        detail: `An output failed on ${moment(at)}, after the process had retired`,
      }),
    );
    return { concerns, hasMore: next !== null };
  },
  async "stopped writes"(realm) {
    const { items, next } = (await realm.query("stopped_writes", { limit })).body;
    const concerns = items.map(
      ({ board, stop }): Concern => ({
        label: "stopped",
        tone: "bad",
        subject: `Writes to ${board ?? "all boards"}`,
        detail: `${stop.cause}: ${stop.detail}`,
        stopped: { bridge: { writes: { board } }, stop },
      }),
    );
    return { concerns, hasMore: next !== null };
  },
  async "stopped subscriptions"(realm) {
    const { items, next } = (await realm.query("subscriptions", { limit: subscriptionsMax })).body;
    const found: Found = { concerns: [], hasMore: next !== null };
    for (const { name, stop } of items) {
      const cursors = (await realm.query("cursors", { subscription: name, limit: cursorsMax })).body;
      found.hasMore ||= cursors.next !== null;
      if (stop) found.concerns.push(stoppedSubscription(name, null, stop));
      for (const cursor of cursors.items)
        if (cursor.stop) found.concerns.push(stoppedSubscription(name, cursor.board, cursor.stop));
    }
    return found;
  },
};

/** A check that fails, or does not see all, is a concern too: what cannot be read is not absent. */
export async function surveyRealm(
  realm: Realm,
): Promise<{ counts: RealmCounts | undefined; concerns: Concern[] }> {
  let counts: RealmCounts | undefined;
  try {
    counts = await realm.inspect("realm", {});
  } catch (error) {
    // Every check would fail in the same way.
    if (error instanceof RealmError && (error.code === "LogQuarantined" || error.code === "LogCorrupt"))
      return { counts, concerns: [stoppedLog(error.code, `Realm ${realm.name}`, error.message)] };
  }
  const needed = Object.entries(checks).filter(
    ([name]) => !name.startsWith("stopped") || counts?.stopped_bridges !== 0,
  );
  const lists = needed.map(async ([name, check]): Promise<Concern[]> => {
    try {
      const { concerns, hasMore } = await check(realm);
      const more: Concern = {
        label: "more",
        tone: "warn",
        subject: `Further ${name}`,
        detail: "There may be more than are listed here",
      };
      return hasMore ? [...concerns, more] : concerns;
    } catch (error) {
      return [{ label: "unknown", tone: "warn", subject: `Cannot list ${name}`, detail: problem(error) }];
    }
  });
  // A run is a process too, and is listed once, as a run.
  const concerns = new Map<string, Concern>();
  for (const concern of (await Promise.all(lists)).flat()) {
    const key = `${concern.label} ${concern.subject}`;
    if (!concerns.has(key)) concerns.set(key, concern);
  }
  return { counts, concerns: [...concerns.values()] };
}
