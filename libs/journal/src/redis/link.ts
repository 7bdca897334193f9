import { Redis, type RedisOptions, ReplyError } from "ioredis";
import { Declined } from "../failures.ts";
import { JournalUnavailable } from "../journal.ts";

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

export function isRedisReply(error: unknown): error is Error {
  return error instanceof ReplyError;
}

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
