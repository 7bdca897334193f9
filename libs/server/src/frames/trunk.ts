import {
  type Frame,
  FrameWriter,
  frameAt,
  frameBytesAt,
  type Platform,
  prefixBytes,
} from "#protocol/frames/format";

/**
 * A trunk is one connection from a router to a node that carries many requests at once, so that those of one turn
 * of the event loop share a system call and need no HTTP parser. It carries only streams, and small requests that are
 * safe to send twice, so losing it costs a failover and nothing else. It is opened with `CONNECT trunkTarget`.
 */
export const trunkTarget = "trunk.lakefront:2";

export const trunkLimits = {
  /** Of a read. A larger reply would hold up those behind it, so it becomes `useHttp`. */
  replyBytesMax: 256 * 1024,
  /** Of the bodies that one board or realm has unanswered on a trunk. Its further requests go by HTTP. */
  tenantBytesMax: 256 * 1024,
  /** While an end has this much unsent, what can go by HTTP does, so that one board's burst costs nobody the trunk. */
  busyBytesMin: 1024 * 1024,
  /** An end whose peer leaves more than this unread gives the trunk up. */
  unsentBytesMax: 16 * 1024 * 1024,
  /** Calls and streams in progress: more than a router has with its default settings. Further ones go by HTTP. */
  requestsMax: 65_536,
} as const;

export const buffers: Platform<Buffer> = {
  allocate: (length) => Buffer.allocUnsafe(length),
  readLatin1: (bytes, from, to) => bytes.toString("latin1", from, to),
  writeLatin1: (bytes, at, text) => bytes.write(text, at, "latin1"),
  defer: (action) => setImmediate(action),
};

/** Where one end of a connection writes its frames. */
export interface Sink {
  readonly writableLength: number;
  write(bytes: Buffer): unknown;
  destroy(): unknown;
}

/** Writes frames to a trunk's socket, within `trunkLimits`. */
export class TrunkWriter extends FrameWriter<Buffer> {
  readonly #socket: Sink;

  constructor(socket: Sink) {
    super(buffers, (bytes) =>
      socket.writableLength > trunkLimits.unsentBytesMax ? socket.destroy() : socket.write(bytes),
    );
    this.#socket = socket;
  }

  /** Once true, it stays so until the socket has written some, and the socket will emit `drain`. */
  get busy(): boolean {
    return this.#socket.writableLength >= trunkLimits.busyBytesMin;
  }
}

/** Finds the frames in a stream of bytes. */
export class FrameReader {
  readonly #bodyBytesMax: number;
  readonly #receive: (frame: Frame<Buffer>) => void;
  #chunks: Buffer[] = [];
  #held = 0;
  #needed = prefixBytes;

  constructor(bodyBytesMax: number, receive: (frame: Frame<Buffer>) => void) {
    this.#bodyBytesMax = bodyBytesMax;
    this.#receive = receive;
  }

  /** Answers false at a frame that is past the limits, after which the stream is of no use. */
  push(chunk: Buffer): boolean {
    let rest = chunk;
    // Only a frame that lies across chunks is copied. Under large replies, copies bring on full collections.
    while (this.#held > 0 && rest.length > 0) {
      const part = rest.subarray(0, this.#needed - this.#held);
      rest = rest.subarray(part.length);
      this.#chunks.push(part);
      this.#held += part.length;
      if (this.#held === this.#needed && !this.#read(Buffer.concat(this.#chunks))) return false;
    }
    return rest.length === 0 || this.#read(rest);
  }

  /** Holds what is left of `bytes` after its last whole frame. */
  #read(bytes: Buffer): boolean {
    let at = 0;
    for (this.#needed = prefixBytes; bytes.length - at >= prefixBytes; this.#needed = prefixBytes) {
      const size = frameBytesAt(bytes, at, this.#bodyBytesMax);
      if (size === undefined) return false;
      this.#needed = size;
      if (bytes.length - at < size) break;
      this.#receive(frameAt(buffers, bytes, at));
      at += size;
    }
    this.#held = bytes.length - at;
    this.#chunks = this.#held > 0 ? [bytes.subarray(at)] : [];
    return true;
  }
}
