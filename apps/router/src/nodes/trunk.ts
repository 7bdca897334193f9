import type { Duplex } from "node:stream";
import { Client } from "undici";
import { type Frame, FrameReader, TrunkWriter, trunkTarget } from "#protocol/trunk";
import type { NodeRequest } from "./reply.ts";

const openMsMax = 2000;
/** A trunk that brings nothing for this long after a copy was given up may be cut where nobody can see. */
const muteMsMax = 1000;
const noBody = Buffer.alloc(0);

/** Takes the reply, or nothing if the trunk was lost first. */
type Waiter = (reply: Frame | undefined) => void;

/** The router's end of one trunk. Once it has stopped taking requests, it never takes one again. */
export class Trunk {
  readonly #socket: Duplex;
  readonly #writer: TrunkWriter;
  /**
   * Boxed, and emptied when forgotten. The tables that a busy map outgrows lie in V8's old space, and would keep
   * whole requests alive until a full collection.
   */
  readonly #waiters = new Map<number, { waiter: Waiter | undefined }>();
  #lastId = 0;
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
    const reader = new FrameReader(replyBytesMax, (reply) => this.#forget(reply.id)?.(reply));
    socket
      .on("data", (chunk) => {
        clearTimeout(this.#muteTimer);
        this.#muteTimer = undefined;
        if (!reader.push(chunk)) socket.destroy();
      })
      .on("error", () => socket.destroy())
      .on("end", () => socket.destroy())
      .on("close", () => {
        for (const id of this.#waiters.keys()) this.#forget(id)?.(undefined);
      })
      .resume();
  }

  get takesRequests(): boolean {
    return !this.#retired && !this.closed;
  }

  get busy(): boolean {
    return this.#writer.busy;
  }

  get closed(): boolean {
    return this.#socket.destroyed;
  }

  /** Answers the way to give the copy up, after which `waiter` is not called. */
  send({ path, headers, body }: NodeRequest, waiter: Waiter): () => void {
    const id = ++this.#lastId;
    // An id must not come round again while a late reply could still bear it.
    if (id === 2 ** 32 - 1) this.#retired = true;
    this.#waiters.set(id, { waiter });
    this.#writer.add({ id, head: [path, ...headers], body: body ?? noBody });
    return () => {
      this.#forget(id);
      this.#muteTimer ??= setTimeout(() => this.retire(), muteMsMax).unref();
    };
  }

  /** Takes no more requests, and closes after the last reply that is waited for. */
  retire(): void {
    this.#retired = true;
    if (this.#waiters.size === 0) this.destroy();
  }

  destroy(): void {
    this.#socket.destroy();
  }

  #forget(id: number): Waiter | undefined {
    const box = this.#waiters.get(id);
    const waiter = box?.waiter;
    if (box) box.waiter = undefined;
    this.#waiters.delete(id);
    if (this.#retired) this.retire();
    return waiter;
  }
}
