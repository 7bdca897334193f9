import type { IncomingMessage, ServerResponse } from "node:http";
import { header } from "#protocol/headers";
import type { NodeReply, NodeRequest } from "../nodes/reply.ts";
import { type Headers, logKey, type Placement } from "../policy/placement.ts";
import type { Services } from "../services.ts";
import type { CallEnd, Resource } from "./calls.ts";
import { type Fault, renderFault } from "./faults.ts";
import { corsHeaders, headersForClient, headersForNode, type Trace, traceOf } from "./forwarding.ts";

const boundNames: Record<Resource, string> = {
  ordinary: "requestsMax",
  wait: "waitsMax",
  control: "controlsMax",
  stream: "streamsMax",
  bytes: "bufferedBytesMax",
};

/** One client's request: what it holds of the router's resources, and the ways to answer it. */
export class Call {
  readonly services: Services;
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly placement: Placement;
  /** Called when the client has its answer or has left. */
  onClose: (() => void) | undefined;
  readonly #kind: string;
  readonly #trace: Trace;
  readonly #startedAt: number;
  #slot: Resource | undefined;
  #bytes = 0;
  #closed = false;

  constructor(
    services: Services,
    request: IncomingMessage,
    response: ServerResponse,
    at: Placement,
    kind: string,
  ) {
    this.services = services;
    this.request = request;
    this.response = response;
    this.placement = at;
    this.#kind = kind;
    this.#trace = traceOf(request.headers);
    this.#startedAt = services.policy.clock.now();
    const close = (): void => this.#close();
    response.on("close", close);
    if (response.socket === null) {
      // A pipelined response that still waits for its turn is not told when the connection closes.
      const socket = request.socket.setMaxListeners(0).once("close", close);
      response.on("close", () => socket.off("close", close));
    }
  }

  get closed(): boolean {
    return this.#closed;
  }

  forNode(body: Buffer | null): NodeRequest {
    const { method = "GET", url: path = "/" } = this.request;
    return { method, path, headers: headersForNode(this.request, this.#trace), body };
  }

  /** Holds a slot, or so many bytes, until the call closes. If there is no room, it answers the client. */
  admit(resource: Resource, amount = 1): boolean {
    const { calls } = this.services;
    if (this.#closed) return false;
    if (!calls.shares[resource].tryTake(logKey(this.placement), amount)) {
      calls.refusals[resource]++;
      this.fail(
        "overloaded",
        `This board has its share of the router's ${boundNames[resource]}. Send it again.`,
      );
      return false;
    }
    if (resource === "bytes") this.#bytes += amount;
    else this.#slot = resource;
    return true;
  }

  relay({ status, label, servedBy, headers, body }: NodeReply, hedged: boolean): void {
    this.#answer(status, this.#fromNode(headers, servedBy, hedged), body);
    this.#report(label ?? "uncertain", status, servedBy);
  }

  fail(fault: Fault, message?: string): void {
    const { status, label, body } = renderFault(this.placement.surface, fault, message);
    const headers = [
      "content-type",
      "application/json",
      header.outcome,
      label,
      header.time,
      String(Date.now()),
    ];
    const { origin } = this.request.headers;
    if (origin !== undefined && this.services.calls.allowedOrigins.has(origin))
      headers.push(...corsHeaders(origin));
    this.#answer(status, headers, body);
    this.#report(label, status);
  }

  beginStream(fromNode: Headers, servedBy: string): void {
    // nginx would hold a stream back in its buffers unless told not to.
    const headers = this.#fromNode({ ...fromNode, "x-accel-buffering": "no" }, servedBy, false);
    this.response.writeHead(200, headers.concat(header.requestId, this.#trace.requestId));
    this.#report("settled", 200, servedBy);
  }

  /** Resolves once the client can take more, to false if it has left or was dropped for not reading. */
  async write(chunk: Buffer): Promise<boolean> {
    const { response } = this;
    if (this.#closed || response.writableEnded) return false;
    if (response.write(chunk)) return true;
    const stall = this.#dropAfterStall();
    await new Promise<void>((resolve) => {
      const done = (): void => {
        response.off("drain", done).off("close", done);
        resolve();
      };
      response.on("drain", done).on("close", done);
    });
    clearTimeout(stall);
    return !this.#closed;
  }

  end(last?: Buffer): void {
    const { response } = this;
    if (this.#closed || response.writableEnded) return;
    response.end(last);
    if (response.writableLength === 0) return;
    const stall = this.#dropAfterStall();
    response.on("close", () => clearTimeout(stall));
  }

  #dropAfterStall(): NodeJS.Timeout {
    const { calls, settings } = this.services;
    return setTimeout(() => {
      calls.streamEvents.stalled++;
      this.request.socket.destroy();
    }, settings.readerStallMsMax).unref();
  }

  #fromNode(fromNode: Headers, servedBy: string, hedged: boolean): string[] {
    const { origin } = this.request.headers;
    if (origin !== undefined && fromNode["access-control-allow-origin"] !== undefined) {
      this.services.calls.allowedOrigins.set(origin, true);
    }
    return headersForClient(fromNode, servedBy, hedged);
  }

  #answer(status: number, headers: string[], body: Buffer): void {
    headers.push(header.requestId, this.#trace.requestId);
    if (status !== 204) headers.push("content-length", String(body.length));
    if (this.services.calls.draining) headers.push("connection", "close");
    this.response.writeHead(status, headers);
    this.end(body);
  }

  #close(): void {
    if (this.#closed) return;
    this.#closed = true;
    const { shares } = this.services.calls;
    const log = logKey(this.placement);
    if (this.#slot) shares[this.#slot].giveBack(log, 1);
    if (this.#bytes > 0) shares.bytes.giveBack(log, this.#bytes);
    if (!this.response.headersSent) this.#report("abandoned");
    this.onClose?.();
  }

  /** Logs neither the URL nor a header as it came, since either may hold a token. */
  #report(outcome: CallEnd["outcome"], status?: number, servedBy?: string): void {
    const { calls, log, policy } = this.services;
    const ms = policy.clock.now() - this.#startedAt;
    for (const observe of calls.observers) observe({ kind: this.#kind, outcome, seconds: ms / 1000 });
    const level = outcome === "uncertain" ? "warn" : "debug";
    if (!log.isLevelEnabled(level)) return;
    const fields = { ...this.#trace, kind: this.#kind, log: this.placement.log, outcome, status, servedBy };
    log[level]({ ...fields, ms: Math.round(ms) }, `request ${outcome}`);
  }
}
