import type { IncomingHttpHeaders } from "node:http";
import { Readable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { FastifyError, FastifyInstance, FastifyReply } from "fastify";
import { failure } from "#protocol/board/errors";
import { type StreamPath, streamRoutes } from "#protocol/board/streams";
import { frameLimits } from "#protocol/frames/format";
import { header } from "#protocol/headers";
import type { Label } from "#protocol/outcome";
import type { Outgoing } from "#server/outgoing";
import type { Charge } from "./admission.ts";
import { type Answer, bytesOf, sizeOf } from "./answer.ts";
import { loggable, type NodeContext } from "./context.ts";

// The path of every request that has a body, on both surfaces, by HTTP or in frames: admit it, run it, reply, and
// release its charge.

/** A request, as far as its headers. One in a frame has no `reply`, and no header twice. */
export interface RequestHead {
  headers: IncomingHttpHeaders;
  response: Outgoing;
  reply?: FastifyReply;
  /** A trunk has no room for a large reply to a read. */
  byTrunk?: boolean;
}

export interface StreamHead extends RequestHead {
  /** The route's, for the log. */
  name: string;
  query: unknown;
  body: Buffer;
}

/** A route whose reply is a stream. Like any route, it knows nothing of what carries it. */
export interface StreamRoute {
  path: StreamPath;
  /** Answers a refusal if no stream was begun, and otherwise nothing, once its `ReplyStream` has ended. */
  serve(head: StreamHead): Promise<Answer | undefined>;
}

export interface Admitted {
  charge: Charge;
  /** What the metrics and the log call this request, if not by its route's name. */
  name?: string;
}

/** One POST route. It says who may come in and what is done, and knows nothing of what carries the request. */
export interface Route<Request extends Admitted = Admitted> {
  path: string;
  /** For the metrics and the log. */
  name: string;
  isRead: boolean;
  bodyBytesMax: number;
  /** Comes before the body is read. `bodyBytes` is the most that will be. */
  admit(head: RequestHead, bodyBytes: number): Request | Answer | Promise<Request | Answer>;
  /** For a body that is still to come. Answers whether there is room, and may later end the request by `displace`. */
  awaitBody?(request: Request, bodyBytes: number, displace: () => void): boolean;
  run(request: Request, body: Buffer): Promise<Answer>;
  /** The request was admitted, but lost its connection or its room before it could run. */
  notRun: Answer;
  tooLarge: Answer;
  unreadable(problem: string): Answer;
  /** Something threw, and the request may have run. */
  failed(cause: unknown): Answer;
}

export interface Surface {
  routes: Route[];
  streams?: StreamRoute[];
  /** Catches up on the log that a request names. Answers nothing if all went well. */
  warm(head: RequestHead): Promise<Answer | undefined>;
}

const noBody = Buffer.alloc(0);

export function serveOverHttp(server: FastifyInstance, node: NodeContext, route: Route): void {
  const { name, bodyBytesMax } = route;
  server.route<{ Body: Buffer | undefined }>({
    method: "POST",
    url: route.path,
    bodyLimit: bodyBytesMax,
    async onRequest(request, reply) {
      const bytes = Math.min(Number(request.headers["content-length"] ?? bodyBytesMax), bodyBytesMax);
      const admitted = await route.admit(headOf(reply), bytes);
      if ("status" in admitted) return respond(node, reply, name, admitted);
      request.setDecorator("admitted", admitted);
      // The reply is charged for until it has left, or its connection is lost.
      if (reply.raw.closed) admitted.charge.release();
      else reply.raw.once("close", () => admitted.charge.release());
      if (!route.awaitBody || reply.raw.closed) return undefined;
      const refuse = (): FastifyReply =>
        respond(node, reply.header("connection", "close"), name, route.notRun);
      return route.awaitBody(admitted, bytes, refuse) ? undefined : refuse();
    },
    async handler(request, reply) {
      const admitted = request.getDecorator<Admitted>("admitted");
      // A caller that hangs up frees nothing until its work is done.
      if (!admitted.charge.hold()) return respond(node, reply, name, route.notRun);
      return respond(node, reply, admitted.name ?? name, await run(route, admitted, request.body ?? noBody));
    },
    errorHandler(error: FastifyError, request, reply) {
      const unread =
        error.code === "FST_ERR_CTP_BODY_TOO_LARGE"
          ? route.tooLarge
          : route.unreadable(`the body could not be read: ${error.message}`);
      // Once the body has been read, the route may have run.
      respond(node, reply, name, request.body === undefined ? unread : route.failed(error));
    },
  });
}

export function serveStreamOverHttp(server: FastifyInstance, node: NodeContext, route: StreamRoute): void {
  const { method, name } = streamRoutes[route.path];
  server.route<{ Body: Buffer | undefined }>({
    method,
    url: route.path,
    bodyLimit: frameLimits.requestBytesMax,
    async handler({ query, body = noBody }, reply) {
      const refusal = await route.serve({ ...headOf(reply), name, query, body });
      // A 204 may be cached by default, and would then end the next EventSource on this URL too.
      return refusal ? respond(node, reply.header("cache-control", "no-store"), name, refusal) : reply;
    },
    errorHandler(error: FastifyError, _request, reply) {
      const isUnreadable = error.code?.startsWith("FST_ERR_CTP_");
      respond(node, reply, name, isUnreadable ? streamUnreadable(error.message) : streamFailed(error));
    },
  });
}

function streamUnreadable(problem: string): Answer {
  const body = JSON.stringify(failure("InvalidInput", `the body could not be read: ${problem}`));
  return { status: 400, label: "refused", error: "InvalidInput", body };
}

export function streamFailed(cause: unknown): Answer {
  const body = JSON.stringify(failure("NodeUnavailable", "the node failed while opening the stream"));
  return { status: 503, label: "refused", error: "NodeUnavailable", body, cause };
}

/** Releases the charge once, and never rejects. */
export async function run(route: Route, admitted: Admitted, body: Buffer): Promise<Answer> {
  try {
    return body.length > route.bodyBytesMax ? route.tooLarge : await route.run(admitted, body);
  } catch (cause) {
    return route.failed(cause);
  } finally {
    admitted.charge.release();
  }
}

export function headOf(reply: FastifyReply): RequestHead {
  return { headers: reply.request.headers, response: reply.raw, reply };
}

/** Aborts if the caller leaves before the reply is written. */
export function whenAbandoned(response: Outgoing): AbortSignal {
  if (response.closed) return AbortSignal.abort();
  const left = new AbortController();
  response.on("close", () => response.writableEnded || left.abort());
  return left.signal;
}

/** A problem may quote the request, so it is cut to this, and to printable ASCII, before it becomes a header. */
const problemCharsMax = 256;

/** The headers that every reply of a node has: names and values in turn. */
export function stampOf(node: NodeContext, label: Label): string[] {
  const stamps = [
    header.outcome,
    label,
    header.node,
    node.settings.id,
    header.time,
    String(node.clock.now()),
  ];
  if (node.draining.aborted) stamps.push(header.draining, "1");
  return stamps;
}

/** The headers of an answer, whatever carries it. */
export function headersOf(node: NodeContext, answer: Answer): string[] {
  const { status, label, problem, realm } = answer;
  const headers = stampOf(node, label);
  if (problem) headers.push(header.problem, problem.slice(0, problemCharsMax).replace(/[^ -~]/g, "?"));
  if (realm) headers.push(header.realm, realm);
  if (answer.final) headers.push(header.final, "1");
  if (status === 401) headers.push(header.challenge, 'Bearer realm="lakefront"');
  return headers;
}

function withHeaders(reply: FastifyReply, headers: string[]): FastifyReply {
  for (let at = 0; at < headers.length; at += 2) reply.header(headers[at] as string, headers[at + 1]);
  return reply;
}

export function stamp(node: NodeContext, reply: FastifyReply, label: Label): FastifyReply {
  return withHeaders(reply, stampOf(node, label));
}

/** What ties a log line to the router's line for the same request. */
export function traceOf(headers: IncomingHttpHeaders): Record<"requestId" | "traceparent", unknown> {
  return { requestId: headers[header.requestId], traceparent: headers[header.traceparent] };
}

/** Counts and logs a reply. `route` names the kind of request, and must come from a fixed set. */
export function report(
  node: NodeContext,
  headers: IncomingHttpHeaders,
  route: string,
  answer: Answer,
  ms: number,
): void {
  const { status, label, error, cause } = answer;
  const writes = node.metrics.replied(route, answer, ms);
  const level = label === "uncertain" || cause !== undefined ? "warn" : "debug";
  if (!node.log.isLevelEnabled(level)) return;
  const fields = { route, status, outcome: label, writes, error, ms };
  node.log[level]({ ...traceOf(headers), ...fields, cause: loggable(cause) }, "replied");
}

/** Of a reply in parts, about this much is joined and written in one turn of the event loop. */
const joinedBytesMax = 256 * 1024;

export async function* joinedInTurns(parts: Buffer[]): AsyncGenerator<Buffer> {
  let from = 0;
  let bytes = 0;
  for (const [at, part] of parts.entries()) {
    bytes += part.length;
    if (bytes + (parts[at + 1]?.length ?? Number.POSITIVE_INFINITY) <= joinedBytesMax) continue;
    yield from === at ? part : Buffer.concat(parts.slice(from, at + 1));
    [from, bytes] = [at + 1, 0];
    await nextTurn();
  }
}

export function respond(node: NodeContext, reply: FastifyReply, route: string, answer: Answer): FastifyReply {
  const { status, body } = answer;
  report(node, reply.request.headers, route, answer, reply.elapsedTime);
  withHeaders(reply, headersOf(node, answer))
    .code(status)
    .type(answer.contentType ?? "application/json");
  // With text, fastify would add a charset to the content type that the protocols name.
  if (!Array.isArray(body) || sizeOf(answer) <= joinedBytesMax) return reply.send(bytesOf(answer));
  return reply
    .header("content-length", sizeOf(answer))
    .send(Readable.from(joinedInTurns(body), { objectMode: false }));
}
