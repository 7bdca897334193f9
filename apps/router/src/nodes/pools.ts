import { Pool } from "undici";
import { FairShare } from "#server/fair-share";
import type { Headers, RequestClass } from "../policy/plan.ts";
import { unverified } from "../policy/policy.ts";
import type { Abandon } from "../policy/race.ts";
import type { RouterSettings } from "../settings.ts";
import { TenantQueue } from "../tenant-queue.ts";
import { Exchange } from "./exchange.ts";
import type { Done, NodeReply, NodeRequest, StreamedReply } from "./messages.ts";

type Channel = RequestClass | "probe" | "warm" | "stream";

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
 * A node that names its slots has few connections, and one class must not take them from the others. Requests and
 * controls queue here for theirs. Waits get one more, on which the node refuses those that it has no room for.
 */
function connectionsFor(slots: string): Partial<Record<Channel, number>> {
  const [, ordinary, wait, control] = /^([1-9]\d*),([1-9]\d*),([1-9]\d*)$/.exec(slots) ?? [];
  return ordinary ? { ordinary: Number(ordinary), wait: Number(wait) + 1, control: Number(control) } : {};
}

/** A node reads all that it is sent at once, so a tenant's bodies above this size wait here for their turn. */
const largeBodyBytes = 256 * 1024;
const largeBodiesBytesMax = 4 * 1024 * 1024;

type Received = (status: number, headers: Headers, body: Buffer[]) => NodeReply;

/** The HTTP connections to one node, in a pool for each channel. */
export class Pools {
  readonly #address: string;
  readonly #received: Received;
  readonly #replyBytesMax: number;
  readonly #bounds: Record<Channel, ChannelBounds>;
  /** Of the ordinary connections. In undici's own queue, one tenant's slow requests would hold up all others. */
  readonly #connections: FairShare;
  readonly #waiting = new TenantQueue<() => void>();
  /** The bytes of each tenant's large bodies that are unanswered, and those that wait behind them. */
  readonly #largeBodies = new FairShare(Number.POSITIVE_INFINITY);
  readonly #waitingLarge = new TenantQueue<() => void>();
  readonly #pools = new Map<Channel, Pool>();
  readonly #closingPools = new Set<Pool>();
  readonly #copies = { ordinary: 0, wait: 0, control: 0, stream: 0, probe: 0, warm: 0 };
  /** As the node's `/health` last named them. They size the pools that are opened from then on. */
  slots = "";

  constructor(address: string, settings: RouterSettings, received: Received) {
    this.#address = address;
    this.#received = received;
    this.#replyBytesMax = settings.replyBytesMax;
    this.#bounds = boundsOf(settings);
    this.#connections = new FairShare(settings.nodeConnectionsMax);
  }

  get idle(): boolean {
    return this.#pools.size === 0 && this.#closingPools.size === 0;
  }

  send(channel: Channel, request: NodeRequest, done: Done): Abandon {
    if (channel !== "ordinary") return this.#dispatch(channel, request, done);
    const tenant = request.sender?.tenant ?? unverified;
    const largeBytes = request.body && request.body.length > largeBodyBytes ? request.body.length : 0;
    const queue = largeBytes > 0 ? this.#waitingLarge : this.#waiting;
    let abandon: Abandon = () => {
      queue.delete(tenant, start);
      return "unsent";
    };
    const start = (): void => {
      this.#connections.take(tenant, 1);
      this.#largeBodies.take(tenant, largeBytes);
      abandon = this.#dispatch(channel, request, done, () => {
        this.#connections.giveBack(tenant, 1);
        this.#largeBodies.giveBack(tenant, largeBytes);
        // undici is still busy with the connection that has come free.
        if (!this.#waiting.empty || !this.#waitingLarge.empty) queueMicrotask(() => this.#startWaiting());
      });
    };
    if (queue.has(tenant) || !this.#hasRoom(queue, tenant)) queue.add(tenant, start);
    else start();
    return () => abandon();
  }

  async openStream(request: NodeRequest, signal: AbortSignal): Promise<StreamedReply> {
    const { statusCode, headers, body } = await this.#pool("stream").request({
      ...request,
      signal,
      reset: true,
    });
    // Its reader learns of an error by reading, and there may be none yet.
    return { status: statusCode, headers, body: body.on("error", () => {}) };
  }

  retire(): void {
    for (const pool of this.#pools.values()) {
      this.#closingPools.add(pool);
      pool.close(() => this.#closingPools.delete(pool));
    }
    this.#pools.clear();
  }

  async destroy(): Promise<void> {
    this.#waiting.clear();
    this.#waitingLarge.clear();
    await Promise.all([...this.#pools.values(), ...this.#closingPools].map((pool) => pool.destroy()));
  }

  #hasRoom(queue: TenantQueue<() => void>, tenant: string): boolean {
    const isHeldUp = queue === this.#waitingLarge && this.#largeBodies.heldBy(tenant) >= largeBodiesBytesMax;
    return !isHeldUp && this.#connections.hasRoom(tenant, 1);
  }

  #startWaiting(): void {
    for (const queue of [this.#waiting, this.#waitingLarge]) {
      const hasRoom = (tenant: string): boolean => this.#hasRoom(queue, tenant);
      for (let start = queue.shift(hasRoom); start; start = queue.shift(hasRoom)) start();
    }
  }

  #dispatch(channel: Channel, { sender, ...request }: NodeRequest, done: Done, closed?: () => void): Abandon {
    const { copiesMax, drainMs } = this.#bounds[channel];
    const release = sender?.retain();
    const exchange = new Exchange(
      {
        received: this.#received,
        replyBytesMax: this.#replyBytesMax,
        sender,
        closed: () => {
          this.#copies[channel]--;
          release?.();
          closed?.();
        },
      },
      done,
    );
    if (++this.#copies[channel] > copiesMax) exchange.onResponseError();
    else this.#pool(channel).dispatch(request, exchange);
    return () => exchange.abandon(drainMs);
  }

  #pool(channel: Channel): Pool {
    let pool = this.#pools.get(channel);
    if (pool === undefined) {
      const { connections } = this.#bounds[channel];
      pool = new Pool(this.#address, {
        ...poolOptions,
        connections: Math.min(connections, connectionsFor(this.slots)[channel] ?? connections),
      });
      this.#pools.set(channel, pool);
    }
    return pool;
  }
}
