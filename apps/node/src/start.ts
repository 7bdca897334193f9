import { setMaxListeners } from "node:events";
import { setTimeout as pause } from "node:timers/promises";
import { fastify } from "fastify";
import { pino } from "pino";
import { ReplicaCache } from "#authority/replica/cache";
import type { ReplicaEvent } from "#authority/replica/environment";
import { scheduler, systemRuntime } from "#authority/replica/runtime";
import type { LogId } from "#journal/journal";
import { describeJournal, type journalSettings, openStoreToServe } from "#journal/open";
import { ObjectsUnavailable } from "#objects/object-store";
import { OperatorError } from "#operator/messages";
import type { SettingsOf } from "#operator/settings";
import { isLoopback } from "#server/connections";
import { Resources } from "#storage/resources";
import { InFlight } from "./admission.ts";
import { TokenVerifier } from "./auth/tokens.ts";
import { NodeClock, systemTimers } from "./clock.ts";
import { Conditions, causeOfRefusal } from "./conditions.ts";
import { loggable, type NodeContext } from "./context.ts";
import { serveHealth } from "./health.ts";
import { flushQuietLogs, restIdleLogs } from "./idle-logs.ts";
import { InstallationLimits } from "./limits.ts";
import { Metrics } from "./metrics.ts";
import { createServer } from "./server.ts";
import { type GivenNodeSettings, withDefaults } from "./settings.ts";
import { serveMetrics, serveSurfaces } from "./surfaces.ts";

/** Room for a few thousand watchers that reconnect at once. */
const backlog = 4096;
const refusalConditionLastsMs = 60_000;

export interface RunningNode {
  url: string;
  /** Refuses new work, ends streams, finishes the requests already taken, and stops. */
  close(): Promise<void>;
}

export async function startNode(
  given: GivenNodeSettings & SettingsOf<typeof journalSettings>,
): Promise<RunningNode> {
  if (!/^[\w.:-]{1,64}$/.test(given.id)) {
    throw new OperatorError(
      "--id must be 1 to 64 ASCII letters, digits, dots, colons, dashes and underscores",
    );
  }
  const tokens = TokenVerifier.from(given);
  const guarded = tokens !== undefined || given.surface === "native";
  if (!guarded && !isLoopback(given.host) && !given.allowUnauthenticated) {
    throw new OperatorError(
      `auth is off, so anyone who reaches ${given.host} could use every board; give --auth-secret-file, --auth-jwks-url or --allow-unauthenticated`,
    );
  }

  const log = pino({ level: given.logLevel, base: { node: given.id } });
  const store = await openStoreToServe(given);
  const settings = withDefaults(given, undefined, store.installation);
  const metrics = new Metrics();
  const conditions = new Conditions(log);
  const drain = new AbortController();
  setMaxListeners(0, drain.signal);
  const replicas = new ReplicaCache({
    store,
    resources: new Resources(settings),
    settings,
    runtime: systemRuntime,
    observe: metrics.observer((source, event) => reportTrouble(node, source, event)),
    neverCreates: "realm",
  });
  const limits = new InstallationLimits(store, settings, log);
  const clock = new NodeClock({ store, timers: systemTimers, settings, limits, conditions });
  await clock.start(drain.signal);
  const node: NodeContext = {
    settings,
    limits,
    clock,
    store,
    replicas,
    runtime: systemRuntime,
    inFlight: new InFlight(settings.boardRequestBytesMax),
    metrics,
    log,
    conditions,
    draining: drain.signal,
  };

  const { server, connections } = await createServer(node);
  server.server.on("connection", () => scheduler.hurry());
  server.addHook("onClose", () => store.close());
  const checkHealth = serveHealth(server, node, guarded);
  const trunks = serveSurfaces(server, node, tokens);
  metrics.exposeNode(node, trunks);

  const close = async (): Promise<void> => {
    log.info("draining");
    drain.abort();
    // A request that meets a closing socket is uncertain, whereas one that is refused can safely go elsewhere.
    await pause(settings.drainGraceMs);
    await connections.drain(
      () => server.close(),
      settings.drainMsMax,
      (socket) => trunks.isBusy(socket),
    );
    log.info("stopped");
  };

  try {
    // A node that must wait for `upgrade` never says that it is ready.
    await checkHealth();
    if (settings.metricsPort !== undefined) {
      // A server of its own takes none of the main one's connections.
      const metricsServer = fastify({ forceCloseConnections: true, requestTimeout: settings.requestMsMax });
      serveMetrics(metricsServer, node);
      server.addHook("onClose", () => metricsServer.close());
      await metricsServer.listen({ host: settings.host, port: settings.metricsPort });
    }
    const url = await server.listen({ host: settings.host, port: settings.port, backlog });
    await limits.start(systemTimers, drain.signal);
    restIdleLogs(node, systemTimers);
    flushQuietLogs(node, systemTimers);
    log.info({ url, journal: describeJournal(given.journal), auth: guarded }, "listening");
    return { url, close };
  } catch (error) {
    drain.abort();
    await server.close();
    throw error;
  }
}

function reportTrouble({ conditions, log }: NodeContext, source: LogId, event: ReplicaEvent): void {
  const cause = "reason" in event ? causeOfRefusal[event.reason] : undefined;
  const label = `${source.kind} ${source.name}`;
  if ("cause" in event && event.cause instanceof ObjectsUnavailable) {
    const { fault, message } = event.cause;
    // The other faults are the whole store's.
    const subject = fault === "objects_damaged" ? label : undefined;
    conditions.raise(fault, `${label}: ${message}`, refusalConditionLastsMs, subject);
  } else if (cause && "message" in event) {
    conditions.raise(cause, `${label}: ${event.message}`, refusalConditionLastsMs, label);
  } else if (event.kind === "stopped") {
    log.error({ [source.kind]: source.name, reason: event.reason }, `the log is stopped: ${event.message}`);
  } else if (event.kind === "compactionFailed") {
    log.warn(
      { [source.kind]: source.name, cause: loggable(event.cause) },
      "a flush or a merge failed, and will be retried",
    );
  }
}
