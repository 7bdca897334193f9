import { Caller, type Receiver } from "#protocol/frames/caller";
import { FrameWriter, frameAt, frameBytesInMessage, type Platform } from "#protocol/frames/format";

export interface WireEvents {
  opened(): void;
  message(bytes: Uint8Array): void;
  /** Also if it never opened. It may be called more than once. */
  closed(): void;
}

export interface Wire {
  send(bytes: Uint8Array): void;
  close(): void;
  /** Says whether the socket should keep the program running. At first it must not. */
  hold?(isInUse: boolean): void;
}

/** WebSockets, as a browser or Node has them. */
export interface SocketPlatform extends Platform<Uint8Array> {
  /** It may throw, but must not call `events` before it has returned. */
  open(url: string, events: WireEvents): Wire;
  encode(text: string): Uint8Array;
  decode(bytes: Uint8Array): string;
}

/** A request that a frame can hold. */
export interface Framed {
  head: string[];
  authorization: string | undefined;
  body: Uint8Array;
}

/** A socket that is in doubt at three checks in a row is closed. */
const checkMs = 2500;
/** An idle socket is closed after this, before a proxy would. One in use has then missed two heartbeats. */
const silenceMsMax = 35_000;

/** A timer that does not keep Node running. */
export function inBackground<Timer>(timer: Timer): Timer {
  (timer as { unref?(): void }).unref?.();
  return timer;
}

/**
 * One WebSocket. It is in doubt while it opens, and from when it may have died unnoticed until it next brings
 * something. Only one that is `ready` is given requests.
 */
export class Connection {
  readonly #caller: Caller<Uint8Array>;
  state: "opening" | "ready" | "doubted" | "leaving" | "closed" = "opening";
  /** How many messages it has brought. */
  #heard = 0;
  #heardAt = performance.now();
  #checksInDoubt = 0;
  readonly #wire: Wire;
  readonly #changed: () => void;
  readonly #checks: ReturnType<typeof setInterval>;

  /** `changed` is called after each change of `state`. */
  constructor(platform: SocketPlatform, url: string, changed: () => void) {
    this.#changed = changed;
    const wire = platform.open(url, {
      opened: () => this.#hear(),
      message: (bytes) => this.#receive(platform, bytes),
      closed: () => this.#close(),
    });
    this.#wire = wire;
    const writer = new FrameWriter(platform, (bytes) => this.state !== "closed" && wire.send(bytes));
    this.#caller = new Caller(writer, () => (this.state === "leaving" ? this.#close() : wire.hold?.(false)));
    this.#checks = inBackground(setInterval(() => this.#check(), checkMs));
  }

  /** Whether a request may be sent now. Asking may change `state`. */
  isReady(): boolean {
    // Timers do not run while a laptop sleeps or a function is frozen.
    if (performance.now() - this.#heardAt > silenceMsMax) this.#doubt();
    if (this.#caller.spent) this.#leave();
    return this.state === "ready";
  }

  /** Answers the way to give the request up. */
  send({ head, authorization, body }: Framed, receiver: Receiver<Uint8Array>): (cause: string) => void {
    const heard = this.#heard;
    if (this.#caller.idle) this.#wire.hold?.(true);
    const id = this.#caller.send(head, authorization, body, receiver);
    return (cause) => {
      // If its time ran out on a socket that has brought nothing since, the retry must not go the same way.
      if (this.#caller.cancel(id, cause) && this.#heard === heard) this.#doubt();
    };
  }

  #doubt(): void {
    if (this.state !== "ready") return;
    this.#caller.ping();
    this.#become("doubted");
  }

  #receive(platform: SocketPlatform, message: Uint8Array): void {
    let isDraining = false;
    for (let at = 0; at < message.length; ) {
      const size = frameBytesInMessage(message, at);
      if (size === undefined) {
        this.#close();
        return;
      }
      const frame = frameAt(platform, message, at);
      at += size;
      if (frame.id !== 0) this.#caller.receive(frame);
      else isDraining ||= frame.head[0] === "drain";
    }
    if (isDraining) this.#leave();
    this.#hear();
  }

  #hear(): void {
    this.#heard++;
    this.#heardAt = performance.now();
    this.#checksInDoubt = 0;
    if (this.state === "opening" || this.state === "doubted") this.#become("ready");
  }

  #check(): void {
    if (this.state === "opening" || this.state === "doubted") {
      if (++this.#checksInDoubt > 2) this.#close();
    } else if (this.#caller.idle && performance.now() - this.#heardAt > silenceMsMax) {
      this.#close();
    }
  }

  /** Takes nothing more, and closes after its last reply. */
  #leave(): void {
    if (this.#caller.idle) this.#close();
    else if (this.state !== "closed") this.#become("leaving");
  }

  #close(): void {
    if (this.state === "closed") return;
    clearInterval(this.#checks);
    this.#become("closed");
    this.#wire.close();
    this.#caller.close("the socket closed");
  }

  #become(state: Connection["state"]): void {
    this.state = state;
    this.#changed();
  }
}
