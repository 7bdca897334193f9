import type { Server } from "node:http";
import type { Socket } from "node:net";
import cors from "@fastify/cors";
import { type FastifyInstance, type FastifyReply, fastify } from "fastify";
import { failure } from "#protocol/board/errors";
import { header } from "#protocol/headers";
import { Connections, type RawReply, type Unreadable } from "#server/connections";
import { SocketAwareRequest } from "#server/frames/sockets";
import { type Answer, bytesOf } from "./answer.ts";
import { answer } from "./boards/request.ts";
import type { NodeContext } from "./context.ts";
import { failure as transitFailure } from "./realms/answers.ts";
import { headersOf, report, respond, stamp } from "./routes.ts";

const idleSocketMsMin = 120_000;

/** The HTTP server that both surfaces register on. Bodies reach handlers as bytes, to be parsed strictly. */
export async function createServer(
  node: NodeContext,
): Promise<{ server: FastifyInstance; connections: Connections }> {
  const { settings } = node;
  const server = fastify({
    return503OnClosing: false,
    exposeHeadRoutes: false,
    keepAliveTimeout: settings.keepAliveMs,
    maxRequestsPerSocket: settings.connectionRequestsMax,
    requestTimeout: settings.requestMsMax,
    // Drops a client that never reads its reply, but not one that waits on a slow query.
    connectionTimeout: Math.max(idleSocketMsMin, 4 * settings.queryMsMax, 2 * settings.watchHeartbeatMs),
    http: {
      IncomingMessage: SocketAwareRequest,
      requestTimeout: settings.requestMsMax,
      headersTimeout: Math.min(settings.headersMsMax, settings.requestMsMax),
      connectionsCheckingInterval: 250,
      // Node's own refusal has no envelope, and nothing here reads that header.
      requireHostHeader: false,
    },
    frameworkErrors: (_error, _request, reply) => refuseUnknownRoute(node, reply as FastifyReply),
    // `Connections` answers these.
    clientErrorHandler: () => {},
  });
  const connections = new Connections(server.server, settings.connectionsMax, (request) =>
    refuseUnreadable(node, request),
  );
  // The Transit spec turns a further connection away. Its few are kept from idling by short timeouts.
  if (settings.surface === "native") server.server.maxConnections = settings.connectionsMax;
  else server.server.on("connect", (_request, socket: Socket) => connections.neverDisplace(socket));
  if (settings.connectionRequestsMax > 0) closeAfter(server.server, settings.connectionRequestsMax);
  server.removeAllContentTypeParsers();
  server.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => done(null, body));
  server.setNotFoundHandler((_request, reply) => refuseUnknownRoute(node, reply));
  // Only a request for an unknown route, whose body could not be read, fails outside a surface's own handler.
  server.setErrorHandler((_error, _request, reply) => refuseUnknownRoute(node, reply));

  if (settings.corsOrigin.length > 0) {
    // The CORS layer answers a preflight by itself, and a router passes on no reply without a label.
    server.addHook("onRequest", (request, reply, done) => {
      if (request.method === "OPTIONS") stamp(node, reply, "settled");
      done();
    });
    await server.register(cors, {
      origin: settings.corsOrigin.includes("*") ? "*" : settings.corsOrigin,
      methods: ["GET", "POST"],
      exposedHeaders: [
        header.outcome,
        header.time,
        header.servedBy,
        header.hedged,
        header.requestId,
        header.problem,
        header.challenge,
      ],
      maxAge: 600,
    });
  }
  return { server, connections };
}

/** Node refuses the requests past its limit, but would leave the spent connection open, holding a slot. */
function closeAfter(server: Server, requestsMax: number): void {
  const carried = new WeakMap<Socket, number>();
  server.prependListener("request", ({ socket }, response) => {
    const count = (carried.get(socket) ?? 0) + 1;
    carried.set(socket, count);
    if (count === requestsMax) response.setHeader("connection", "close");
  });
}

// Requests that reach no route. Each is refused in the envelope of the surface that it was meant for.

function isTransit({ settings: { surface } }: NodeContext, path: string | undefined): boolean {
  return surface === "native" || (surface === "both" && path?.startsWith("/v1/") === true);
}

function refuseUnknownRoute(node: NodeContext, reply: FastifyReply): FastifyReply {
  const message = "there is no such route; procedures are called as POST /rpc/<procedure>";
  const refusal = isTransit(node, reply.request.url)
    ? transitFailure("UnknownRoute")
    : answer(failure("UnknownProcedure", message));
  return respond(node, reply, "unknown", refusal);
}

function refuseUnreadable(node: NodeContext, request: Unreadable): RawReply {
  const refusal = refusalOf(node, request);
  report(node, {}, "unknown", refusal, 0);
  return { status: refusal.status, headers: headersOf(node, refusal), body: bytesOf(refusal) };
}

/** Lateness may be this node's own doing, as after a freeze, so it gets the 503 that a router fails over. */
function refusalOf(node: NodeContext, { kind, problem, path }: Unreadable): Answer {
  const late = kind === "late";
  if (!isTransit(node, path)) return answer(failure(late ? "NodeUnavailable" : "InvalidInput", problem));
  // With the native surface alone, the spec's own timeouts apply, and its 400.
  const passing = late && node.settings.surface !== "native";
  return { ...transitFailure(passing ? "Overloaded" : "MalformedRequest"), problem };
}
