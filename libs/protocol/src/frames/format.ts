// The frames that carry many requests on one connection: a client's WebSocket, or a router's trunk to a node.
// docs/frames.md is their specification.

export const socketPath = "/socket";
export const socketProtocol = "lakefront.1";

export const frameLimits = {
  /** A larger body would hold up the requests behind it, and HTTP's cost is small beside its own. */
  requestBytesMax: 64 * 1024,
  headBytesMax: 32 * 1024,
  /** Of a client's frame: as over HTTP, and so with room for what a router adds. */
  socketHeadBytesMax: 16 * 1024,
  /** Of a WebSocket message, which is held whole before any of it can be admitted. */
  messageBytesMax: 128 * 1024,
  /** Of one piece of a reply. */
  chunkBytesMax: 64 * 1024,
  /** The credit that a reply in pieces begins with. */
  windowBytes: 128 * 1024,
  /** What a piece costs beyond its bytes, so that the window also bounds their number. */
  chunkOverheadBytes: 512,
} as const;

/** On the wire: the id and the lengths of head and body, as big-endian 32-bit numbers; the head's lines; the body. */
export interface Frame<Bytes extends Uint8Array = Uint8Array> {
  /** Chosen by the caller for a request, and repeated in each frame about it. Zero is the connection itself. */
  id: number;
  /** A path, a status or a word; then each header's lower-case name and its value. Latin-1, with no newline. */
  head: string[];
  body: Bytes;
}

/** In place of a reply's status: this connection cannot carry the request, so send it over HTTP. It changed nothing. */
export const useHttp = "http";

export const prefixBytes = 12;
export const noBytes = new Uint8Array(0);

export function headersIn({ head }: Pick<Frame, "head">): Record<string, string> {
  const headers: Record<string, string> = {};
  for (let at = 2; at < head.length; at += 2) headers[head[at - 1] as string] = head[at] as string;
  return headers;
}

/** A copy, if keeping `bytes` would keep alive the much larger buffer that they came in. */
export function detached<Bytes extends Uint8Array>(bytes: Bytes): Bytes {
  const isSliver = bytes.buffer.byteLength > 2 * bytes.length;
  return isSliver ? (Uint8Array.prototype.slice.call(bytes) as Bytes) : bytes;
}

function numberAt(bytes: Uint8Array, at: number): number {
  let value = 0;
  for (let end = at + 4; at < end; at++) value = value * 256 + (bytes[at] as number);
  return value;
}

function putNumber(bytes: Uint8Array, at: number, value: number): number {
  for (let shift = 24; shift >= 0; shift -= 8) bytes[at++] = value >>> shift;
  return at;
}

/** The size of the frame whose prefix begins at `at`, or nothing if it is past the limits. */
export function frameBytesAt(bytes: Uint8Array, at: number, bodyBytesMax: number): number | undefined {
  const headBytes = numberAt(bytes, at + 4);
  const bodyBytes = numberAt(bytes, at + 8);
  const fits = headBytes <= frameLimits.headBytesMax && bodyBytes <= bodyBytesMax;
  return fits ? prefixBytes + headBytes + bodyBytes : undefined;
}

/** What differs between a browser's bytes and Node's, whose own functions are several times as quick. */
export interface Platform<Bytes extends Uint8Array> {
  allocate(length: number): Bytes;
  readLatin1(bytes: Bytes, from: number, to: number): string;
  writeLatin1(bytes: Bytes, at: number, text: string): void;
  /** Calls `action` once the work of this tick is done. */
  defer(action: () => void): void;
}

/** Reads a frame that `frameBytesAt` has found to be whole. Its body is a view of `bytes`. */
export function frameAt<Bytes extends Uint8Array>(
  platform: Platform<Bytes>,
  bytes: Bytes,
  at: number,
): Frame<Bytes> {
  const bodyAt = at + prefixBytes + numberAt(bytes, at + 4);
  return {
    id: numberAt(bytes, at),
    head: platform.readLatin1(bytes, at + prefixBytes, bodyAt).split("\n"),
    body: bytes.subarray(bodyAt, bodyAt + numberAt(bytes, at + 8)) as Bytes,
  };
}

/** The size of the frame at `at` of a WebSocket message, or nothing if there is no whole one within the limits. */
export function frameBytesInMessage(message: Uint8Array, at: number): number | undefined {
  if (message.length - at < prefixBytes) return undefined;
  const size = frameBytesAt(message, at, frameLimits.chunkBytesMax);
  return size !== undefined && at + size <= message.length ? size : undefined;
}

/** Gathers the frames of one tick, and hands them on together, in buffers of whole frames that each fit a message. */
export class FrameWriter<Bytes extends Uint8Array> {
  readonly #platform: Platform<Bytes>;
  readonly #write: (bytes: Bytes) => void;
  #frames: { id: number; head: string; body: Uint8Array }[] = [];
  #bytes = 0;

  constructor(platform: Platform<Bytes>, write: (bytes: Bytes) => void) {
    this.#platform = platform;
    this.#write = write;
  }

  get gatheredBytes(): number {
    return this.#bytes;
  }

  add({ id, head, body }: Frame): void {
    const text = head.join("\n");
    const size = prefixBytes + text.length + body.length;
    if (this.#bytes + size > frameLimits.messageBytesMax) this.#flush();
    this.#bytes += size;
    if (this.#frames.push({ id, head: text, body }) === 1) this.#platform.defer(this.#flush);
  }

  readonly #flush = (): void => {
    if (this.#bytes === 0) return;
    const bytes = this.#platform.allocate(this.#bytes);
    let at = 0;
    for (const { id, head, body } of this.#frames) {
      at = putNumber(bytes, putNumber(bytes, putNumber(bytes, at, id), head.length), body.length);
      this.#platform.writeLatin1(bytes, at, head);
      bytes.set(body, at + head.length);
      at += head.length + body.length;
    }
    this.#frames = [];
    this.#bytes = 0;
    this.#write(bytes);
  };
}
