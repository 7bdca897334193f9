import cors from "@fastify/cors";
import { type FastifyInstance, type FastifyReply, fastify } from "fastify";
import { header } from "#protocol/headers";
import type { NodeContext } from "./context.ts";

/** Longer than a router keeps an idle connection, so that it is always the router that closes one. */
const keepAliveMs = 72_000;
const headersMsMax = 10_000;
const idleSocketMsMin = 120_000;

/** The HTTP server that both surfaces register on. Bodies reach handlers as bytes, to be parsed strictly. */
export async function createServer(
  { settings }: NodeContext,
  refuseUnknownRoute: (reply: FastifyReply) => FastifyReply,
): Promise<FastifyInstance> {
  const server = fastify({
    return503OnClosing: false,
    exposeHeadRoutes: false,
    keepAliveTimeout: keepAliveMs,
    requestTimeout: settings.requestMsMax,
    // Drops a client that never reads its reply, but not one that waits on a slow query.
    connectionTimeout: Math.max(idleSocketMsMin, 4 * settings.queryMsMax, 2 * settings.watchHeartbeatMs),
    http: {
      requestTimeout: settings.requestMsMax,
      headersTimeout: Math.min(headersMsMax, settings.requestMsMax),
      connectionsCheckingInterval: 250,
    },
    frameworkErrors: (_error, _request, reply) => refuseUnknownRoute(reply as FastifyReply),
  });
  server.removeAllContentTypeParsers();
  server.addContentTypeParser("*", { parseAs: "buffer" }, (_request, body, done) => done(null, body));
  server.setNotFoundHandler((_request, reply) => refuseUnknownRoute(reply));
  // Only a request for an unknown route, whose body could not be read, fails outside a surface's own handler.
  server.setErrorHandler((_error, _request, reply) => refuseUnknownRoute(reply));

  if (settings.corsOrigin.length > 0) {
    await server.register(cors, {
      origin: settings.corsOrigin.includes("*") ? "*" : settings.corsOrigin,
      methods: ["GET", "POST"],
      exposedHeaders: [header.outcome, header.time, header.servedBy, header.hedged, header.requestId],
      maxAge: 600,
    });
  }
  return server;
}
