import type { Receiver } from "#protocol/frames/caller";
import { type Frame, frameLimits, headersIn, noBytes, socketPath, useHttp } from "#protocol/frames/format";
import {
  causeOf,
  type Delivery,
  type Exchange,
  type HttpRequest,
  type ReplyHead,
  type StreamedReply,
  type Transport,
} from "../http/transport.ts";
import type { Framed, SocketPlatform } from "./connection.ts";
import { type SharedSocket, socketFor } from "./shared-socket.ts";

/** Carries the calls and streams of boards on a WebSocket to `url`, and leaves to `http` all that it cannot. */
export function socketTransport(url: string, http: Transport, platform: SocketPlatform): Transport {
  const { origin, pathname } = new URL(url);
  const base = pathname.replace(/\/$/, "");
  const socket = socketFor(platform, origin.replace("http", "ws") + base + socketPath);
  return {
    send(request) {
      const path = request.path.slice(base.length);
      const fits = path.startsWith("/rpc/") && request.replyBytesMax === undefined;
      const framed = fits && framedOf(path, request, platform);
      return framed ? new Call(socket, framed, platform, () => http.send(request)) : http.send(request);
    },

    async stream(request, signal) {
      const path = request.path.slice(base.length);
      // An export is bulk, which would hold up the calls, and it cannot be moved once it has begun.
      const framed = !path.startsWith("/export") && framedOf(path, request, platform);
      if (!framed) return http.stream(request, signal);
      const reply = await openStream(socket, framed, signal);
      if (reply === useHttp) return http.stream(request, signal);
      return reply ?? http.stream(request, untilBack(socket, signal));
    },
  };
}

function framedOf(path: string, request: HttpRequest, platform: SocketPlatform): Framed | undefined {
  const { headers, body: text = "" } = request;
  const head = [path];
  let headBytes = path.length;
  for (const name in headers) {
    const value = headers[name] as string;
    headBytes += name.length + value.length + "\n\n".length;
    if (name !== "authorization") head.push(name, value);
  }
  if (headBytes > frameLimits.socketHeadBytesMax || text.length > frameLimits.requestBytesMax)
    return undefined;
  const body = text ? platform.encode(text) : noBytes;
  return body.length > frameLimits.requestBytesMax
    ? undefined
    : { head, authorization: headers.authorization, body };
}

function headOf(status: number, { head }: Frame): ReplyHead {
  const headers = headersIn({ head });
  return { status, header: (name) => headers[name] };
}

/** One call. It leaves at most once, by socket or by HTTP, unless the server says that it could not take it. */
class Call implements Exchange, Receiver<Uint8Array> {
  #settle!: (delivery: Delivery | Promise<Delivery>) => void;
  readonly delivery = new Promise<Delivery>((resolve) => {
    this.#settle = resolve;
  });
  readonly #platform: SocketPlatform;
  readonly #byHttp: () => Exchange;
  /** Absent until it leaves, which is the only proof that it has not. */
  #giveUp: ((cause: string) => void) | undefined;
  #isCancelled = false;

  constructor(socket: SharedSocket, framed: Framed, platform: SocketPlatform, byHttp: () => Exchange) {
    this.#platform = platform;
    this.#byHttp = byHttp;
    socket.whenReady(false, (connection) => {
      if (this.#isCancelled) return;
      if (connection) this.#giveUp = connection.send(framed, this);
      else this.#useHttp();
    });
  }

  cancel(cause: string): void {
    this.#isCancelled = true;
    this.#settle({ kind: this.#giveUp ? "lost" : "unsent", cause });
    this.#giveUp?.(cause);
  }

  reply(frame: Frame): void {
    const [status] = frame.head;
    if (status === useHttp) this.#useHttp();
    else
      this.#settle({
        kind: "reply",
        ...headOf(Number(status), frame),
        text: this.#platform.decode(frame.body),
      });
  }

  async begin(status: number, frame: Frame, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const decoder = new TextDecoder();
    let text = "";
    try {
      for await (const chunk of chunks) text += decoder.decode(chunk, { stream: true });
      this.#settle({ kind: "reply", ...headOf(status, frame), text });
    } catch (error) {
      this.lost(causeOf(error));
    }
  }

  lost(cause: string): void {
    this.#settle({ kind: "lost", cause });
  }

  #useHttp(): void {
    const exchange = this.#byHttp();
    this.#giveUp = (cause) => exchange.cancel(cause);
    this.#settle(exchange.delivery);
  }
}

/** Resolves to nothing if there is no socket, and to `useHttp` if there is one that does not carry this stream. */
function openStream(
  socket: SharedSocket,
  framed: Framed,
  signal: AbortSignal,
): Promise<StreamedReply | typeof useHttp | undefined> {
  return new Promise((resolve, reject) => {
    let giveUp: ((cause: string) => void) | undefined;
    signal.throwIfAborted();
    signal.addEventListener("abort", () => {
      reject(signal.reason);
      giveUp?.(causeOf(signal.reason));
    });
    socket.whenReady(true, (connection) => {
      if (!connection || signal.aborted) return resolve(undefined);
      giveUp = connection.send(framed, {
        begin: (status, frame, chunks) => resolve({ ...headOf(status, frame), chunks }),
        reply(frame) {
          const [status] = frame.head;
          resolve(
            status === useHttp ? useHttp : { ...headOf(Number(status), frame), chunks: only(frame.body) },
          );
        },
        lost: (cause) => reject(new Error(cause)),
      });
    });
  });
}

async function* only(chunk: Uint8Array): AsyncGenerator<Uint8Array> {
  yield chunk;
}

/** Aborts with `signal`, which the stream's reader always does in the end, or once the stream could use a socket. */
function untilBack(socket: SharedSocket, signal: AbortSignal): AbortSignal {
  signal.throwIfAborted();
  const abort = new AbortController();
  const end = (): void => {
    withdraw();
    abort.abort(signal.reason ?? new Error("it is moving to a WebSocket"));
  };
  const withdraw = socket.whenBack(end);
  signal.addEventListener("abort", end);
  return abort.signal;
}
