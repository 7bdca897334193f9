import { type FastifyInstance, fastify } from "fastify";
import { pino } from "pino";
import { describeJournal, type journalSettings, openStoreToServe } from "#journal/open";
import { OperatorError } from "#operator/messages";
import type { SettingsOf } from "#operator/settings";
import { isLoopback } from "#server/connections";
import { assembleNode, type RunningNode } from "./assemble.ts";
import { boardTokens } from "./auth/claims.ts";
import { systemTimers } from "./clock.ts";
import type { NodeContext } from "./context.ts";
import type { GivenNodeSettings } from "./settings.ts";
import { serveMetrics } from "./surfaces.ts";

/** Room for a few thousand watchers that reconnect at once. */
const backlog = 4096;

export async function startNode(
  given: GivenNodeSettings & SettingsOf<typeof journalSettings>,
): Promise<RunningNode> {
  if (!/^[\w.:-]{1,64}$/.test(given.id)) {
    throw new OperatorError(
      "--id must be 1 to 64 ASCII letters, digits, dots, colons, dashes and underscores",
    );
  }
  const tokens = boardTokens(given);
  const guarded = tokens !== undefined || given.surface === "native";
  if (!guarded && !isLoopback(given.host) && !given.allowUnauthenticated) {
    throw new OperatorError(
      `auth is off, so anyone who reaches ${given.host} could use every board; give --auth-secret-file, --auth-jwks-url or --allow-unauthenticated`,
    );
  }

  const log = pino({ level: given.logLevel, base: { node: given.id } });
  const store = await openStoreToServe(given);
  const running = await assembleNode(given, { store, timers: systemTimers, log, tokens, guarded, listen });
  log.info({ url: running.url, journal: describeJournal(given.journal), auth: guarded }, "listening");
  return running;
}

async function listen(server: FastifyInstance, node: NodeContext): Promise<string> {
  const { host, port, metricsPort, requestMsMax } = node.settings;
  if (metricsPort !== undefined) {
    // A server of its own takes none of the main one's connections.
    const metricsServer = fastify({ forceCloseConnections: true, requestTimeout: requestMsMax });
    serveMetrics(metricsServer, node);
    server.addHook("onClose", () => metricsServer.close());
    await metricsServer.listen({ host, port: metricsPort });
  }
  return server.listen({ host, port, backlog });
}
