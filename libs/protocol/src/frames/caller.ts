import { detached, type Frame, frameLimits, noBytes } from "./format.ts";

/** Hears how a request ends. Exactly one of these is called, unless the request is given up first. */
export interface Receiver<Bytes extends Uint8Array> {
  /** A whole reply, or `useHttp`. */
  reply(frame: Frame<Bytes>): void;
  /** The head of a reply whose body follows. Reading `chunks` gives credit, and they throw if it is cut off. */
  begin(status: number, frame: Frame<Bytes>, chunks: AsyncIterable<Bytes>): void;
  /** The request may have run, or still may. */
  lost(cause: string): void;
}

/**
 * Emptied when forgotten. The tables that a busy map outgrows lie in V8's old space, and would keep whole requests
 * alive until a full collection.
 */
interface Open<Bytes extends Uint8Array> {
  receiver: Receiver<Bytes> | undefined;
  chunks: Chunks<Bytes> | undefined;
}

/** The end of a connection that makes requests: a client's socket, or a router's trunk. */
export class Caller<Bytes extends Uint8Array> {
  readonly #writer: { add(frame: Frame): void };
  readonly #onIdle: () => void;
  readonly #open = new Map<number, Open<Bytes>>();
  #authorization: string | undefined;
  #lastId = 0;

  /** `onIdle` is called whenever the last open request ends. */
  constructor(writer: { add(frame: Frame): void }, onIdle: () => void) {
    this.#writer = writer;
    this.#onIdle = onIdle;
  }

  get idle(): boolean {
    return this.#open.size === 0;
  }

  /** An id must not come round again while a late reply could still bear it. */
  get spent(): boolean {
    return this.#lastId === 2 ** 32 - 1;
  }

  /** Answers the request's id. `authorization` is sent only if it is not that of the request before. */
  send(
    head: string[],
    authorization: string | undefined,
    body: Uint8Array,
    receiver: Receiver<Bytes>,
  ): number {
    if (authorization !== this.#authorization) {
      this.#authorization = authorization;
      this.#say(0, authorization === undefined ? ["token"] : ["token", "authorization", authorization]);
    }
    const id = ++this.#lastId;
    this.#open.set(id, { receiver, chunks: undefined });
    this.#writer.add({ id, head, body });
    return id;
  }

  /** Gives a request up, and tells the server. Answers false if it had already ended. */
  cancel(id: number, cause: string): boolean {
    const open = this.#open.get(id);
    if (!open) return false;
    this.#say(id, ["cancel"]);
    open.chunks?.end(new Error(cause));
    this.forget(id);
    return true;
  }

  /** Gives a request up in silence. For one whose reply is small and soon to come. */
  forget(id: number): void {
    const open = this.#open.get(id);
    if (!open) return;
    open.receiver = undefined;
    open.chunks = undefined;
    this.#open.delete(id);
    if (this.idle) this.#onIdle();
  }

  ping(): void {
    this.#say(0, ["ping"]);
  }

  /** A word that this build does not know is passed over. */
  receive(frame: Frame<Bytes>): void {
    const { id, body } = frame;
    const open = this.#open.get(id);
    if (!open) return;
    const { receiver, chunks } = open;
    const line = frame.head[0] as string;
    if (line === "cut") {
      this.#lose(id, "the server cut the reply off");
    } else if (chunks) {
      if (line !== "data" && line !== "end") return;
      if (body.length > 0) chunks.push(body);
      if (line === "data") return;
      chunks.end();
      this.forget(id);
    } else if (line.startsWith("begin ")) {
      open.chunks = new Chunks((bytes) => this.#open.has(id) && this.#say(id, [`credit ${bytes}`]));
      receiver?.begin(Number(line.slice("begin ".length)), frame, open.chunks);
    } else if (/^(\d+|http)$/.test(line)) {
      this.forget(id);
      receiver?.reply(frame);
    }
  }

  /** The connection is gone. */
  close(cause: string): void {
    for (const id of this.#open.keys()) this.#lose(id, cause);
  }

  #lose(id: number, cause: string): void {
    const { receiver, chunks } = this.#open.get(id) as Open<Bytes>;
    this.forget(id);
    if (chunks) chunks.end(new Error(cause));
    else receiver?.lost(cause);
  }

  #say(id: number, head: string[]): void {
    this.#writer.add({ id, head, body: noBytes });
  }
}

/** The pieces of one reply that have come and are not yet read. Credit bounds them. It has one reader. */
class Chunks<Bytes extends Uint8Array> implements AsyncIterable<Bytes> {
  readonly #credit: (bytes: number) => unknown;
  readonly #queue: Bytes[] = [];
  #ending: Error | "whole" | undefined;
  #wake: (() => void) | undefined;

  constructor(credit: (bytes: number) => unknown) {
    this.#credit = credit;
  }

  push(chunk: Bytes): void {
    this.#queue.push(this.#wake && this.#queue.length === 0 ? chunk : detached(chunk));
    this.#wake?.();
  }

  end(failure?: Error): void {
    this.#ending = failure ?? "whole";
    this.#wake?.();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Bytes> {
    for (let owed = 0; ; ) {
      const chunk = this.#queue.shift();
      if (chunk) {
        owed += chunk.length + frameLimits.chunkOverheadBytes;
        if (owed >= frameLimits.windowBytes / 2) {
          this.#credit(owed);
          owed = 0;
        }
        yield chunk;
      } else if (this.#ending === "whole") {
        return;
      } else if (this.#ending) {
        throw this.#ending;
      } else {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
        this.#wake = undefined;
      }
    }
  }
}
