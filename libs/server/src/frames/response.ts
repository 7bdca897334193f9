import { EventEmitter } from "node:events";
import { detached, type Frame, frameLimits, noBytes, useHttp } from "#protocol/frames/format";
import type { Outgoing } from "../outgoing.ts";

const { chunkBytesMax, chunkOverheadBytes, windowBytes } = frameLimits;
/** As Node's sockets have it, since writers count what they leave waiting only from here on. */
const highWaterBytes = 16 * 1024;

/** The connection, as one of its replies sees it. */
export interface Outlet {
  /** A larger reply goes in pieces, so that it takes turns with the others. */
  readonly wholeBytesMax: number;
  send(frame: Frame): void;
  /** Answers false while the connection is behind, and then calls `response.flush` once it is not. */
  hasRoomFor(response: FrameResponse, isWhole: boolean): boolean;
  forget(response: FrameResponse): void;
}

/**
 * The reply to one request of a socket or a trunk. It closes only once all of it has been handed to the connection,
 * so whoever counts a reply's bytes until then counts all that a slow reader holds.
 */
export class FrameResponse extends EventEmitter implements Outgoing {
  readonly id: number;
  headersSent = false;
  writableEnded = false;
  /** Of what waits for credit or for the connection, as credit counts it. */
  writableLength = 0;
  writableNeedDrain = false;
  closed = false;
  readonly #outlet: Outlet;
  /** Until it is sent. */
  #head: string[] | undefined;
  #queue: Buffer[] = [];
  #credit: number = windowBytes;

  constructor(id: number, outlet: Outlet) {
    super();
    this.id = id;
    this.#outlet = outlet;
  }

  get destroyed(): boolean {
    return this.closed;
  }

  writeHead(status: number, headers: string[]): void {
    this.headersSent = true;
    this.#head = [String(status), ...headers];
  }

  flushHeaders(): void {
    const head = this.#head;
    if (!head || this.closed) return;
    this.#head = undefined;
    head[0] = `begin ${head[0]}`;
    this.#send(head, noBytes);
  }

  write(chunk: Buffer | string): boolean {
    if (this.closed || this.writableEnded) return false;
    this.flushHeaders();
    this.#add(chunk);
    // A writer foresees this from `writableLength` and its chunk's length alone.
    if (this.writableLength - chunkOverheadBytes >= highWaterBytes) this.writableNeedDrain = true;
    return !this.writableNeedDrain;
  }

  end(last: Buffer | string = ""): void {
    if (this.closed || this.writableEnded) return;
    this.writableEnded = true;
    if (Buffer.byteLength(last) > this.#outlet.wholeBytesMax) this.flushHeaders();
    this.#add(last);
  }

  destroy(): void {
    this.#finish(["cut"], noBytes);
  }

  /** For a request of which nothing has run, or a read. */
  sendToHttp(): void {
    this.#finish([useHttp], noBytes);
  }

  /** The connection gathers all that one turn writes. */
  cork(): void {}

  uncork(): void {}

  addCredit(bytes: number): void {
    this.#credit = Math.min(this.#credit + bytes, windowBytes);
    this.flush();
  }

  /** Sends what credit and the connection allow. */
  flush(): void {
    while (!this.closed && (this.#queue.length > 0 || this.writableEnded)) {
      const isWhole = this.#head !== undefined;
      // The last piece needs no credit, so that a reply that has ended does not linger.
      const isLast = this.writableEnded && (isWhole || this.writableLength <= chunkBytesMax);
      if ((!isLast && this.#credit <= 0) || !this.#outlet.hasRoomFor(this, isWhole)) return;
      if (isLast) this.#finish(this.#head ?? ["end"], joined(this.#queue));
      else this.#sendChunk();
    }
    if (this.closed || !this.writableNeedDrain) return;
    this.writableNeedDrain = false;
    this.emit("drain");
  }

  /** Ends it in silence: the caller has given it up, or the connection is gone. */
  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.#queue = [];
    this.writableLength = 0;
    this.#outlet.forget(this);
    this.emit("close");
  }

  #add(chunk: Buffer | string): void {
    const bytes = typeof chunk === "string" ? Buffer.from(chunk) : chunk;
    if (bytes.length > 0) {
      this.#queue.push(bytes);
      this.writableLength += bytes.length + chunkOverheadBytes;
    }
    this.flush();
    if (this.#queue.at(-1) === bytes && bytes.length < highWaterBytes)
      this.#queue[this.#queue.length - 1] = detached(bytes);
  }

  #sendChunk(): void {
    const first = this.#queue[0] as Buffer;
    const chunk = first.length > chunkBytesMax ? first.subarray(0, chunkBytesMax) : first;
    if (chunk === first) this.#queue.shift();
    else this.#queue[0] = first.subarray(chunkBytesMax);
    this.writableLength -= chunk.length + (chunk === first ? chunkOverheadBytes : 0);
    this.#credit -= chunk.length + chunkOverheadBytes;
    this.#send(["data"], chunk);
  }

  #finish(head: string[], body: Uint8Array): void {
    if (this.closed) return;
    this.#send(head, body);
    this.close();
  }

  #send(head: string[], body: Uint8Array): void {
    this.#outlet.send({ id: this.id, head, body });
  }
}

function joined(chunks: Buffer[]): Buffer {
  return chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);
}
