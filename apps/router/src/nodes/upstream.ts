import { LRUCache } from "lru-cache";
import { headersIn, useHttp } from "#protocol/frames/format";
import { header } from "#protocol/headers";
import { trunkTarget } from "#server/frames/trunk";
import type { Member } from "../policy/fleet.ts";
import type { Headers } from "../policy/plan.ts";
import { type Clock, type Policy, unverified } from "../policy/policy.ts";
import type { Abandon } from "../policy/race.ts";
import type { RouterSettings } from "../settings.ts";
import type { Done, NodeReply, NodeRequest, StreamedReply } from "./messages.ts";
import { Pools } from "./pools.ts";
import { Trunk } from "./trunk.ts";

/** Something between router and node may pass HTTP and refuse a trunk. */
const reopenMsMin = 1000;
/** After a reply past this size, a tenant's reads go by HTTP for a while, since the next may be as large. */
const largeReplyBytesMin = 64 * 1024;
const largeReplyMs = 1000;
const largeReadersMax = 1024;
/** A difference of clocks below this is not corrected, so that times from a sound clock never step back. */
const clockToleranceMs = 1000;

/** Connects the policy's fleet to real nodes. */
export class Upstreams {
  readonly #policy: Policy;
  readonly #settings: RouterSettings;
  readonly #upstreams = new Map<Member, Upstream>();
  #clockOffsetMs = 0;

  constructor(policy: Policy, settings: RouterSettings) {
    this.#policy = policy;
    this.#settings = settings;
  }

  to(member: Member): Upstream {
    let upstream = this.#upstreams.get(member);
    if (upstream === undefined) {
      upstream = new Upstream(member, this.#settings, this.#policy.clock);
      this.#upstreams.set(member, upstream);
    }
    return upstream;
  }

  /** A node that is no longer listed gets nothing new, and finishes what it has. */
  setAddresses(addresses: readonly string[]): void {
    const { fleet } = this.#policy;
    fleet.setAddresses(addresses);
    for (const [member, upstream] of this.#upstreams) {
      if (fleet.members.includes(member)) continue;
      if (upstream.idle) this.#upstreams.delete(member);
      else upstream.retireConnections();
    }
  }

  /** The time that a router stamps on writes and tells to clients: its own, unless the nodes' is another. */
  clusterTime(): number {
    return Date.now() + this.#clockOffsetMs;
  }

  /** `told` is a node's `x-lakefront-time`, in answer to a request that was sent `tookMs` ago. */
  observeTime(told: unknown, tookMs: number): void {
    const offsetMsMin = Number(told) - Date.now();
    if (!Number.isSafeInteger(offsetMsMin)) return;
    const allows = (ms: number): boolean =>
      offsetMsMin - clockToleranceMs <= ms && ms <= offsetMsMin + tookMs + clockToleranceMs;
    if (allows(0)) this.#clockOffsetMs = 0;
    else if (!allows(this.#clockOffsetMs)) this.#clockOffsetMs = offsetMsMin;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#upstreams.values()].map((upstream) => upstream.destroy()));
  }
}

/** The connections to one node: if it offers trunks, one for calls and one for streams, and HTTP for the rest. */
export class Upstream {
  readonly http: Pools;
  readonly #member: Member;
  readonly #clock: Clock;
  /** When each tenant last had a large reply. */
  readonly #largeReaders = new LRUCache<string, number>({ max: largeReadersMax });
  readonly #calls: TrunkSeries;
  /** Apart, so that a change that goes out to thousands of streams holds up no call. */
  readonly #streams: TrunkSeries;
  #offersTrunks = false;
  #openedAt = Number.NEGATIVE_INFINITY;

  constructor(member: Member, settings: RouterSettings, clock: Clock) {
    this.#member = member;
    this.#clock = clock;
    const open = (): Promise<Trunk | undefined> => Trunk.open(member.address, settings.replyBytesMax);
    this.#calls = new TrunkSeries(open);
    this.#streams = new TrunkSeries(open);
    this.http = new Pools(member.address, settings, (...reply) => this.#received(...reply));
  }

  get idle(): boolean {
    return this.http.idle && this.#calls.closed && this.#streams.closed;
  }

  /** For an ordinary request that `fitsTrunk`. It goes by HTTP if there is no trunk with room for it. */
  sendByTrunk(request: NodeRequest, isRead: boolean, done: Done): Abandon {
    const { sender, body } = request;
    const tenant = sender?.tenant ?? unverified;
    const trunk = this.#calls.current;
    const largeAt = isRead ? this.#largeReaders.get(tenant) : undefined;
    const readsLarge = largeAt !== undefined && this.#clock.now() < largeAt + largeReplyMs;
    if (readsLarge || !trunk?.hasRoomFor(tenant, body?.length ?? 0))
      return this.http.send("ordinary", request, done);
    let abandon = trunk.call(tenant, request, (frame) => {
      if (!frame) return done({ kind: "lost" });
      const status = frame.head[0];
      const bytes = frame.body.length;
      if (status === useHttp || bytes > largeReplyBytesMin) this.#largeReaders.set(tenant, this.#clock.now());
      if (status === useHttp) {
        if (isRead) abandon = this.http.send("ordinary", request, done);
        else done({ kind: "lost" });
      } else if (sender?.takeReplyBytes(bytes, bytes) === false) {
        done({ kind: "dropped" });
      } else {
        // A copy, since a slow reader would otherwise keep alive all the frames that came with this one.
        const reply = this.#received(Number(status), headersIn(frame), [Buffer.from(frame.body)]);
        done({ kind: "reply", reply });
      }
    });
    return () => {
      abandon();
      return "lost";
    };
  }

  /** A stream that may go `byTrunk` waits for one to open, or else a burst of them would each take a connection. */
  async openStream(request: NodeRequest, byTrunk: boolean, signal: AbortSignal): Promise<StreamedReply> {
    const trunk = byTrunk && this.#offersTrunks ? await this.#streams.open() : undefined;
    const reply = trunk?.takesRequests && !trunk.busy ? await trunk.stream(request, signal) : undefined;
    return reply ?? this.http.openStream(request, signal);
  }

  /** Takes the slots that the node's `/health` names. */
  fitTo(slots: string): void {
    if (slots === this.http.slots) return;
    this.http.slots = slots;
    this.retireConnections();
  }

  /** Lets what is in flight finish, and puts no later request on a connection that exists now. */
  retireConnections(): void {
    this.http.retire();
    this.#calls.end("retire");
    this.#streams.end("retire");
  }

  destroy(): Promise<void> {
    this.#calls.end("destroy");
    this.#streams.end("destroy");
    return this.http.destroy();
  }

  #received(status: number, headers: Headers, body: Buffer[]): NodeReply {
    this.#member.heard(this.#clock.now());
    if (headers[header.draining] === undefined) {
      if (headers[header.trunk] === trunkTarget) this.#offeredTrunks();
    } else if (this.#member.eligible) {
      this.#member.beganDraining();
      // The node is about to close these, and a write that met the close would be uncertain.
      this.retireConnections();
    }
    return replyOf(status, headers, body, this.#member.id);
  }

  #offeredTrunks(): void {
    const now = this.#clock.now();
    this.#offersTrunks = true;
    if (this.#calls.current || now < this.#openedAt + reopenMsMin) return;
    this.#openedAt = now;
    void this.#calls.open();
  }
}

/** The trunk that takes requests, and those before it that only wait for their last replies. */
class TrunkSeries {
  readonly #open: () => Promise<Trunk | undefined>;
  #trunks: Trunk[] = [];
  #opening: Promise<Trunk | undefined> | undefined;

  constructor(open: () => Promise<Trunk | undefined>) {
    this.#open = open;
  }

  get current(): Trunk | undefined {
    const newest = this.#trunks.at(-1);
    return newest?.takesRequests ? newest : undefined;
  }

  get closed(): boolean {
    return this.#trunks.every((trunk) => trunk.closed);
  }

  /** Opens one unless there is one. */
  async open(): Promise<Trunk | undefined> {
    if (this.current || this.#opening) return this.current ?? this.#opening;
    const opening = this.#open().then((trunk) => {
      if (this.#opening !== opening) return void trunk?.destroy();
      this.#opening = undefined;
      if (trunk) this.#trunks = [...this.#trunks.filter(({ closed }) => !closed), trunk];
      return trunk;
    });
    this.#opening = opening;
    return opening;
  }

  end(how: "retire" | "destroy"): void {
    this.#opening = undefined;
    for (const trunk of this.#trunks) trunk[how]();
  }
}

export function replyOf(status: number, headers: Headers, body: Buffer[], nodeId: string): NodeReply {
  const { [header.outcome]: given, [header.node]: id, [header.final]: final } = headers;
  const label = given === "settled" || given === "refused" || given === "uncertain" ? given : undefined;
  const servedBy = typeof id === "string" ? id : nodeId;
  return { status, label, final: final !== undefined, servedBy, headers, body };
}
