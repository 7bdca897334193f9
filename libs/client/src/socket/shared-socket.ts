import { Connection, inBackground, type SocketPlatform } from "./connection.ts";

/** Requests wait this long for a socket that is opening or in doubt, and then go by HTTP. */
const patienceMs = 1000;
/** After a socket could not be opened, calls go by HTTP for a time that doubles between these. */
const reopenMsMin = 500;
const reopenMsMax = 60_000;

/** Is given a connection that is ready, or nothing if it is to use HTTP. */
type Waiter = (connection: Connection | undefined) => void;

/** A program talks to a handful of clusters. Past this, later clients of the oldest have a socket of their own. */
const urlsMax = 256;
const shared = new Map<string, SharedSocket>();

/** Every client of one URL has the same socket, as they have the same pool of HTTP connections. */
export function socketFor(platform: SocketPlatform, url: string): SharedSocket {
  const socket = shared.get(url) ?? new SharedSocket(platform, url);
  shared.set(url, socket);
  if (shared.size > urlsMax) shared.delete(shared.keys().next().value as string);
  return socket;
}

/** Opens a socket when one is needed, and decides for each request between that and HTTP. */
export class SharedSocket {
  readonly #platform: SocketPlatform;
  readonly #url: string;
  #connection: Connection | undefined;
  #hasOpened = false;
  #waiters: Waiter[] = [];
  #patience: ReturnType<typeof setTimeout> | undefined;
  /** Until a socket is next ready, so that a proxy that swallows the handshake delays a program only once. */
  #isOutOfPatience = false;
  #failures = 0;
  #reopenAt = 0;
  #reopening: ReturnType<typeof setTimeout> | undefined;
  /** Each ends a stream that had to go by HTTP. */
  readonly #strays = new Set<() => void>();

  constructor(platform: SocketPlatform, url: string) {
    this.#platform = platform;
    this.#url = url;
  }

  /** Calls `waiter` once, now or within `patienceMs`. A stream would hold a connection for long, so it always tries. */
  whenReady(isStream: boolean, waiter: Waiter): void {
    const isReady = this.#connection?.isReady();
    if (!this.#connection && (isStream || performance.now() >= this.#reopenAt)) this.#open();
    if (isReady) {
      waiter(this.#connection);
    } else if (!this.#connection || this.#isOutOfPatience) {
      waiter(undefined);
    } else {
      this.#waiters.push(waiter);
      this.#patience ??= setTimeout(() => this.#losePatience(), patienceMs);
    }
  }

  /**
   * Calls `end` once a socket is ready, and keeps trying for one until then. Or else the streams that met an outage
   * would use up a browser's six connections for good. Answers the way to withdraw.
   */
  whenBack(end: () => void): () => void {
    this.#strays.add(end);
    this.#planReopening();
    return () => this.#strays.delete(end);
  }

  #open(): void {
    this.#hasOpened = false;
    try {
      const connection = new Connection(this.#platform, this.#url, () => {
        if (connection === this.#connection) this.#changed(connection);
      });
      this.#connection = connection;
    } catch {
      this.#failed();
    }
  }

  #changed({ state }: Connection): void {
    if (state === "doubted") return;
    if (state === "ready") {
      this.#hasOpened = true;
      this.#isOutOfPatience = false;
      this.#failures = 0;
      for (const end of [...this.#strays]) end();
    } else {
      this.#connection = undefined;
      if (!this.#hasOpened) this.#failed();
      this.#planReopening();
    }
    this.#release();
  }

  #failed(): void {
    const backoffMs = Math.min(reopenMsMin * 2 ** this.#failures++, reopenMsMax);
    this.#reopenAt = performance.now() + (backoffMs * (1 + Math.random())) / 2;
  }

  #losePatience(): void {
    this.#isOutOfPatience = true;
    this.#release();
  }

  #release(): void {
    clearTimeout(this.#patience);
    this.#patience = undefined;
    for (const waiter of this.#waiters.splice(0))
      waiter(this.#connection?.isReady() ? this.#connection : undefined);
  }

  #planReopening(): void {
    if (this.#strays.size === 0 || this.#connection || this.#reopening) return;
    const reopen = (): void => {
      this.#reopening = undefined;
      if (this.#strays.size > 0 && !this.#connection) this.#open();
      this.#planReopening();
    };
    this.#reopening = inBackground(
      setTimeout(reopen, Math.max(this.#reopenAt - performance.now(), reopenMsMin)),
    );
  }
}
