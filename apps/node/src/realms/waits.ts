import type { Snapshot } from "#authority/machine";
import { type RealmRecord, wakes } from "#authority/realm/records";
import type { Advance } from "#authority/replica/follower";
import { queueOf, type Runtime } from "#authority/replica/runtime";
import type { Task } from "#protocol/task";
import type { Cancel, Timers } from "../clock.ts";
import type { RealmReplica } from "./realm-log.ts";

export type Waking =
  /** `head` is set if this node's own append woke the waiter, since that proved it to be the journal's tail. */
  | { kind: "published"; head: Snapshot | undefined }
  /** The time is up, the caller has left or the node is stopping. */
  | { kind: "over" };

export interface Registration {
  replica: RealmReplica;
  /** The position of the answer that the waiter has in hand. */
  observed: number;
  scopes: readonly string[];
  ms: number;
  signal: AbortSignal;
}

interface Waiter {
  /** How many were parked before it. */
  order: number;
  wake(waking: Waking): void;
}

/** The waiters of one replica, which stays cached while it has any. */
interface Room {
  all: Set<Waiter>;
  byScope: Map<string, Set<Waiter>>;
  stopListening: Cancel;
}

/** Parks queries until this node publishes a record in their scope. A parked query asks nothing of the journal. */
export class Waits {
  readonly #timers: Timers;
  readonly #runtime: Runtime;
  readonly #rooms = new Map<RealmReplica, Room>();
  #everParked = 0;
  #stopped = false;

  constructor(timers: Timers, runtime: Runtime) {
    this.#runtime = runtime;
    this.#timers = timers;
  }

  get parked(): number {
    let count = 0;
    for (const { all } of this.#rooms.values()) count += all.size;
    return count;
  }

  async park({ replica, observed, scopes, ms, signal }: Registration): Promise<Waking> {
    if (this.#stopped || signal.aborted) return { kind: "over" };
    // Nothing can be published between this check and the registration, so no wake-up is lost.
    if (replica.cached.position !== observed) return { kind: "published", head: undefined };
    const room = this.#rooms.get(replica) ?? this.#open(replica);

    return new Promise((resolve) => {
      const wake = (waking: Waking): void => {
        cancelTimer();
        signal.removeEventListener("abort", giveUp);
        this.#leave(replica, room, waiter, scopes);
        resolve(waking);
      };
      const waiter = { order: this.#everParked++, wake };
      const giveUp = (): void => wake({ kind: "over" });
      const cancelTimer = this.#timers.after(ms, giveUp);
      signal.addEventListener("abort", giveUp);
      room.all.add(waiter);
      for (const scope of scopes) room.byScope.set(scope, (room.byScope.get(scope) ?? new Set()).add(waiter));
    });
  }

  stop(): void {
    this.#stopped = true;
    for (const { all } of this.#rooms.values()) for (const waiter of all) waiter.wake({ kind: "over" });
  }

  #open(replica: RealmReplica): Room {
    const room: Room = {
      all: new Set(),
      byScope: new Map(),
      stopListening: replica.listen((advance) => {
        void this.#runtime.run(queueOf(replica.log), wakeFor(advance, room, this.#everParked));
      }),
    };
    this.#rooms.set(replica, room);
    return room;
  }

  #leave(replica: RealmReplica, room: Room, waiter: Waiter, scopes: readonly string[]): void {
    room.all.delete(waiter);
    for (const scope of scopes) {
      const waiters = room.byScope.get(scope);
      waiters?.delete(waiter);
      if (waiters?.size === 0) room.byScope.delete(scope);
    }
    if (room.all.size > 0) return;
    room.stopListening();
    this.#rooms.delete(replica);
  }
}

/** Those who park while this takes its turns have seen the advance, and its snapshot may be older than their queries. */
function* wakeFor(
  { snapshot, records, appended }: Advance<RealmRecord>,
  { all, byScope }: Room,
  parkedBefore: number,
): Task {
  const waking: Waking = { kind: "published", head: appended ? snapshot : undefined };
  if (!records) yield* wakeEach(waking, parkedBefore, all);
  for (const { record } of records ?? []) {
    if (all.size === 0) return;
    const scopes = wakes(record);
    if (scopes === "all") yield* wakeEach(waking, parkedBefore, all);
    else for (const scope of scopes) yield* wakeEach(waking, parkedBefore, byScope.get(scope));
  }
}

function* wakeEach(waking: Waking, parkedBefore: number, waiters: Iterable<Waiter> = []): Task {
  for (const { order, wake } of waiters) {
    if (order >= parkedBefore) return;
    wake(waking);
    yield;
  }
}
