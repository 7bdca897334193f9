import type { Duplex } from "node:stream";
import { Client } from "undici";
import { Caller, type Receiver } from "#protocol/frames/caller";
import { type Frame, headersIn, noBytes, useHttp } from "#protocol/frames/format";
import { FairShare } from "#server/fair-share";
import { FrameReader, TrunkWriter, trunkLimits, trunkTarget } from "#server/frames/trunk";
import type { NodeRequest, StreamedReply } from "./messages.ts";

const openMsMax = 2000;
/** A trunk that brings nothing for this long after a copy was given up may be broken where nobody can see. */
const muteMsMax = 1000;

/** Takes the reply, or nothing if the trunk was lost first. */
type Waiter = (reply: Frame<Buffer> | undefined) => void;

/** The router's end of one trunk. Once it has stopped taking requests, it never takes one again. */
export class Trunk {
  readonly #socket: Duplex;
  readonly #writer: TrunkWriter;
  readonly #caller: Caller<Buffer>;
  readonly #unanswered = new FairShare(2 * trunkLimits.tenantBytesMax);
  #retired = false;
  #muteTimer: NodeJS.Timeout | undefined;

  static async open(address: string, replyBytesMax: number): Promise<Trunk | undefined> {
    const client = new Client(address, { connectTimeout: openMsMax, headersTimeout: openMsMax });
    const opened = await client.connect({ path: trunkTarget }).catch(() => undefined);
    await client.destroy();
    if (opened?.statusCode === 200) return new Trunk(opened.socket, replyBytesMax);
    opened?.socket.destroy();
    return undefined;
  }

  private constructor(socket: Duplex, replyBytesMax: number) {
    this.#socket = socket;
    this.#writer = new TrunkWriter(socket);
    this.#caller = new Caller(this.#writer, () => this.#retired && this.destroy());
    const reader = new FrameReader(replyBytesMax, (frame) => this.#caller.receive(frame));
    socket
      .on("data", (chunk) => {
        clearTimeout(this.#muteTimer);
        this.#muteTimer = undefined;
        if (!reader.push(chunk)) socket.destroy();
      })
      .on("error", () => socket.destroy())
      .on("end", () => socket.destroy())
      .on("close", () => this.#caller.close("the trunk was lost"))
      .resume();
  }

  get takesRequests(): boolean {
    return !this.#retired && !this.closed;
  }

  get busy(): boolean {
    return this.#writer.busy;
  }

  /** Frames are read in order, so a tenant's unanswered bodies are what it can make the others wait for. */
  hasRoomFor(tenant: string, bodyBytes: number): boolean {
    return this.takesRequests && !this.busy && this.#unanswered.hasRoom(tenant, bodyBytes);
  }

  get closed(): boolean {
    return this.#socket.destroyed;
  }

  /** Answers the way to give the copy up, after which `waiter` is not called. */
  call(tenant: string, request: NodeRequest, waiter: Waiter): () => void {
    let bytes = request.body?.length ?? 0;
    const giveBack = (): void => {
      this.#unanswered.giveBack(tenant, bytes);
      bytes = 0;
    };
    const end = (reply?: Frame<Buffer>): void => {
      giveBack();
      waiter(reply);
    };
    const lost = (): void => {
      this.#caller.cancel(id, "a call's reply must be whole");
      end();
    };
    this.#unanswered.take(tenant, bytes);
    const id = this.#send(request, { reply: end, begin: lost, lost });
    return () => {
      giveBack();
      this.#caller.forget(id);
      this.#expectNews();
    };
  }

  /** Resolves to nothing if the stream must go by HTTP. It rejects, or its body throws, once `signal` aborts. */
  stream(request: NodeRequest, signal: AbortSignal): Promise<StreamedReply | undefined> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const id = this.#send(request, {
        begin: (status, frame, body) => resolve({ status, headers: headersIn(frame), body }),
        reply: (frame) => resolve(frame.head[0] === useHttp ? undefined : wholeReply(frame)),
        lost: (cause) => reject(new Error(cause)),
      });
      signal.addEventListener("abort", () => {
        reject(signal.reason);
        if (!this.#caller.cancel(id, "the router gave the stream up") || this.#muteTimer) return;
        this.#caller.ping();
        this.#expectNews();
      });
    });
  }

  /** Takes no more requests, and closes after the last reply that is waited for. */
  retire(): void {
    this.#retired = true;
    if (this.#caller.idle) this.destroy();
  }

  destroy(): void {
    this.#socket.destroy();
  }

  #send({ path, headers, body }: NodeRequest, receiver: Receiver<Buffer>): number {
    const head = [path];
    let authorization: string | undefined;
    for (let at = 0; at < headers.length; at += 2) {
      if (headers[at] === "authorization") authorization = headers[at + 1];
      else head.push(headers[at] as string, headers[at + 1] as string);
    }
    const id = this.#caller.send(head, authorization, body ?? noBytes, receiver);
    this.#retired ||= this.#caller.spent;
    return id;
  }

  #expectNews(): void {
    this.#muteTimer ??= setTimeout(() => this.retire(), muteMsMax).unref();
  }
}

function wholeReply(frame: Frame<Buffer>): StreamedReply {
  async function* body(): AsyncGenerator<Buffer> {
    yield Buffer.from(frame.body);
  }
  return { status: Number(frame.head[0]), headers: headersIn(frame), body: body() };
}
