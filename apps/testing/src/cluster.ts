import { setImmediate as nextTurn } from "node:timers/promises";
import pLimit from "p-limit";
import { keepSessions } from "#authority/realm/access/principals";
import { maintenanceDueAt, nextDeadline } from "#authority/realm/maintenance";
import { createRealm } from "#authority/realm/operator";
import { RealmTransaction } from "#authority/realm/transaction";
import { type Client, connect, connectRealm, generateKey, type Realm, type Transport } from "#client/node";
import { nodeRuntime } from "#client/node-runtime";
import type { RunningNode } from "#node/assemble";
import { realmReplica } from "#node/realms/realm-log";
import type { JsonObject } from "#protocol/json";
import { taskOf } from "#protocol/task";
import { Activity } from "./activity.ts";
import type { TestCluster } from "./api.ts";
import type { MovableClock } from "./movable-clock.ts";
import { userToken } from "./tokens.ts";

/** As `lakefront dev` gives its realm. */
const clockErrorMsMax = 1000;
/** A node knows the time only to within a few milliseconds, so it sets a timer that much late, and fires it later still. */
const slackMs = 10;
/** One round may only end a poll that was blind to new work. The next then finds that work. */
const quietRoundsMin = 2;
/** Past this, the workers are taken to be in a loop. */
const busyMsMax = 60_000;

interface Schedule {
  /** Of all the realms together. */
  positions: number;
  deadline: number;
  /** Counts collection too, which a snapshot can hold up for as long as it is open. */
  dueAt: number;
}

export class Cluster implements TestCluster {
  readonly client: Client;
  readonly connection: TestCluster["connection"];
  readonly #running: RunningNode;
  readonly #clock: MovableClock;
  readonly #activity: Activity;
  readonly #realms = new Map<string, Promise<Realm>>();
  readonly #inTurn = pLimit(1);
  #closed: Promise<void> | undefined;

  constructor(running: RunningNode, clock: MovableClock, transport: Transport) {
    this.#running = running;
    this.#clock = clock;
    this.#activity = new Activity(clock);
    const own = {
      transport: this.#activity.watching(transport),
      clock: clock.forClients,
      onTask: this.#activity.onTask,
    };
    this.connection = { url: running.url, runtime: { ...nodeRuntime, ...own } };
    this.client = connect(this.connection);
  }

  user(subject: string, claims?: JsonObject): Client {
    return connect({ ...this.connection, token: this.token(subject, claims) });
  }

  token(subject: string, claims: JsonObject = {}): string {
    return userToken(subject, claims);
  }

  async realm(name = "test"): Promise<Realm> {
    this.#checkOpen();
    const realm = this.#realms.get(name) ?? this.#create(name);
    this.#realms.set(name, realm);
    return realm;
  }

  readonly now = (): number => this.#clock.now();

  async advance(ms: number): Promise<void> {
    checkMs("advance", ms);
    await this.#inTurn(async () => {
      for (let leftMs = ms; ; ) {
        const gapMs = (await this.#settle()).deadline - this.now();
        const reaches = gapMs <= leftMs + slackMs;
        if (!reaches && leftMs <= 0) return;
        const stepMs = reaches ? Math.max(Math.min(gapMs, leftMs), 0) : leftMs;
        await this.#move(stepMs);
        leftMs -= stepMs;
      }
    });
  }

  async jump(ms: number): Promise<void> {
    checkMs("jump", ms);
    await this.#inTurn(async () => {
      await this.#settle();
      await this.#move(ms);
      await this.#settle();
    });
  }

  async idle(): Promise<void> {
    await this.#inTurn(() => this.#settle());
  }

  close(): Promise<void> {
    this.#closed ??= this.#running.close();
    return this.#closed;
  }

  #create(realm: string): Promise<Realm> {
    const { secretKey, publicKey: rootKey } = generateKey();
    // This throws for a bad name, before anything is kept of it.
    const root = connectRealm({ ...this.connection, realm, key: secretKey });
    const terms = { realm, rootKey, clockErrorMsMax, now: this.now() };
    return realmReplica(this.#running.node.replicas, realm)
      .submit((overlay) => createRealm(overlay, terms))
      .then((result) => {
        if (result.kind !== "settled") throw new Error(`realm ${realm} was not created: ${result.message}`);
        return root;
      });
  }

  async #move(ms: number): Promise<void> {
    for (const realm of this.#realms.keys()) await this.#keepSessions(realm, this.now() + ms);
    // In a turn of its own, so that no request sees the node's clock and the journal's apart.
    await nextTurn();
    this.#clock.move(ms);
    await this.#running.node.clock.sample();
  }

  /** A worker's heartbeats would have kept its session, had the time really passed. */
  async #keepSessions(realm: string, until: number): Promise<void> {
    const result = await realmReplica(this.#running.node.replicas, realm).submit((overlay) => {
      const tx = new RealmTransaction(overlay, { now: this.now(), interval: undefined });
      keepSessions(tx, until);
      if (tx.writeCount > 0) tx.emit(overlay, { kind: "maintenance" });
    });
    if (result.kind !== "settled") throw new Error(`realm ${realm} cannot be written: ${result.message}`);
  }

  async #settle(): Promise<Schedule> {
    const giveUpAt = performance.now() + busyMsMax;
    let schedule = await this.#schedule();
    for (let quietRounds = 0; quietRounds < quietRoundsMin; ) {
      this.#checkOpen();
      if (performance.now() > giveUpAt)
        throw new Error(
          `the workers have been busy for ${busyMsMax} ms; a process may be sending itself messages without end`,
        );
      const worked = await this.#activity.round();
      const before = schedule;
      schedule = await this.#schedule();
      const now = this.now();
      const isMaintaining = schedule.positions > before.positions && before.dueAt <= now;
      const isFiring = Math.min(before.deadline, schedule.deadline) <= now + slackMs;
      quietRounds = worked || isMaintaining || isFiring ? 0 : quietRounds + 1;
    }
    return schedule;
  }

  async #schedule(): Promise<Schedule> {
    const never = Number.POSITIVE_INFINITY;
    const all = { positions: 0, deadline: never, dueAt: never };
    for (const realm of this.#realms.keys()) {
      const read = await realmReplica(this.#running.node.replicas, realm).reads.ask(({ state, position }) =>
        taskOf(() => ({ position, deadline: nextDeadline(state), dueAt: maintenanceDueAt(state) })),
      );
      if (read.kind === "refused") throw new Error(`realm ${realm} cannot be read: ${read.message}`);
      const { position, deadline = never, dueAt = never } = read.reply;
      all.positions += position;
      all.deadline = Math.min(all.deadline, deadline);
      all.dueAt = Math.min(all.dueAt, dueAt);
    }
    return all;
  }

  #checkOpen(): void {
    if (this.#closed) throw new Error("the test cluster is closed");
  }
}

function checkMs(what: string, ms: number): void {
  if (!Number.isSafeInteger(ms) || ms < 0)
    throw new TypeError(`${what} takes a whole number of milliseconds, from 0, not ${ms}`);
}
