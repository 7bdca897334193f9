import { bytesToHex } from "@noble/hashes/utils.js";
import { pause } from "#client/runtime";
import { RealmError } from "#client/transit/outcomes";
import type { Share } from "#protocol/transit/values";
import type { Shift } from "./shift.ts";

/**
 * A dead worker's share is taken up within one beat more than this. Silence is counted in this worker's own
 * accepted beats, so an outage of the cluster makes nobody look dead.
 */
const silentBeatsMax = 4;

/** Marks a member that takes no share, but has work in hand. */
const leaving = "/leaving";

/** One worker's place in a group. Shares only save work: the realm refuses a turn that is done twice. */
export class Membership {
  /** Null is all of the work. */
  share: Share | null = null;
  readonly #shift: Shift;
  readonly #group: string;
  readonly #suffix: string;
  readonly #listeners: (() => void)[] = [];
  readonly #ended = new AbortController();
  #peers = new Map<string, { position: number; silentBeats: number }>();
  #announced: string | undefined;
  #beating: Promise<void> | undefined;

  constructor(shift: Shift, group: string) {
    this.#shift = shift;
    this.#group = group;
    this.#suffix = bytesToHex(shift.runtime.randomBytes(8));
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
      await pause(this.#shift.runtime.clock, this.#shift.heartbeatMs, signal);
      if (signal.aborted) return;
      try {
        await this.#beat();
      } catch (error) {
        this.#shift.report(`the heartbeat for ${this.#group} failed`, error);
        if (error instanceof RealmError && error.code === "AccessDenied") await this.#shift.renew();
      }
    }
  }

  async #beat(): Promise<void> {
    const { realm, isStopping } = this.#shift;
    const self = `${realm.principal}.${this.#suffix}${isStopping ? leaving : ""}`;
    const noted = await realm.operate({ presence: { group: this.#group, member: self } });
    if (noted.outcome !== "accepted") throw new RealmError(noted.error);
    if (this.#announced && this.#announced !== self) await this.#remove(this.#announced);
    this.#announced = self;

    const peers = (await this.#members()).filter(({ member }) => member !== self);
    this.#peers = new Map(
      peers.map(({ member, position }) => {
        const before = this.#peers.get(member);
        return [
          member,
          { position, silentBeats: before?.position === position ? before.silentBeats + 1 : 0 },
        ];
      }),
    );
    const dead = [...this.#peers].filter(([, peer]) => peer.silentBeats >= silentBeatsMax);
    const gone = new Set(dead.map(([member]) => member));
    const working = [...this.#peers.keys()].filter(
      (member) => !gone.has(member) && !member.endsWith(leaving),
    );
    this.#take(working.filter((member) => member < self).length, working.length + 1);
    await Promise.all([...gone].map((member) => this.#remove(member)));
  }

  #take(index: number, count: number): void {
    if (index === (this.share?.index ?? 0) && count === (this.share?.count ?? 1)) return;
    this.share = count === 1 ? null : { index, count };
    for (const listener of this.#listeners) listener();
  }

  async #members(): Promise<{ member: string; position: number }[]> {
    return (await this.#shift.realm.query("workers", { group: this.#group })).body.members;
  }

  /** If this fails, peers find the member silent and remove it. */
  #remove(member: string): Promise<unknown> {
    return this.#shift.realm.operate({ presence: { group: this.#group, member, present: false } });
  }
}
