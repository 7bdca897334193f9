import { isIP } from "node:net";
import { type ConnectionOptions, checkServerIdentity } from "node:tls";
import { Redis, type RedisOptions } from "ioredis";
import type { Endpoint, RedisAddress } from "../address.ts";
import { certificatesOf } from "../certificates.ts";
import { Declined } from "../failures.ts";
import { JournalUnavailable } from "../journal.ts";
import type { JournalSettings } from "../settings.ts";
import { faultOf, isRedisReply } from "./refusals.ts";
import { checkEviction, checkServer } from "./server-check.ts";

export type Argument = string | number | Buffer;

/** By default ioredis queues commands and sends them again after a lost reply, which would run them twice. */
const oneLife: RedisOptions = {
  lazyConnect: true,
  retryStrategy: null,
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  maxRetriesPerRequest: 0,
  enableReadyCheck: false,
  disconnectTimeout: 0,
  protocol: 2,
  connectionName: "lakefront",
};

/**
 * One connection, which never reconnects. So whatever was checked when it opened holds for every command on
 * it, and WAIT speaks of the writes that it carried.
 */
export class Link {
  private readonly redis: Redis;
  private readonly dropped = new AbortController();
  private isCorked = false;
  private latestWait: Promise<unknown> | undefined;

  constructor(
    options: RedisOptions,
    private readonly timeoutMs: number,
  ) {
    this.redis = new Redis({ ...options, ...oneLife, commandTimeout: timeoutMs });
    this.redis.on("error", (error) => this.drop(error));
    this.redis.on("end", () => this.drop(new Error("Redis closed the connection")));
  }

  get isDropped(): boolean {
    return this.dropped.signal.aborted;
  }

  async connect(): Promise<void> {
    const { signal } = this.dropped;
    const timer = setTimeout(() => this.drop(new Error(`no answer in ${this.timeoutMs} ms`)), this.timeoutMs);
    try {
      await new Promise((resolve, reject) => {
        signal.addEventListener("abort", () => reject(signal.reason));
        this.redis.connect().then(resolve, (error) => this.drop(error));
      });
    } finally {
      clearTimeout(timer);
    }
  }

  /** Throws `Declined` if nothing was sent, and a reply error as it came. After any other, nothing is known. */
  async send(command: string, args: Argument[]): Promise<unknown> {
    // ioredis reports the end some turns later, and until then every call would be given this link.
    if (!this.redis.stream.writable) this.drop(new Error("Redis closed the connection"));
    if (this.isDropped) throw new Declined("the connection to Redis is closed");
    this.latestWait = undefined;
    this.coalesce();
    try {
      return await this.redis.callBuffer(command, args);
    } catch (error) {
      if (isRedisReply(error)) throw error;
      // Replies come in order, so after a missing one this connection is of no more use.
      this.drop(error as Error);
      throw new JournalUnavailable(`no reply from Redis: ${(error as Error).message}`, { cause: error });
    }
  }

  /** How many replicas have everything that this connection wrote. Callers with no command between them share. */
  async acknowledgements(wanted: number): Promise<number> {
    // WAIT holds up the commands behind it, which must not time out for that alone.
    this.latestWait ??= this.send("wait", [wanted, Math.ceil(this.timeoutMs / 2)]);
    return (await this.latestWait) as number;
  }

  drop(reason: Error): void {
    if (this.isDropped) return;
    this.dropped.abort(reason);
    this.redis.disconnect();
  }

  /** The commands of one turn of the event loop leave in one write, and so share one fsync in Redis. */
  private coalesce(): void {
    if (this.isCorked) return;
    const { stream } = this.redis;
    this.isCorked = true;
    stream.cork();
    setImmediate(() => {
      this.isCorked = false;
      stream.uncork();
    });
  }
}

/**
 * A connection answers in order, so slow transfers get their own: `quick` has small appends and reads,
 * `large` the big ones, and `bulk` checkpoints, trimming and blobs.
 */
export type Traffic = "quick" | "large" | "bulk";

/** The most that one call moves as quick traffic: about a millisecond of a local network. */
export const quickBytesMax = 128 * 1024;

/** After a failure to connect, calls are refused for this long, so that an outage causes no storm of attempts. */
const reconnectPauseMs = 50;

/** An operator can turn eviction on while connections stay open. */
const recheckPauseMs = 2000;

interface Attempt {
  endpoint: Endpoint;
  /** Whether it is the one link to its server that no wait or large transfer holds up. */
  isPrompt: boolean;
  link: Link;
  checked: Promise<Link>;
  /** Infinite while it is being made, and zero once it has succeeded. */
  retryAt: number;
}

export function sameEndpoint(a: Endpoint, b: Endpoint): boolean {
  return a.host === b.host && a.port === b.port;
}

/**
 * A cluster and its sentinels name servers by IP address, which certificates seldom hold. A server that is known
 * only so may instead prove that it is one of the hosts of the URL, all of which the operator trusts.
 */
function identityCheckFor({ endpoints }: RedisAddress): typeof checkServerIdentity {
  const hosts = endpoints.map(({ host }) => host);
  return (host, certificate) => {
    const error = checkServerIdentity(host, certificate);
    if (!error || !isIP(host)) return error;
    if (hosts.some((named) => checkServerIdentity(named, certificate) === undefined)) return undefined;
    error.message += "; name this server in the journal's URL as its certificate does";
    return error;
  };
}

/** Checked connections, opened when first needed and again after each loss. */
export class LinkPool {
  private readonly attempts = new Map<string, Attempt>();
  private readonly tls: ConnectionOptions | undefined;
  private isClosed = false;
  private recheckedAt = performance.now();

  constructor(
    private readonly address: RedisAddress,
    private readonly settings: JournalSettings,
  ) {
    const certificates = certificatesOf(address, settings, "begin it with rediss");
    this.tls = certificates && { ...certificates, checkServerIdentity: identityCheckFor(address) };
  }

  /**
   * Throws `Declined`. With Sentinel, the link goes to the primary, whatever the endpoint. WAIT holds up its whole
   * connection, so calls that may wait for replicas never share one with calls that do not.
   */
  linkTo(endpoint: Endpoint, traffic: Traffic, mayWait: boolean): Promise<Link> {
    if (this.isClosed) return Promise.reject(new Declined("the journal is closed"));
    const name = `${traffic} ${mayWait} ${endpoint.host} ${endpoint.port}`;
    const known = this.attempts.get(name);
    if (known && !isSpent(known)) return known.checked;

    for (const [other, attempt] of this.attempts) if (isSpent(attempt)) this.attempts.delete(other);
    const link = new Link(this.optionsFor(endpoint), this.settings.journalTimeoutMs);
    const attempt = {
      endpoint,
      isPrompt: traffic === "quick" && !mayWait,
      link,
      checked: this.open(link, endpoint),
      retryAt: Infinity,
    };
    attempt.checked.then(
      () => (attempt.retryAt = 0),
      () => (attempt.retryAt = performance.now() + reconnectPauseMs),
    );
    this.attempts.set(name, attempt);
    return attempt.checked;
  }

  /** Drops, in the background, every link to a server that has begun to evict. New ones then fail their check. */
  recheck(): void {
    if (performance.now() - this.recheckedAt < recheckPauseMs) return;
    this.recheckedAt = performance.now();
    for (const { endpoint, isPrompt, link, retryAt } of this.attempts.values()) {
      if (!isPrompt || retryAt !== 0) continue;
      checkEviction(link, this.settings.allowWeakDurability).catch((error) => {
        if (faultOf(error) !== "journal_eviction") return;
        for (const other of this.attempts.values())
          if (sameEndpoint(other.endpoint, endpoint)) other.link.drop(error);
      });
    }
  }

  close(): void {
    this.isClosed = true;
    for (const { link } of this.attempts.values()) link.drop(new Error("the journal is closed"));
  }

  private async open(link: Link, { host, port }: Endpoint): Promise<Link> {
    try {
      await link.connect();
      await checkServer(link, this.address, this.settings.allowWeakDurability);
      return link;
    } catch (error) {
      link.drop(error as Error);
      // A failure on every address of a host has a code and no message.
      const { message, code } = error as NodeJS.ErrnoException;
      const member = this.address.kind === "cluster" ? `${host}:${port}: ` : "";
      throw new Declined(`${member}${(message || String(code)).trim().replaceAll("\n", " ")}`, {
        fault: faultOf(error as Error),
      });
    }
  }

  private optionsFor(endpoint: Endpoint): RedisOptions {
    const { username, password, sentinel, endpoints } = this.address;
    if (!sentinel) {
      const servername = isIP(endpoint.host) ? undefined : endpoint.host;
      return { ...endpoint, username, password, tls: this.tls && { ...this.tls, servername } };
    }
    return {
      ...sentinel,
      username,
      password,
      sentinels: endpoints.map((each) => ({ ...each })),
      tls: this.tls,
      sentinelTLS: this.tls,
      enableTLSForSentinelMode: this.address.tls,
      // Drops the connection when the sentinels announce another primary.
      failoverDetector: true,
      sentinelRetryStrategy: () => null,
      // A silent sentinel must leave time to ask the others.
      connectTimeout: this.settings.journalTimeoutMs / (endpoints.length + 1),
      sentinelCommandTimeout: this.settings.journalTimeoutMs / (endpoints.length + 1),
    };
  }
}

function isSpent({ link, retryAt }: Attempt): boolean {
  return link.isDropped && performance.now() >= retryAt;
}
