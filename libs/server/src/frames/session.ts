import { type Frame, headersIn, noBytes, useHttp } from "#protocol/frames/format";
import { FrameResponse, type Outlet } from "./response.ts";

export interface FrameRequest {
  /** The path, with any query. */
  url: string;
  /** With the connection's token, unless the frame has its own. */
  headers: Record<string, string>;
  body: Buffer;
}

/** Must not throw, and must in the end close the response or answer it. */
export type FrameHandler = (request: FrameRequest, response: FrameResponse) => void;

export interface SessionTerms {
  requestsMax: number;
  /** Infinite on a trunk, whose whole replies also never wait: its owner sends large reads to HTTP instead. */
  wholeBytesMax: number;
}

interface Writer {
  readonly busy: boolean;
  readonly gatheredBytes: number;
  add(frame: Frame): void;
}

/** The end of a connection that answers requests: of a client's socket, or of a router's trunk. */
export class Session implements Outlet {
  readonly wholeBytesMax: number;
  readonly #requestsMax: number;
  readonly #writer: Writer;
  readonly #serve: FrameHandler;
  /** Boxed, and emptied when forgotten, for the reason that `Caller` gives. */
  readonly #open = new Map<number, { response: FrameResponse | undefined }>();
  /** Those with something to send once the connection has drained, in the order of their turns. */
  readonly #waiting = new Set<FrameResponse>();
  #authorization: string | undefined;

  constructor(writer: Writer, { requestsMax, wholeBytesMax }: SessionTerms, serve: FrameHandler) {
    this.#writer = writer;
    this.#requestsMax = requestsMax;
    this.wholeBytesMax = wholeBytesMax;
    this.#serve = serve;
  }

  /** Whether it has no request in progress, and no reply still to write. */
  get idle(): boolean {
    return this.#open.size === 0 && this.#writer.gatheredBytes === 0;
  }

  /** Answers false at a frame that no caller may send, after which the connection must be closed. */
  receive(frame: Frame<Buffer>): boolean {
    const { id } = frame;
    const line = frame.head[0] as string;
    if (line.startsWith("/")) return this.#begin(frame, line);
    if (line === "token") this.#authorization = headersIn(frame).authorization;
    if (line.startsWith("credit ")) {
      const bytes = Number(line.slice("credit ".length));
      if (!(bytes > 0)) return false;
      this.#open.get(id)?.response?.addCredit(bytes);
    }
    if (line === "cancel") this.#open.get(id)?.response?.close();
    if (line === "ping") this.say("pong");
    return true;
  }

  say(word: "pong" | "drain"): void {
    this.send({ id: 0, head: [word], body: noBytes });
  }

  /** The connection has room again. */
  drained(): void {
    for (const response of this.#waiting) {
      if (this.#writer.busy) return;
      this.#waiting.delete(response);
      response.flush();
    }
  }

  /** The connection is gone. */
  close(): void {
    for (const { response } of this.#open.values()) response?.close();
  }

  send(frame: Frame): void {
    this.#writer.add(frame);
  }

  hasRoomFor(response: FrameResponse, isWhole: boolean): boolean {
    if (!this.#writer.busy || (isWhole && this.wholeBytesMax === Number.POSITIVE_INFINITY)) return true;
    this.#waiting.add(response);
    return false;
  }

  forget(response: FrameResponse): void {
    const box = this.#open.get(response.id);
    if (box) box.response = undefined;
    this.#open.delete(response.id);
    if (this.#waiting.size > 0) this.#waiting.delete(response);
  }

  #begin(frame: Frame<Buffer>, url: string): boolean {
    const { id, body } = frame;
    if (id === 0 || this.#open.has(id)) return false;
    if (this.#open.size >= this.#requestsMax) {
      this.send({ id, head: [useHttp], body: noBytes });
      return true;
    }
    const headers = headersIn(frame);
    if (this.#authorization !== undefined) headers.authorization ??= this.#authorization;
    const response = new FrameResponse(id, this);
    this.#open.set(id, { response });
    this.#serve({ url, headers, body }, response);
    return true;
  }
}
