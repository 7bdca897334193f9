import { type FastifyInstance, type FastifyReply, type FastifyRequest, fastify } from "fastify";
import { collectDefaultMetrics } from "prom-client";
import { header } from "#protocol/headers";
import type { Latency, RouterStatus } from "#protocol/router-status";
import manifest from "../../../package.json" with { type: "json" };
import { refuseRoute } from "./clients/relay.ts";
import { serveConsole } from "./console.ts";
import type { LatencyWindow } from "./policy/fleet.ts";
import type { Services } from "./services.ts";

/** A browser's client asks `/health` for the time before its first write, and so before a node has seen its origin. */
const readableByAnyPage = {
  "access-control-allow-origin": "*",
  "access-control-expose-headers": header.time,
};

/** The routes that the router answers itself. Requests for the nodes never get this far. */
export function ownRoutes(services: Services): FastifyInstance {
  const refuse = (request: FastifyRequest, reply: FastifyReply): void => {
    reply.hijack();
    refuseRoute(services, request.raw, reply.raw);
  };
  const app = fastify({ frameworkErrors: (_error, request, reply) => refuse(request, reply) });
  const { registry } = services.metrics;
  collectDefaultMetrics({ register: registry });

  // Unknown routes are refused here, before fastify would parse a body and answer in its own shape.
  app.addHook("onRequest", async (request, reply) => {
    if (request.is404) refuse(request, reply);
    else reply.header(header.outcome, "settled").header(header.time, services.upstreams.clusterTime());
  });
  app.get(
    "/health",
    {
      onRequest: async (_request, reply) =>
        void reply
          .headers(readableByAnyPage)
          .header(header.version, manifest.version)
          .header(header.ownTime, Date.now()),
    },
    async (_request, reply) => {
      const { members } = services.policy.fleet;
      const reported = members.flatMap((member) => (member.responsive && member.health?.conditions) || []);
      const conditions = [...new Set(reported)].sort();
      if (conditions.length > 0) reply.header(header.conditions, conditions.join());
      return {
        ok: true,
        nodeId: "router",
        ready: !services.draining && members.some((member) => member.fit),
        profile: "native_v1",
        ...(conditions.length > 0 && { conditions }),
      };
    },
  );
  app.get("/status", async () => statusOf(services));
  app.get("/metrics", async (_request, reply) =>
    reply.type(registry.contentType).send(await registry.metrics()),
  );
  let openApi: Promise<string> | undefined;
  app.get("/openapi.json", async (_request, reply) => {
    // Loaded when first asked for, as routing needs none of the schemas.
    openApi ??= import("#protocol/openapi/document").then((module) =>
      JSON.stringify(module.openApiDocument()),
    );
    return reply.type("application/json").send(await openApi);
  });
  serveConsole(app);
  return app;
}

function statusOf({ policy, settings, metrics }: Services): RouterStatus {
  return {
    version: 1,
    time: Date.now(),
    startedAt: Math.floor(performance.timeOrigin),
    nodes: policy.fleet.members.map((member) => ({
      id: member.id,
      address: member.address,
      standing: member.state,
      surfaces: member.health?.surfaces ?? [],
      ...member.counts,
      latency: summarise(member.latency),
      ...(member.responsive && { conditions: member.health?.conditions, vitals: member.health?.vitals }),
    })),
    requests: metrics.traffic,
    hedging: { enabled: !settings.disableHedging, hedgesLeft: policy.hedges.copiesLeft },
    copies: policy.copies,
    kinds: [...policy.delays].map(([kind, delay]) => ({
      kind,
      hedgeDelayMs: delay.ms,
      latency: summarise(delay.latency),
    })),
  };
}

function summarise(window: LatencyWindow): Latency {
  return { p50Ms: window.quantile(0.5) ?? null, p99Ms: window.quantile(0.99) ?? null };
}
