import type { Dispatcher } from "undici";
import type { CopyResult } from "../policy/evidence.ts";
import type { Headers } from "../policy/placement.ts";
import { labelOf, type NodeReply, nodeIdOf } from "./reply.ts";

export interface ExchangeOwner {
  nodeId: string;
  replyBytesMax: number;
  /** Called once, when the exchange holds no connection any more, whether or not it was abandoned. */
  closed(reply: NodeReply | undefined): void;
}

const abandoned = new Error("the router no longer needs this reply");
const oversized = new Error("the reply is past replyBytesMax");

/** One copy of a request on its way to one node, and its reply, collected whole. */
export class Exchange implements Dispatcher.DispatchHandler {
  readonly #owner: ExchangeOwner;
  #done: ((result: CopyResult<NodeReply>) => void) | undefined;
  /** Set just before the first byte is written. Its absence is the only proof that nothing was sent. */
  #controller: Dispatcher.DispatchController | undefined;
  #abortTimer: NodeJS.Timeout | undefined;
  #status = 0;
  #headers: Headers = {};
  readonly #chunks: Buffer[] = [];
  #bytes = 0;

  constructor(owner: ExchangeOwner, done: (result: CopyResult<NodeReply>) => void) {
    this.#owner = owner;
    this.#done = done;
  }

  /** Aborting costs the connection, so a reply that is about to arrive gets `drainMs` to do so. */
  abandon(drainMs: number): "unsent" | "lost" {
    const controller = this.#controller;
    if (controller && this.#done) {
      this.#abortTimer = setTimeout(() => controller.abort(abandoned), drainMs).unref();
    }
    this.#done = undefined;
    return controller ? "lost" : "unsent";
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    if (this.#done) this.#controller = controller;
    else controller.abort(abandoned);
  }

  onResponseStart(_controller: Dispatcher.DispatchController, status: number, headers: Headers): void {
    this.#status = status;
    this.#headers = headers;
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    this.#bytes += chunk.length;
    if (this.#bytes > this.#owner.replyBytesMax) controller.abort(oversized);
    else if (this.#done) this.#chunks.push(chunk);
  }

  onResponseEnd(): void {
    const [first] = this.#chunks;
    const reply: NodeReply = {
      status: this.#status,
      label: labelOf(this.#headers),
      servedBy: nodeIdOf(this.#headers, this.#owner.nodeId),
      headers: this.#headers,
      body: first?.length === this.#bytes ? first : Buffer.concat(this.#chunks),
    };
    this.#close(reply);
    this.#report({ kind: "reply", reply });
  }

  onResponseError(): void {
    this.#close(undefined);
    // undici can fail a request inside `dispatch`, before the caller holds the means to abandon it.
    queueMicrotask(() => this.#report({ kind: this.#controller ? "lost" : "unsent" }));
  }

  #close(reply: NodeReply | undefined): void {
    clearTimeout(this.#abortTimer);
    this.#owner.closed(reply);
  }

  #report(result: CopyResult<NodeReply>): void {
    const done = this.#done;
    this.#done = undefined;
    done?.(result);
  }
}
