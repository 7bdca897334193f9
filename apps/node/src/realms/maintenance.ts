import type { Snapshot } from "#authority/machine";
import { decideMaintenance, maintenanceDueAt } from "#authority/realm/maintenance";
import { blockedCount } from "#authority/realm/processes/directory";
import { stops } from "#authority/realm/tables";
import type { ReplicaCache } from "#authority/replica/cache";
import { JournalUnavailable } from "#journal/journal";
import type { Store } from "#journal/store";
import { taskOf } from "#protocol/task";
import { ifLoaded } from "#state/stored-table";
import { pointerOf, type Summary } from "#storage/checkpoint";
import type { Cancel, NodeClock, Timers } from "../clock.ts";
import { realmLog, realmLogs, realmReplica } from "./realm-log.ts";

export interface MaintenanceEnvironment {
  store: Store;
  replicas: ReplicaCache;
  timers: Timers;
  clock: NodeClock;
  /** Told of a fault in work that no request is waiting for. */
  report(cause: unknown): void;
}

interface Troubles {
  blocked: number;
  stops: number;
}

/** All that is kept of a realm between its tasks. Its replica may be evicted meanwhile. */
interface Schedule {
  /** The position at which `dueAt` was worked out. */
  position: number;
  dueAt: number | undefined;
  /** Whether this node made that append. If not, it only stands by, in case the writer has died. */
  writer: boolean;
  /** The position that the last scan listed. */
  scanned: number | undefined;
  /** What needs an operator, as of the latest position that a snapshot or a checkpoint has shown. */
  troubles: Troubles & { position: number };
  running: boolean;
  /** The last try could not read or write the realm, and this node has not written it since. */
  wasRefused: boolean;
  cancel: Cancel | undefined;
}

/** How overdue a task must be before a node that stands by takes it. */
const standbyMs = 500;
/** The pause after a try that got nothing done: the clock was uncertain, a lease pinned, or the journal failed. */
const retryMs = 250;
/** A long sleep is cut into these, so that a clock that has been corrected is noticed. */
const sleepMsMax = 10_000;
/** Realms maintained at once: so many that are warm, and apart from those so many that may wait for the object store. */
const runningMax = 16;
const crowdedPauseMs = 10;

/** Fires timers, expires and collects, in every realm that allows it. The node that writes a realm goes first. */
export class Maintenance {
  readonly #environment: MaintenanceEnvironment;
  readonly #clock: NodeClock;
  readonly #schedules = new Map<string, Schedule>();
  readonly #running = { warm: 0, cold: 0 };
  /** Realms that a scan must still load. */
  readonly #unread = new Set<string>();
  #scannedBefore = false;
  #stopped = false;

  constructor(environment: MaintenanceEnvironment) {
    this.#environment = environment;
    this.#clock = environment.clock;
  }

  /** How long the most neglected realm has had a task due, by this node's clock and knowledge. */
  get overdueMs(): number {
    const now = this.#clock.now();
    let longest = 0;
    for (const { dueAt = now } of this.#schedules.values()) longest = Math.max(longest, now - dueAt);
    return longest;
  }

  /** The blocked processes, or the stops of bridges, in all realms, loaded or not. */
  count(trouble: keyof Troubles): number {
    for (const { log, cached } of this.#environment.replicas.replicas())
      if (log.kind === "realm" && cached.position > 0) this.#noteTroublesIn(log.name, cached);
    let sum = 0;
    for (const { troubles } of this.#schedules.values()) sum += troubles[trouble];
    return sum;
  }

  #noteTroublesIn(realm: string, { position, state }: Snapshot): void {
    this.#noteTroubles(realm, position, { blocked: blockedCount(state), stops: state.size(stops) });
  }

  #noteTroubles(realm: string, position: number, { blocked = 0, stops = 0 }: Summary): void {
    const schedule = this.#scheduleOf(realm);
    if (position > schedule.troubles.position) schedule.troubles = { position, blocked, stops };
  }

  /** Whether a request or a scan has shown that the realm has a log. */
  knows(realm: string): boolean {
    return this.#schedules.has(realm);
  }

  /** Takes note of a durable snapshot. It is cheap to repeat, so every request may call it. */
  notice(realm: string, { position, state }: Snapshot, appended: boolean): void {
    if (position === 0) return;
    const schedule = this.#scheduleOf(realm);
    // A query may have waited for a load since it read its snapshot.
    if (position < schedule.position) return;
    if (appended) schedule.wasRefused = false;
    const moved = position !== schedule.position;
    // If the front of a schedule is not loaded, a round of maintenance finds out.
    const due = moved ? ifLoaded(() => ({ at: maintenanceDueAt(state) })) : { at: schedule.dueAt };
    this.#learn(realm, position, due ? due.at : this.#clock.now(), appended || (schedule.writer && !moved));
  }

  #learn(realm: string, position: number, dueAt: number | undefined, writer: boolean): void {
    const schedule = this.#scheduleOf(realm);
    schedule.position = position;
    if (dueAt === schedule.dueAt && writer === schedule.writer) return;
    schedule.dueAt = dueAt;
    schedule.writer = writer;
    this.#plan(realm, schedule, 0);
  }

  /**
   * Finds the realms that were written elsewhere and have gone quiet, and learns when each is due: from its checkpoint,
   * or if it still has a tail by reading it once. One that is still moving has a live writer, so it is left alone.
   */
  async scan(): Promise<void> {
    try {
      for await (const { name, position, checkpoint } of realmLogs(this.#environment.store.journal)) {
        if (this.#stopped) return;
        const schedule = this.#scheduleOf(name);
        const pointer = pointerOf(checkpoint);
        if (checkpoint && pointer) this.#noteTroubles(name, checkpoint.head.position, pointer);
        const quiet = position === schedule.scanned || !this.#scannedBefore;
        schedule.scanned = position;
        if (!quiet || position === schedule.position) continue;
        if (pointer && checkpoint?.head.position === position) {
          if (position > schedule.position) this.#learn(name, position, pointer.dueAt, false);
        } else if (this.#isWarm(name)) await this.#inspect(name, false);
        else if (this.#unread.size === 0) void this.#readCold(name);
        else this.#unread.add(name);
      }
      this.#scannedBefore = true;
    } catch (error) {
      this.#report(error);
    }
  }

  /** One at a time, and beside the scan, since each may wait for the object store. */
  async #readCold(first: string): Promise<void> {
    for (const realm of this.#unread.add(first)) {
      if (!this.#stopped) await this.#inspect(realm, false).catch((error) => this.#report(error));
      this.#unread.delete(realm);
    }
  }

  stop(): void {
    this.#stopped = true;
    for (const { cancel } of this.#schedules.values()) cancel?.();
  }

  #scheduleOf(realm: string): Schedule {
    let schedule = this.#schedules.get(realm);
    if (!schedule) {
      schedule = {
        position: 0,
        dueAt: undefined,
        writer: false,
        scanned: undefined,
        troubles: { position: 0, blocked: 0, stops: 0 },
        running: false,
        wasRefused: false,
        cancel: undefined,
      };
      this.#schedules.set(realm, schedule);
    }
    return schedule;
  }

  #isWarm(realm: string): boolean {
    const isLoaded = Boolean(this.#environment.replicas.peek(realmLog(realm))?.cached.position);
    return isLoaded && !this.#scheduleOf(realm).wasRefused;
  }

  /** A deadline has passed only once the earliest that it can be is past it. */
  #msUntilDue({ dueAt, writer }: Schedule): number {
    if (dueAt === undefined) return Number.POSITIVE_INFINITY;
    return dueAt + (writer ? 0 : standbyMs) - this.#clock.readForMaintenance().now;
  }

  #plan(realm: string, schedule: Schedule, pauseMsMin: number): void {
    schedule.cancel?.();
    if (this.#stopped || schedule.running || schedule.dueAt === undefined) return;
    const ms = Math.min(Math.max(this.#msUntilDue(schedule), pauseMsMin), sleepMsMax);
    schedule.cancel = this.#environment.timers.after(ms, () => void this.#wake(realm, schedule));
  }

  async #wake(realm: string, schedule: Schedule): Promise<void> {
    if (this.#msUntilDue(schedule) > 0) return this.#plan(realm, schedule, 0);
    const lane = this.#isWarm(realm) ? "warm" : "cold";
    if (this.#running[lane] >= runningMax) return this.#plan(realm, schedule, crowdedPauseMs);
    this.#running[lane]++;
    schedule.running = true;
    const stuck = await this.#maintain(realm, schedule).catch((error) => {
      this.#report(error);
      return true;
    });
    schedule.running = false;
    this.#running[lane]--;
    this.#plan(realm, schedule, stuck ? retryMs : 0);
  }

  /** Answers whether a task is due that could not be done. */
  async #maintain(realm: string, schedule: Schedule): Promise<boolean> {
    const { store, replicas } = this.#environment;
    // A node that stands by looks first, or it would race the writer with an append made from a stale cache.
    if (!schedule.writer && !(await this.#inspect(realm, false))) return true;
    if (this.#msUntilDue(schedule) > 0) return false;

    const oldestLease = await store.leases.oldestPosition(realmLog(realm));
    const replica = realmReplica(replicas, realm);
    const result = await replica.submitTask((overlay) =>
      decideMaintenance(overlay, { ...this.#clock.readForMaintenance(), oldestLease }),
    );
    if (result.kind === "refused" && result.reason === "internal") throw result.cause;
    schedule.wasRefused = result.kind !== "settled";
    if (result.kind !== "settled") return true;
    if (result.reply) this.notice(realm, replica.cached, true);
    else if (!(await this.#inspect(realm, schedule.writer))) return true;
    return !result.reply && this.#msUntilDue(schedule) <= 0;
  }

  async #inspect(realm: string, wasWriter: boolean): Promise<boolean> {
    const found = await realmReplica(this.#environment.replicas, realm).reads.ask((snapshot) =>
      taskOf(() => ({ ...snapshot, dueAt: maintenanceDueAt(snapshot.state) })),
    );
    const known = this.#scheduleOf(realm);
    known.wasRefused = found.kind === "refused";
    if (found.kind === "refused") return false;
    const { position, dueAt } = found.reply;
    this.#noteTroublesIn(realm, found.reply);
    if (position >= known.position)
      this.#learn(realm, position, dueAt, wasWriter && position === known.position);
    return true;
  }

  /** The health check already tells of a journal that is down. */
  #report(error: unknown): void {
    if (!(error instanceof JournalUnavailable)) this.#environment.report(error);
  }
}
