import { type Dispatcher, Pool } from "undici";
import { header } from "#protocol/headers";
import { headersIn, trunkTarget, useHttp } from "#protocol/trunk";
import type { Clock } from "../policy/clock.ts";
import type { CopyResult } from "../policy/evidence.ts";
import type { Member } from "../policy/member.ts";
import type { Lane } from "../policy/plan.ts";
import type { Abandon } from "../policy/race.ts";
import type { RouterSettings } from "../settings.ts";
import { Exchange } from "./exchange.ts";
import { labelOf, type NodeReply, type NodeRequest, nodeIdOf } from "./reply.ts";
import { TrunkKeeper } from "./trunk-keeper.ts";

export type Channel = Lane | "probe" | "warm" | "stream";

interface ChannelBounds {
  connections: number;
  /** Copies on a connection or waiting for one. Past it, a copy fails as unsent. */
  copiesMax: number;
  /** How long an abandoned copy keeps its connection. */
  drainMs: number;
}

const poolOptions: Pool.Options = {
  // undici's timers are too coarse for a race, which has its own.
  headersTimeout: 0,
  bodyTimeout: 0,
  connectTimeout: 2000,
  // Far below a node's 72 s, so that a write is never put on a connection that its node is closing as idle.
  keepAliveMaxTimeout: 30_000,
};

function boundsOf(settings: RouterSettings): Record<Channel, ChannelBounds> {
  const unqueued = (max: number): ChannelBounds => ({ connections: max, copiesMax: max, drainMs: 0 });
  return {
    ordinary: { connections: settings.nodeConnectionsMax, copiesMax: settings.requestsMax, drainMs: 1000 },
    wait: unqueued(settings.waitsMax),
    control: unqueued(settings.controlsMax),
    stream: unqueued(settings.streamsMax),
    probe: unqueued(2),
    warm: unqueued(4),
  };
}

/**
 * A node that names its slots has few connections, and one lane must not take them from the others. Requests and
 * controls queue here for theirs. Waits get one more, on which the node refuses those that it has no room for.
 */
function connectionsFor(slots: string): Partial<Record<Channel, number>> {
  const [, ordinary, wait, control] = /^([1-9]\d*),([1-9]\d*),([1-9]\d*)$/.exec(slots) ?? [];
  return ordinary ? { ordinary: Number(ordinary), wait: Number(wait) + 1, control: Number(control) } : {};
}

/** The connections to one node. */
export class Link {
  readonly #member: Member;
  readonly #clock: Clock;
  readonly #replyBytesMax: number;
  readonly #bounds: Record<Channel, ChannelBounds>;
  readonly #trunks: TrunkKeeper;
  readonly #pools = new Map<Channel, Pool>();
  readonly #closingPools = new Set<Pool>();
  readonly #copies: Record<Channel, number> = {
    ordinary: 0,
    wait: 0,
    control: 0,
    stream: 0,
    probe: 0,
    warm: 0,
  };
  /** As the node's `/health` last named them. */
  #slots = "";

  constructor(member: Member, settings: RouterSettings, clock: Clock) {
    this.#member = member;
    this.#clock = clock;
    this.#replyBytesMax = settings.replyBytesMax;
    this.#bounds = boundsOf(settings);
    this.#trunks = new TrunkKeeper(member.address, settings.replyBytesMax, clock);
  }

  get idle(): boolean {
    return this.#pools.size === 0 && this.#closingPools.size === 0 && this.#trunks.idle;
  }

  send(channel: Channel, request: NodeRequest, done: (result: CopyResult<NodeReply>) => void): Abandon {
    const { copiesMax, drainMs } = this.#bounds[channel];
    const exchange = new Exchange(
      {
        nodeId: this.#member.id,
        replyBytesMax: this.#replyBytesMax,
        closed: (reply) => {
          this.#copies[channel]--;
          if (reply) this.#heard(reply);
          if (reply && channel === "probe") this.#fitTo(String(reply.headers[header.slots] ?? ""));
        },
      },
      done,
    );
    if (++this.#copies[channel] > copiesMax) exchange.onResponseError();
    else this.#pool(channel).dispatch(request, exchange);
    return () => exchange.abandon(drainMs);
  }

  /** For an ordinary request that `fitsTrunk`. */
  sendByTrunk(request: NodeRequest, isRead: boolean, done: (result: CopyResult<NodeReply>) => void): Abandon {
    const trunk = this.#trunks.current;
    if (!trunk || trunk.busy) return this.send("ordinary", request, done);
    let abandon = trunk.send(request, (frame) => {
      const status = frame?.head[0];
      if (status === useHttp && isRead) {
        abandon = this.send("ordinary", request, done);
        return;
      }
      if (!frame || status === useHttp) return done({ kind: "lost" });
      const headers = headersIn(frame);
      const servedBy = nodeIdOf(headers, this.#member.id);
      const reply = { status: Number(status), label: labelOf(headers), servedBy, headers, body: frame.body };
      this.#heard(reply);
      done({ kind: "reply", reply });
    });
    return () => {
      abandon();
      return "lost";
    };
  }

  openStream(request: NodeRequest, signal: AbortSignal): Promise<Dispatcher.ResponseData> {
    return this.#pool("stream").request({ ...request, signal, reset: true });
  }

  /** Lets what is in flight finish, and puts no later request on a connection that exists now. */
  retireConnections(): void {
    for (const pool of this.#pools.values()) {
      this.#closingPools.add(pool);
      pool.close(() => this.#closingPools.delete(pool));
    }
    this.#pools.clear();
    this.#trunks.retire();
  }

  async destroy(): Promise<void> {
    this.#trunks.destroy();
    await Promise.all([...this.#pools.values(), ...this.#closingPools].map((pool) => pool.destroy()));
  }

  #heard({ headers }: NodeReply): void {
    this.#member.heard(this.#clock.now());
    if (headers[header.draining] === undefined) {
      if (headers[header.trunk] === trunkTarget) void this.#trunks.offered();
      return;
    }
    if (!this.#member.eligible) return;
    this.#member.beganDraining();
    // The node is about to close these, and a write that met the close would be uncertain.
    this.retireConnections();
  }

  #fitTo(slots: string): void {
    if (slots === this.#slots) return;
    this.#slots = slots;
    this.retireConnections();
  }

  #pool(channel: Channel): Pool {
    let pool = this.#pools.get(channel);
    if (pool === undefined) {
      const { connections } = this.#bounds[channel];
      pool = new Pool(this.#member.address, {
        ...poolOptions,
        connections: Math.min(connections, connectionsFor(this.#slots)[channel] ?? connections),
      });
      this.#pools.set(channel, pool);
    }
    return pool;
  }
}
