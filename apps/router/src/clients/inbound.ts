import { randomUUID } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { errorEvent, eventStream, mayPass } from "#protocol/board/watch-errors";
import { header } from "#protocol/headers";
import { drained, type Outgoing } from "#server/outgoing";
import type { Metrics, RequestOutcome } from "../metrics.ts";
import type { NodeReply, NodeRequest, Sender } from "../nodes/messages.ts";
import { type Headers, logKey, type Placement } from "../policy/plan.ts";
import { unverified } from "../policy/policy.ts";
import type { Services } from "../services.ts";
import {
  boundNames,
  connectionBytes,
  digestOf,
  framedStreamBytes,
  type Resource,
  type Slot,
  type Usage,
} from "./admission.ts";
import { type Fault, renderFault } from "./faults.ts";

/** What is known of a request from its head. */
export interface Target extends Placement {
  kind: string;
  /** From the URL of a `/watch`. */
  token?: string | undefined;
}

/** As much of Node's `IncomingMessage` as a request in a frame has too. */
export interface ClientRequest {
  method?: string | undefined;
  url?: string | undefined;
  headers: IncomingHttpHeaders;
  rawHeaders: string[];
  /** Destroying it hangs up on this request, and over HTTP on its connection. */
  socket: { destroy(): unknown };
  /** Of a request in a frame, whose socket has already worked it out. */
  tokenDigest?: string;
}

type ClientResponse = Outgoing & { shouldKeepAlive?: boolean };

/** About what the objects of a request and of its connection take. */
const requestOverheadBytes = 4096;
/** A reply this small is never refused. The number of slots bounds what such replies can add. */
const smallReplyBytesMax = 64 * 1024;
/** A node settles these without judging the caller's right to the log that they name. */
const kindsThatProveNothing = new Set(["preflight", "boards"]);

const forwardedNames = new Set<string>([
  "authorization",
  "content-type",
  "content-encoding",
  "origin",
  "access-control-request-method",
  "access-control-request-headers",
  "tracestate",
  header.lastEventId,
]);

/** These describe one connection or one node, and not the reply. */
const withheldNames = new Set<string>([
  "connection",
  "keep-alive",
  "transfer-encoding",
  "content-length",
  "date",
  header.node,
  header.draining,
  header.realm,
  header.requestId,
]);

const allowOrigin = "access-control-allow-origin";
const exposeHeaders = "access-control-expose-headers";
const routerHeaders = [header.servedBy, header.hedged, header.outcome, header.time, header.requestId].join(
  ", ",
);

/** One client's request: whose it is, what it holds of the router's resources, and the ways to answer it. */
export class Inbound implements Sender {
  readonly services: Services;
  readonly request: ClientRequest;
  readonly response: ClientResponse;
  readonly target: Target;
  /** Called when the client has its answer or has left. */
  onClose: (() => void) | undefined;
  /** The size of a write's body. Dropping its reply would leave it uncertain, so one as much larger is kept too. */
  writtenBytes = 0;
  readonly #credential: string;
  readonly #usage: Usage;
  readonly #trace: Trace;
  readonly #startedAt: number;
  /** The request itself until it closes, and each copy that still has its body. */
  #holders = 1;
  #closed = false;

  constructor(services: Services, request: ClientRequest, response: ClientResponse, target: Target) {
    this.services = services;
    this.request = request;
    this.response = response;
    this.target = target;
    this.#trace = traceOf(request.headers);
    this.#startedAt = services.policy.clock.now();
    const digest = request.tokenDigest ?? digestOf(request.headers.authorization ?? target.token);
    this.#credential = services.credentials.keyOf(target, digest, request.socket);
    // A proxy puts strangers on one connection, so that says nothing for a Transit request that is not yet whole.
    const tenant = target.surface === "boards" ? services.credentials.tenantOf(this.#credential) : undefined;
    this.#usage = {
      account: tenant ?? this.#credential,
      verified: tenant !== undefined,
      slot: undefined,
      bytes: 0,
      evict: () => this.cutOff("overloaded", "The router had no room for a request that was this slow."),
    };
    response.on("close", () => this.close());
  }

  /** Whether it came on a WebSocket. */
  get isFramed(): boolean {
    return this.request.tokenDigest !== undefined;
  }

  /** What opening or closing its stream from a node costs, as `Pacer` counts. */
  get streamBytes(): number {
    return this.isFramed ? framedStreamBytes : connectionBytes;
  }

  get closed(): boolean {
    return this.#closed;
  }

  get tenant(): string {
    return this.#usage.verified ? this.#usage.account : unverified;
  }

  /** Duplicate headers stay apart, because the node must be able to refuse them. */
  forNode(body: Buffer | null): NodeRequest {
    const { method = "GET", url: path = "/", rawHeaders } = this.request;
    const headers = [header.requestId, this.#trace.requestId, header.traceparent, this.#trace.traceparent];
    for (let index = 0; index < rawHeaders.length; index += 2) {
      const name = (rawHeaders[index] ?? "").toLowerCase();
      if (forwardedNames.has(name) || name.startsWith("x-lakefront-") || name.startsWith("x-transit-")) {
        headers.push(name, rawHeaders[index + 1] ?? "");
      }
    }
    if (this.target.surface === "native" && this.tenant === logKey(this.target))
      headers.push(header.knownSigner, "1");
    return { method, path, headers, body };
  }

  /** Counts the request's head. If there is no room, it answers the client. */
  admitHead(): boolean {
    const { url = "", rawHeaders } = this.request;
    // Parsed, a header takes some fifty bytes beside its text.
    const bytes = rawHeaders.reduce((sum, text) => sum + text.length + 32, requestOverheadBytes + url.length);
    this.services.admission.allowEviction(this.#usage);
    return this.admitBytes(bytes);
  }

  /** Holds so many bytes until the request closes. If there is no room, it answers the client. */
  admitBytes(bytes: number): boolean {
    if (this.tryTakeBytes(bytes)) return true;
    if (!this.#closed) this.overloaded("bytes");
    return false;
  }

  /** Calls `admitted` once the request has a slot, which it holds until it is answered. Or else answers the client. */
  admitSlot(slot: Slot, admitted: () => void): void {
    const { admission, credentials } = this.services;
    if (this.#closed) return;
    const tenant = this.#usage.verified ? undefined : credentials.tenantOf(this.#credential);
    const full = tenant === undefined ? undefined : admission.verify(this.#usage, tenant);
    if (full) this.overloaded(full);
    else admission.takeSlot(this.#usage, slot, (taken) => (taken ? admitted() : this.overloaded(slot)));
  }

  tryTakeBytes(bytes: number): boolean {
    return !this.#closed && this.services.admission.tryTakeBytes(this.#usage, bytes);
  }

  takeReplyBytes(bytes: number, total: number): boolean {
    if (this.#closed || total > smallReplyBytesMax + this.writtenBytes) return this.tryTakeBytes(bytes);
    this.services.admission.takeBytes(this.#usage, bytes);
    return true;
  }

  giveBytes(bytes: number): void {
    if (this.#holders > 0) this.services.admission.giveBytes(this.#usage, bytes);
  }

  retain(): () => void {
    this.#holders++;
    return () => this.#release();
  }

  pace(bytes: number, stream: { pause(): unknown; resume(): unknown }): void {
    if (!this.services.pacer.tryMove(this.tenant, bytes, () => stream.resume())) stream.pause();
  }

  /** Learns from a node's reply whose request this is. Returns the log, if the node accepted it as that log's. */
  learnFrom({ status, label, headers }: NodeReply): Placement | undefined {
    const { credentials } = this.services;
    const { surface, log, kind } = this.target;
    if (status === 401) credentials.refused(this.#credential);
    if (label !== "settled" || kindsThatProveNothing.has(kind)) return undefined;
    // Nodes of the first release do not name the realm.
    const signed = surface === "native" ? headers[header.realm] : undefined;
    const placement = { surface, log: typeof signed === "string" ? signed : log };
    credentials.accepted(this.#credential, logKey(placement));
    return placement;
  }

  /** Moves what it holds to the log's share. If that has no room, it returns the bound that is full. */
  chargeTo(placement: Placement): Resource | undefined {
    return this.#closed ? undefined : this.services.admission.verify(this.#usage, logKey(placement));
  }

  relay({ status, label, servedBy, headers, body }: NodeReply, hedged: boolean): void {
    this.#answer(status, this.#fromNode(headers, servedBy, hedged), body);
    this.#report(label ?? "uncertain", status, servedBy);
  }

  overloaded(resource: Resource): void {
    this.fail(
      "overloaded",
      `This board has its share of the router's ${boundNames[resource]}. Send it again.`,
    );
  }

  fail(fault: Fault, message?: string): void {
    const { status, label, error, headers, body } = renderFault(
      this.target.surface,
      fault,
      this.services.upstreams.clusterTime(),
      message,
    );
    const { origin, accept } = this.request.headers;
    const allowed = origin !== undefined && this.services.allowedOrigins.has(origin);
    if (allowed) headers.push(allowOrigin, origin, "vary", "origin", exposeHeaders, routerHeaders);
    if (this.target.kind === "watch" && mayPass(error._tag)) {
      // A browser gives up on a reply that it may not read, and no node may have been reached to say which may.
      if (!allowed) headers.push(allowOrigin, "*");
      headers.push("content-type", eventStream, "cache-control", "no-store");
      this.#answer(200, headers, [Buffer.from(errorEvent(error, accept))]);
      this.#report(label, 200);
    } else {
      this.#answer(status, headers.concat("content-type", "application/json"), [body]);
      this.#report(label, status);
    }
  }

  /** Ends an EventSource's reconnecting, on a page of any origin. */
  noContent(): void {
    this.#answer(204, [header.outcome, "settled", allowOrigin, "*", "cache-control", "no-store"], []);
    this.#report("settled", 204);
  }

  /** Closes the connection, after a refusal if the request has neither reached a node nor been answered. */
  cutOff(fault: Fault, message: string): void {
    if (this.response.headersSent || this.#usage.slot) {
      this.request.socket.destroy();
    } else {
      this.response.shouldKeepAlive = false;
      this.fail(fault, message);
    }
    this.close();
  }

  beginStream({ headers: fromNode, servedBy }: NodeReply): void {
    // nginx would hold a stream back in its buffers unless told not to.
    const headers = this.#fromNode({ ...fromNode, "x-accel-buffering": "no" }, servedBy, false);
    this.response.writeHead(200, headers.concat(header.requestId, this.#trace.requestId));
    this.#report("settled", 200, servedBy);
  }

  /** Resolves once the client can take more, to false if it has left or was dropped for not reading. */
  async write(chunk: Buffer): Promise<boolean> {
    const { response } = this;
    await this.services.pacer.turnFor(this.tenant, chunk.length);
    if (this.#closed || response.writableEnded) return false;
    if (response.write(chunk)) return true;
    if (!this.#closed)
      await drained(response, this.services.settings.readerStallMsMax, () => this.#dropStalled());
    return !this.#closed;
  }

  end(last?: Buffer | string): void {
    const { response } = this;
    if (this.#closed || response.writableEnded) return;
    response.end(last);
    if (response.writableLength === 0) return;
    const stall = setTimeout(() => this.#dropStalled(), this.services.settings.readerStallMsMax).unref();
    response.on("close", () => clearTimeout(stall));
  }

  #dropStalled(): void {
    this.services.metrics.streamEvents.stalled++;
    this.request.socket.destroy();
  }

  #fromNode(fromNode: Headers, servedBy: string, hedged: boolean): string[] {
    const headers = [header.servedBy, servedBy, header.hedged, String(hedged)];
    for (const name in fromNode) {
      const value = fromNode[name];
      if (value === undefined || withheldNames.has(name)) continue;
      if (typeof value === "string") headers.push(name, value);
      else for (const each of value) headers.push(name, each);
    }
    if (fromNode[allowOrigin] === undefined) return headers;
    const { origin } = this.request.headers;
    if (origin !== undefined) this.services.allowedOrigins.set(origin, true);
    return headers.concat(exposeHeaders, routerHeaders);
  }

  #answer(status: number, headers: string[], body: Buffer[]): void {
    const { admission, draining } = this.services;
    const bytes = body.reduce((sum, chunk) => sum + chunk.length, 0);
    headers.push(header.requestId, this.#trace.requestId);
    if (status !== 204) headers.push("content-length", String(bytes));
    if (draining) headers.push("connection", "close");
    this.response.writeHead(status, headers);
    admission.giveSlot(this.#usage);
    if (body.length > 1) void this.#writeAll(body);
    else this.end(body[0]);
    if (status >= 400 && !this.#closed) admission.allowEviction(this.#usage);
  }

  async #writeAll(chunks: Buffer[]): Promise<void> {
    for (const chunk of chunks) if (!(await this.write(chunk))) return;
    this.end();
  }

  /** The client has its answer, or has left. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    if (!this.response.headersSent) this.#report("abandoned");
    this.onClose?.();
    this.services.admission.giveSlot(this.#usage);
    this.#release();
  }

  #release(): void {
    if (--this.#holders === 0) this.services.admission.giveBytes(this.#usage, this.#usage.bytes);
  }

  /** Logs neither the URL nor a header as it came, since either may hold a token. */
  #report(outcome: RequestOutcome, status?: number, servedBy?: string): void {
    const { metrics, log, policy } = this.services;
    const { kind } = this.target;
    const ms = policy.clock.now() - this.#startedAt;
    countRequest(metrics, kind, outcome, ms);
    const level = outcome === "uncertain" ? "warn" : "debug";
    if (!log.isLevelEnabled(level)) return;
    const fields = { ...this.#trace, kind, log: this.target.log, outcome, status, servedBy };
    log[level]({ ...fields, ms: Math.round(ms) }, `request ${outcome}`);
  }
}

export function countRequest(metrics: Metrics, kind: string, outcome: RequestOutcome, ms: number): void {
  metrics.requests.inc({ kind, outcome });
  metrics.durations.observe({ kind }, ms / 1000);
  metrics.traffic.outcomes[outcome]++;
  // A wait is slow by request, and quick refusals would flatter a cluster that is failing.
  if (kind === "v1.wait" || outcome === "refused") return;
  const { boundsMs, counts } = metrics.traffic.latency;
  let bucket = 0;
  while (bucket < boundsMs.length - 1 && ms > (boundsMs[bucket] as number)) bucket++;
  counts[bucket] = (counts[bucket] ?? 0) + 1;
}

/** Every log line of a request carries these. */
interface Trace {
  requestId: string;
  traceparent: string;
}

/** Keeps the caller's ids where they are fit for a log, and makes up the rest. */
function traceOf(headers: Headers): Trace {
  const fresh = randomUUID().replaceAll("-", "");
  return {
    requestId: matching(headers[header.requestId], /^[\w.:=/+-]{1,128}$/) ?? fresh,
    traceparent:
      matching(headers[header.traceparent], /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/) ??
      `00-${fresh}-${fresh.slice(16)}-00`,
  };
}

function matching(value: unknown, pattern: RegExp): string | undefined {
  return typeof value === "string" && pattern.test(value) ? value : undefined;
}
