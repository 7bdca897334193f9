import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import { pause } from "#client/runtime";
import { RealmError } from "#client/transit/outcomes";
import type { Realm } from "#client/transit/realm";
import { action } from "#protocol/transit/authorization";
import type { Share } from "#protocol/transit/values";
import type { WorkerContext } from "./context.ts";

/**
 * A dead worker's share is taken up within one beat more than this. Silence is counted in this worker's own
 * accepted beats, so an outage of the cluster makes nobody look dead.
 */
const silentBeatsMax = 4;

/** Marks a member that takes no share, but has work in hand. */
const leaving = "/leaving";

function versionOf(member: string): number {
  return Number(/\/v(\d+)/.exec(member)?.[1] ?? 1);
}

/** No key prefix that anyone would grant covers this key, so only a grant on the whole kind does. */
const anyKey = "\uffff";

/** One worker's place in a group. Shares only save work: the realm refuses a turn that is done twice. */
export class Membership {
  /** Null is all of the work. */
  share: Share | null = null;
  /** A worker of a later version lives. Only such workers can serve every process, so they divide all the work. */
  isOutranked = false;
  readonly #version: number;
  readonly #context: WorkerContext;
  readonly #group: string;
  readonly #suffix: string;
  readonly #listeners: (() => void)[] = [];
  readonly #ended = new AbortController();
  #peers = new Map<string, { position: number; silentBeats: number }>();
  #announced: string | undefined;
  #beating: Promise<void> | undefined;

  constructor(context: WorkerContext, group: string, version: number) {
    this.#version = version;
    this.#context = context;
    this.#group = group;
    this.#suffix = bytesToHex(context.runtime.randomBytes(8));
  }

  /** Throws `RealmError` if the first beat fails. */
  async join(): Promise<void> {
    await this.#beat();
    this.#beating = this.#keepBeating();
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Whether another member signs as this principal. It asks the realm, since the member may be new. */
  async hasPeer(principal: number): Promise<boolean> {
    const members = await this.#members();
    return members.some(({ member }) => member.startsWith(`${principal}.`) && !member.includes(this.#suffix));
  }

  async leave(): Promise<void> {
    this.#ended.abort();
    await this.#beating;
    if (this.#announced) await this.#remove(this.#announced);
  }

  async #keepBeating(): Promise<void> {
    const { signal } = this.#ended;
    for (;;) {
      await pause(this.#context.runtime.clock, this.#context.heartbeatMs, signal);
      if (signal.aborted) return;
      try {
        await this.#beat();
      } catch (error) {
        await this.#context.recover(`the heartbeat for ${this.#group} failed`, error);
      }
    }
  }

  async #beat(): Promise<void> {
    const { realm, isStopping } = this.#context;
    const version = this.#version > 1 ? `/v${this.#version}` : "";
    const self = `${realm.principal}.${this.#suffix}${version}${isStopping ? leaving : ""}`;
    const noted = await realm.operate({ presence: { group: this.#group, member: self } });
    if (noted.outcome !== "accepted") throw new RealmError(noted.error);
    if (this.#announced && this.#announced !== self) await this.#remove(this.#announced);
    this.#announced = self;

    const peers = (await this.#members()).filter(({ member }) => member !== self);
    const before = this.#peers;
    this.#peers = new Map();
    const gone: string[] = [];
    const working: string[] = [];
    for (const { member, position } of peers) {
      const last = before.get(member);
      const silentBeats = last?.position === position ? last.silentBeats + 1 : 0;
      this.#peers.set(member, { position, silentBeats });
      if (silentBeats >= silentBeatsMax) gone.push(member);
      else if (!member.endsWith(leaving)) working.push(member);
    }
    this.isOutranked = working.some((member) => versionOf(member) > this.#version);
    const equals = working.filter((member) => versionOf(member) === this.#version);
    this.#take(equals.filter((member) => member < self).length, equals.length + 1);
    await Promise.all(gone.map((member) => this.#remove(member)));
  }

  #take(index: number, count: number): void {
    if (index === (this.share?.index ?? 0) && count === (this.share?.count ?? 1)) return;
    this.share = count === 1 ? null : { index, count };
    for (const listener of this.#listeners) listener();
  }

  async #members(): Promise<{ member: string; position: number }[]> {
    return (await this.#context.realm.query("workers", { group: this.#group })).body.members;
  }

  /** If this fails, peers find the member silent and remove it. */
  #remove(member: string): Promise<unknown> {
    return this.#context.realm.operate({ presence: { group: this.#group, member, present: false } });
  }
}

/**
 * The group with which a worker shares a kind. One whose rights cover only part of it would leave the rest of its
 * share undone, so it shares only with workers of the same principal.
 */
export async function groupFor(
  context: WorkerContext,
  given: Realm,
  name: string,
  hasEffects: boolean,
): Promise<string> {
  const { actions } = await given.authorization("decision", {
    process: { named: { kind: name, key: anyKey } },
  });
  const needed: (keyof typeof action)[] = ["execute", "delivery", "send"];
  if (hasEffects) needed.push("effect");
  const lacking = needed.filter((right) => (actions & action[right]) === 0);
  if (lacking.length === 0) return name;
  context.report(`this worker lacks ${lacking.join(", ")} on some or all of kind ${name}`);
  return `${given.principal}/${bytesToHex(sha256(utf8ToBytes(name)).subarray(0, 16))}`;
}
