import type { FastifyInstance } from "fastify";
import { header } from "#protocol/headers";
import type { BoardTokens } from "./auth/claims.ts";
import { serveBoards } from "./boards/surface.ts";
import type { NodeContext } from "./context.ts";
import { FramedRoutes, Trunks } from "./frames.ts";
import { serveRealms } from "./realms/surface.ts";
import { headOf, respond, serveOverHttp, serveStreamOverHttp, stamp } from "./routes.ts";

/** Serves boards, realms or both, as `--surface` says. With realms alone there is only what the Transit spec has. */
export function serveSurfaces(
  server: FastifyInstance,
  node: NodeContext,
  tokens: BoardTokens | undefined,
): { trunks: Trunks; forSockets: FramedRoutes | undefined } {
  const { surface } = node.settings;
  const realms = surface === "boards" ? undefined : serveRealms(node);
  const boards = surface === "native" ? undefined : serveBoards(server, node, tokens);
  const routes = [...(realms?.routes ?? []), ...(boards?.routes ?? [])];
  server.decorateRequest("admitted", null);
  for (const route of routes) serveOverHttp(server, node, route);
  const streams = boards?.streams ?? [];
  for (const route of streams) serveStreamOverHttp(server, node, route);
  const trunks = new Trunks(node, new FramedRoutes(node, routes, streams));
  if (!boards) return { trunks, forSockets: undefined };

  trunks.accept(server.server);
  serveMetrics(server, node);
  // A router keeps a log's second node ready for a hedge with this. It discloses nothing of the log.
  server.post("/warm", async ({ headers }, reply) => {
    const problem = await ((header.realm in headers && realms) || boards).warm(headOf(reply));
    return problem ? respond(node, reply, "warm", problem) : stamp(node, reply, "settled").code(204).send();
  });
  return { trunks, forSockets: new FramedRoutes(node, boards.routes, streams) };
}

export function serveMetrics(server: FastifyInstance, { metrics: { registry } }: NodeContext): void {
  server.get("/metrics", async (_request, reply) =>
    reply.type(registry.contentType).send(await registry.metrics()),
  );
}
