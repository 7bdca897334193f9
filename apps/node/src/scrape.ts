import { type FastifyInstance, fastify } from "fastify";
import type { NodeContext } from "./context.ts";

export function serveMetrics(server: FastifyInstance, { metrics: { registry } }: NodeContext): void {
  server.get("/metrics", async (_request, reply) =>
    reply.type(registry.contentType).send(await registry.metrics()),
  );
}

/** A server with no other route, which takes none of the main one's connections. */
export function createMetricsServer(node: NodeContext): FastifyInstance {
  const server = fastify({ forceCloseConnections: true, requestTimeout: node.settings.requestMsMax });
  serveMetrics(server, node);
  return server;
}
