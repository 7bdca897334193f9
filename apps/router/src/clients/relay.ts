import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import { type StreamTerms, streamAt } from "#protocol/board/streams";
import { frameLimits } from "#protocol/frames/format";
import { header } from "#protocol/headers";
import { transitLimits } from "#protocol/transit/limits";
import type { RawReply, Unreadable } from "#server/connections";
import { type NodeReply, warmRequest } from "../nodes/messages.ts";
import type { RaceResult } from "../policy/evidence.ts";
import {
  type Headers,
  isNativePath,
  type Placement,
  type Plan,
  placeBoard,
  planRequest,
  type Surface,
} from "../policy/plan.ts";
import { unverified } from "../policy/policy.ts";
import { Race } from "../policy/race.ts";
import type { Services } from "../services.ts";
import { passStream } from "../streams/pass.ts";
import { relayWatch } from "../streams/watch.ts";
import { connectionBytes } from "./admission.ts";
import { renderFault } from "./faults.ts";
import { type ClientRequest, countRequest, Inbound, type Target } from "./inbound.ts";

/** A sender chooses how small the pieces are, and each costs the same to handle. 4 MiB is 3,000 packets. */
const piecesMax = 16_384;
/** About what a Buffer takes beside its bytes. */
const pieceOverheadBytes = 256;
/** An upload that is unverified for this long could be evicted before it ends. */
const verifyAfterMs = 100;
/** Frees the connection. The node goes on catching up regardless. */
const warmMsMax = 10_000;
/** `/metrics` costs about as much as relaying this many requests. */
const ownRouteWeight = 8;
/** A call that comes and goes in a frame costs about this much of one over HTTP. */
const framedCallWeight = 1 / 4;
const noRoomForReply =
  "The reply is past this board's share of the router's bufferedBytesMax, or past its replyBytesMax.";

/** Serves the requests that are for the nodes, and leaves the rest to `otherwise`. */
export function relayToNodes(services: Services, otherwise: RequestListener): RequestListener {
  return (request, response) => {
    const { method = "", url = "", headers } = request;
    const mark = url.indexOf("?");
    const path = mark < 0 ? url : url.slice(0, mark);
    const plan = planRequest(method, path, headers);
    const stream = plan ? undefined : streamAt(path);
    if ((plan || stream) && !services.policy.fleet.serves(plan?.surface ?? "boards")) {
      refuseRoute(services, request, response);
    } else if (plan) {
      const inbound = open(services, request, response, plan);
      if (admit(inbound)) receiveBody(inbound, request, (body) => relayCall(inbound, plan, body));
    } else if (stream && stream.method === method) {
      const inbound = open(services, request, response, streamTarget(stream, url, headers));
      if (!admit(inbound)) return;
      if (method === "GET") relayStream(inbound, stream, null);
      else receiveBody(inbound, request, (body) => relayStream(inbound, stream, body));
    } else {
      serveOwn(services, request, response, path, otherwise);
    }
  };
}

/** An EventSource can set no header, so `/watch` alone may name its board and token in its URL. */
export function streamTarget({ name: kind }: StreamTerms, url: string, headers: Headers): Target {
  if (kind !== "watch") return { ...placeBoard(headers), kind };
  const query = new URLSearchParams(url.slice("/watch".length));
  const token = query.get("access_token") ?? undefined;
  return { ...placeBoard(headers, query.get("board") ?? undefined, token), kind, token };
}

/** Anyone may ask for the router's own routes, so they take turns too. A balancer's checks wait only for each other. */
function serveOwn(
  services: Services,
  request: IncomingMessage,
  response: ServerResponse,
  path: string,
  serve: RequestListener,
): void {
  const { requestPacer } = services;
  const [tenant, weight] =
    path === "/health" ? [`${unverified}health`, 1] : [`${unverified}own`, ownRouteWeight];
  // These hold no slot, so what bounds those that wait is that a connection has only one.
  const isPipelined = response.socket === null;
  if (isPipelined && requestPacer.mustWait(tenant)) {
    open(services, request, response, unknownTarget(services, request)).fail("overloaded");
  } else {
    requestPacer.run(tenant, () => !request.socket.destroyed && serve(request, response), weight);
  }
}

export function refuseRoute(services: Services, request: IncomingMessage, response: ServerResponse): void {
  open(services, request, response, unknownTarget(services, request)).fail("unknownRoute");
}

function unknownTarget(services: Services, { url }: IncomingMessage): Target {
  return { surface: surfaceOf(services, url), log: "", kind: "unknown" };
}

export function refuseUnreadable(services: Services, { kind, problem, path }: Unreadable): RawReply {
  countRequest(services.metrics, "unknown", "refused", 0);
  return renderFault(surfaceOf(services, path), kind, services.upstreams.clusterTime(), problem);
}

/** The surface that the path belongs to, or else one that the nodes serve. */
function surfaceOf({ policy: { fleet } }: Services, path = ""): Surface {
  return !fleet.serves("boards") || (isNativePath(path) && fleet.serves("native")) ? "native" : "boards";
}

/** Lets in a request for the nodes, whatever carries it. If it cannot be served, the client is answered. */
export function admit(inbound: Inbound): boolean {
  if (!inbound.services.draining) return inbound.admitHead();
  inbound.fail("unavailable", "The router is shutting down. Send the same request again.");
  return false;
}

/** Paces the reading of the body, which goes on after a refusal so that the client can hear it. */
function open(
  services: Services,
  request: IncomingMessage,
  response: ServerResponse,
  target: Target,
): Inbound {
  const inbound = new Inbound(services, request, response, target);
  if (response.socket === null) {
    // A pipelined response that still waits for its turn is not told when the connection closes.
    const close = (): void => inbound.close();
    const socket = request.socket.setMaxListeners(0).once("close", close);
    response.on("close", () => socket.off("close", close));
  }
  let pieces = 0;
  request.on("data", (chunk: Buffer) => {
    if (++pieces > piecesMax + 1) return;
    if (pieces > piecesMax) inbound.cutOff("malformed", `The body came in more than ${piecesMax} pieces.`);
    else inbound.pace(chunk.length, request);
  });
  return inbound;
}

export function relayCall(inbound: Inbound, plan: Plan, body: Buffer): void {
  inbound.admitSlot(plan.class, () => begin(inbound, plan, body));
}

export function relayStream(inbound: Inbound, terms: StreamTerms, body: Buffer | null): void {
  inbound.admitSlot("stream", async () => {
    await inbound.services.pacer.turnFor(inbound.tenant, inbound.streamBytes);
    const relayed =
      terms.withoutNode === "resume"
        ? relayWatch(inbound)
        : passStream(inbound, terms, terms.method === "GET" ? null : body);
    await relayed.catch((error: unknown) => {
      inbound.services.log.error({ err: error }, "a stream failed inside the router");
      inbound.response.destroy();
    });
  });
}

/**
 * Collects the body, which every copy repeats. It is charged as it arrives, so a slow sender holds only what it
 * has sent. If it is refused, the client is answered and `received` is not called.
 */
function receiveBody(inbound: Inbound, request: IncomingMessage, received: (body: Buffer) => void): void {
  const { target, services } = inbound;
  const bytesMax = target.surface === "native" ? transitLimits.bodyBytesMax : services.settings.bodyBytesMax;
  const fits = (bytes: number): boolean => {
    if (bytes > bytesMax) inbound.fail("tooLarge", `The body is past the limit of ${bytesMax} bytes.`);
    return bytes <= bytesMax;
  };
  if (!fits(Number(request.headers["content-length"] ?? 0))) return;

  let chunks: Buffer[] = [];
  let bytes = 0;
  const stopVerifying = verifyIfSlow(inbound);
  const stop = (): void => {
    request.off("data", onData).off("end", onEnd);
    stopVerifying?.();
    chunks = [];
  };
  const onData = (chunk: Buffer): void => {
    bytes += chunk.length;
    if (!inbound.closed && fits(bytes) && inbound.admitBytes(chunk.length + pieceOverheadBytes))
      chunks.push(chunk);
    else stop();
  };
  const join = (): void => {
    const body = chunks[0]?.length === bytes ? chunks[0] : Buffer.concat(chunks);
    stop();
    if (!inbound.closed) received(body);
  };
  const onEnd = (): void => {
    if (services.pacer.tryMove(inbound.tenant, bytes, join)) join();
  };
  inbound.onClose = stop;
  request.on("data", onData).on("end", onEnd);
}

/** Asks a node whether a new token has a right to the board, without waiting for the body. Returns the way to stop. */
function verifyIfSlow(inbound: Inbound): (() => void) | undefined {
  const { request, target, services } = inbound;
  const { policy, upstreams } = services;
  if (inbound.tenant !== unverified || target.surface !== "boards" || target.log === "") return undefined;
  let cancel: () => unknown = policy.clock.after(verifyAfterMs, () => {
    const member = policy.next(target, []);
    if (!member?.fit) return;
    cancel = upstreams
      .to(member)
      .http.send("ordinary", warmRequest(target, request.headers.authorization), (result) => {
        const log = result.kind === "reply" ? inbound.learnFrom(result.reply) : undefined;
        if (log) inbound.chargeTo(log);
      });
  });
  return () => cancel();
}

/** A wait on a new connection mostly needs a new one to its node, so it takes turns as a stream does. */
function begin(inbound: Inbound, plan: Plan, body: Buffer): void {
  const { services, tenant } = inbound;
  const start = unlessClosed(inbound, race.bind(undefined, inbound, plan, body));
  const weight = inbound.isFramed && trunkPaths.has(inbound.request.url ?? "") ? framedCallWeight : 1;
  if (plan.class !== "wait" || tenant !== unverified) services.requestPacer.run(tenant, start, weight);
  else if (services.pacer.tryMove(tenant, connectionBytes, start)) start();
}

/** If the client leaves first, `action` is let go of at once, since what it holds is no longer counted. */
function unlessClosed(inbound: Inbound, action: (() => void) | undefined): () => unknown {
  inbound.onClose = () => {
    action = undefined;
  };
  return () => (action ? action() : false);
}

/** Serves a request that has one whole reply, by racing copies of it. */
function race(inbound: Inbound, plan: Plan, body: Buffer): void {
  const { pacer, policy, upstreams } = inbound.services;
  const isRead = plan.effect === "read";
  const request = inbound.forNode(body);
  request.sender = inbound;
  if (!isRead) inbound.writtenBytes = body.length;
  if (!isRead && inbound.request.headers[header.sentAt] === undefined) {
    request.headers.push(header.sentAt, String(upstreams.clusterTime()));
  }
  const byTrunk = fitsTrunk(inbound.request, plan, body);
  const copies = new Race<NodeReply>(policy, {
    plan,
    tenant: policy.tenant(inbound.tenant),
    bodyBytes: body.length,
    send: (member, done) =>
      byTrunk
        ? upstreams.to(member).sendByTrunk(request, isRead, done)
        : upstreams.to(member).http.send(plan.class, request, done),
    finish: (result) => inbound.closed || deliver(inbound, isRead, result),
  });
  const cancel = (): void => copies.cancel();
  // Giving up a wait closes a connection, and a tenant can leave thousands at once.
  const isCostly = (): boolean => plan.class === "wait" && !inbound.response.headersSent;
  inbound.onClose = () => {
    if (!isCostly() || pacer.tryMove(inbound.tenant, connectionBytes, cancel)) cancel();
  };
  copies.start();
}

/** SQL is not among them, since only a closed connection can stop a query that is no longer wanted. */
const trunkPaths = new Set([
  ...["insert", "update", "delete", "batch", "many"].map((name) => `/rpc/mutate.${name}`),
  ...["/rpc/rows.get", "/rpc/rows.find", "/v1/command", "/v1/query"],
]);

/** Whatever needs a node's HTTP server to judge it stays off the trunk: CORS, a hint, a repeated or odd header. */
function fitsTrunk({ url = "", headers, rawHeaders }: ClientRequest, plan: Plan, body: Buffer): boolean {
  return (
    trunkPaths.has(url) &&
    plan.effect !== "unmarkedWrite" &&
    body.length <= frameLimits.requestBytesMax &&
    headers["content-type"] === "application/json" &&
    headers.origin === undefined &&
    headers[header.transitWait] === undefined &&
    headers[header.transitControl] === undefined &&
    rawHeaders.length === 2 * Object.keys(headers).length
  );
}

function deliver(inbound: Inbound, isRead: boolean, result: RaceResult<NodeReply>): void {
  if (result.kind !== "reply") {
    inbound.fail(result.kind, result.kind === "overloaded" ? noRoomForReply : undefined);
    return;
  }
  const { reply, hedged } = result;
  const log = inbound.learnFrom(reply);
  // Or else a tenant could hold a share of unread replies for each new token. Only a read can be refused this late.
  const full = log && inbound.chargeTo(log);
  const large = reply.body.length > 1;
  if (full && isRead && large) inbound.overloaded(full);
  else inbound.relay(reply, hedged);
  if (log) warmStandby(inbound, log, isRead);
}

/** The standby catches up with the rights of the caller who made the log active. */
function warmStandby({ services, request }: Inbound, log: Placement, isRead: boolean): void {
  for (const standby of services.policy.standbysToWarm(log, isRead)) {
    const warm = warmRequest(log, request.headers.authorization);
    const abandon = services.upstreams.to(standby).http.send("warm", warm, () => clearTimeout(timer));
    const timer = setTimeout(abandon, warmMsMax).unref();
  }
}
