import type { Socket } from "node:net";
import type { WebSocket } from "ws";
import { FrameWriter, frameAt, frameBytesInMessage, frameLimits, prefixBytes } from "#protocol/frames/format";
import { type FrameHandler, Session } from "./session.ts";
import { buffers } from "./trunk.ts";

export const socketLimits = {
  /** Calls and streams in progress on one socket. Further ones are sent to HTTP. */
  requestsMax: 16_384,
  /** While this much is unsent, replies wait, still counted to their boards, and no request is read. */
  busyBytesMin: 64 * 1024,
  /** Of what all sockets have received and not yet read. Past it, the one that has been stuck longest is closed. */
  unreadBytesMax: 64 * 1024 * 1024,
  /** A socket that sends nothing from one check to the next is pinged, and is closed at the check after. */
  checkMs: 30_000,
  /** WebSocket pings and pongs from one check to the next. They take no turns, so a flood of them is cut off. */
  controlsMax: 256,
} as const;

class SocketWriter extends FrameWriter<Buffer> {
  readonly #socket: Socket;

  constructor(webSocket: WebSocket, socket: Socket) {
    super(buffers, (bytes) => webSocket.send(bytes));
    this.#socket = socket;
  }

  get busy(): boolean {
    return this.#socket.writableLength >= socketLimits.busyBytesMin;
  }
}

/** Whoever shares the thread and the memory between sockets. */
export interface SocketOwner {
  /** It has frames that `read` would take. */
  readable(client: ClientSocket): void;
  /** Its unread bytes have changed. `progressed` says that it has finished a message. */
  holds(client: ClientSocket, moreBytes: number, progressed: boolean): void;
  closed(client: ClientSocket): void;
}

/** A server's end of one client's WebSocket. */
export class ClientSocket {
  readonly session: Session;
  readonly #webSocket: WebSocket;
  readonly #writer: SocketWriter;
  readonly #owner: SocketOwner;
  /** The socket is paused while any is left over, so these are at most one message and one read. */
  #messages: Buffer[] = [];
  #readTo = 0;
  /** What `ws` holds of a message that is not yet whole. It does not tell, so this is worked out from the reads. */
  #partialBytes = 0;
  #parsedBytes = 0;
  #hasEndedMessage = false;
  #unreadBytes = 0;
  #silentChecks = 0;
  #controls = 0;
  #closed = false;

  constructor(webSocket: WebSocket, socket: Socket, owner: SocketOwner, serve: FrameHandler) {
    this.#webSocket = webSocket;
    this.#owner = owner;
    this.#writer = new SocketWriter(webSocket, socket);
    const terms = { requestsMax: socketLimits.requestsMax, wholeBytesMax: frameLimits.chunkBytesMax };
    this.session = new Session(this.#writer, terms, serve);
    webSocket
      .on("message", (message, isBinary) => this.#receive(message as Buffer, isBinary))
      .on("ping", (data) => this.#control(data) && !this.#writer.busy && webSocket.pong(data))
      .on("pong", (data) => this.#control(data))
      .on("error", () => this.close())
      .on("close", () => this.close());
    // `ws` has listened first, so it has parsed each chunk by the time that this sees it.
    socket
      .on("data", (chunk) => this.#count(chunk.length))
      .on("drain", () => {
        this.session.drained();
        if (this.#messages.length > 0) owner.readable(this);
      });
  }

  get unreadBytes(): number {
    return this.#unreadBytes;
  }

  /** False while its reader is behind, however much it has sent. */
  get readable(): boolean {
    return this.#messages.length > 0 && !this.#writer.busy;
  }

  /** Serves up to so many frames, and answers how many. It takes no more from the network while any are left. */
  read(framesMax: number): number {
    let frames = 0;
    for (; frames < framesMax && this.readable; frames++) this.#readFrame(this.#messages[0] as Buffer);
    if (this.#messages.length > 0) this.#webSocket.pause();
    else if (this.#webSocket.isPaused) this.#webSocket.resume();
    return frames;
  }

  /** To be called every `checkMs`. A peer that reads nothing is not read either, and so falls silent too. */
  check(): void {
    this.#controls = 0;
    if (++this.#silentChecks === 2) this.#webSocket.ping();
    else if (this.#silentChecks > 2) this.close();
  }

  close(): void {
    if (this.#closed) return;
    this.#hold(-this.#unreadBytes, false);
    this.#closed = true;
    this.#messages = [];
    this.#webSocket.terminate();
    this.#owner.closed(this);
    this.session.close();
  }

  #receive(message: Buffer, isBinary: boolean): void {
    if (!isBinary) this.close();
    if (this.#closed) return;
    this.#parsedBytes += wireBytesOf(message);
    this.#hasEndedMessage = true;
    this.#messages.push(message);
    this.#hold(message.length, false);
    this.#owner.readable(this);
  }

  #readFrame(message: Buffer): void {
    const at = this.#readTo;
    const size = frameBytesInMessage(message, at);
    if (size === undefined) {
      this.close();
      return;
    }
    const frame = frameAt(buffers, message, at);
    // A slow request would otherwise keep alive all that came with it.
    frame.body = Buffer.from(frame.body);
    this.#readTo += size;
    if (this.#readTo === message.length) {
      this.#messages.shift();
      this.#readTo = 0;
      this.#hold(-message.length, true);
    }
    const headBytes = size - prefixBytes - frame.body.length;
    if (headBytes > frameLimits.socketHeadBytesMax || !this.session.receive(frame)) this.close();
  }

  #control(data: Buffer): boolean {
    this.#parsedBytes += wireBytesOf(data);
    if (++this.#controls > socketLimits.controlsMax) this.close();
    return !this.#closed;
  }

  #count(chunkBytes: number): void {
    const before = this.#partialBytes;
    this.#silentChecks = 0;
    this.#partialBytes = Math.max(before + chunkBytes - this.#parsedBytes, 0);
    // Fragments have headers that `wireBytesOf` cannot know of. What follows a whole message lies in this chunk.
    if (this.#hasEndedMessage) this.#partialBytes = Math.min(this.#partialBytes, chunkBytes);
    this.#parsedBytes = 0;
    this.#hasEndedMessage = false;
    if (this.#partialBytes > 2 * frameLimits.messageBytesMax) this.close();
    else this.#hold(this.#partialBytes - before, false);
  }

  #hold(moreBytes: number, progressed: boolean): void {
    if (this.#closed || moreBytes === 0) return;
    this.#unreadBytes += moreBytes;
    this.#owner.holds(this, moreBytes, progressed);
  }
}

/** Of a client's payload in one WebSocket frame, which has a length of one of three sizes, and a mask. */
function wireBytesOf({ length }: Buffer): number {
  return length + (length < 126 ? 6 : length < 65_536 ? 8 : 14);
}
