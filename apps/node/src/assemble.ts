import { setMaxListeners } from "node:events";
import { setTimeout as pause } from "node:timers/promises";
import type { FastifyInstance } from "fastify";
import type { Logger } from "pino";
import { ReplicaCache } from "#authority/replica/cache";
import type { ReplicaEvent } from "#authority/replica/environment";
import { scheduler, systemRuntime } from "#authority/replica/runtime";
import type { LogId } from "#journal/journal";
import type { Store } from "#journal/store";
import { ObjectsUnavailable } from "#objects/object-store";
import { Sockets } from "#server/frames/sockets";
import { Resources } from "#storage/resources";
import { InFlight } from "./admission.ts";
import { archiveInTime } from "./archive-lag.ts";
import type { BoardTokens } from "./auth/claims.ts";
import { NodeClock, type Timers } from "./clock.ts";
import { Conditions, causeOfRefusal } from "./conditions.ts";
import { loggable, type NodeContext } from "./context.ts";
import { serveHealth } from "./health.ts";
import { flushQuietLogs, restIdleLogs } from "./idle-logs.ts";
import { InstallationLimits } from "./limits.ts";
import { Metrics } from "./metrics.ts";
import { createServer } from "./server.ts";
import { type GivenNodeSettings, withDefaults } from "./settings.ts";
import { serveSurfaces } from "./surfaces.ts";

const refusalConditionLastsMs = 60_000;

export interface Surroundings {
  /** The node closes it. */
  store: Store;
  timers: Timers;
  log: Logger;
  tokens: BoardTokens | undefined;
  /** Whether every request must prove its rights. */
  guarded: boolean;
  /** Lets connections reach the server. */
  listen(server: FastifyInstance, node: NodeContext): Promise<string>;
}

export interface RunningNode {
  url: string;
  node: NodeContext;
  /** Refuses new work, ends streams, finishes the requests already taken, and stops. */
  close(): Promise<void>;
}

/** A whole node, on whatever journal, clock and connections it is given. */
export async function assembleNode(
  given: GivenNodeSettings,
  { store, timers, log, tokens, guarded, listen }: Surroundings,
): Promise<RunningNode> {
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
  const clock = new NodeClock({ store, timers, settings, limits, conditions });
  await clock.start(drain.signal);
  const node: NodeContext = {
    settings,
    limits,
    clock,
    timers,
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
  const { trunks, forSockets } = serveSurfaces(server, node, tokens);
  const sockets =
    forSockets &&
    new Sockets(server.server, connections, {
      connectionsMax: settings.connectionsMax,
      origins: () => settings.corsOrigin,
      handler: () => (request, response) => void forSockets.serve(request, response),
    });
  metrics.exposeNode(node, trunks, sockets);

  const close = async (): Promise<void> => {
    log.info("draining");
    sockets?.drain();
    drain.abort();
    // A request that meets a closing socket is uncertain, whereas one that is refused can safely go elsewhere.
    await pause(settings.drainGraceMs);
    await connections.drain(
      () => server.close(),
      settings.drainMsMax,
      (socket) => trunks.isBusy(socket) || sockets?.isBusy(socket) === true,
    );
    log.info("stopped");
  };

  try {
    // A node that must wait for `upgrade` never says that it is ready.
    await checkHealth();
    const url = await listen(server, node);
    await limits.start(timers, drain.signal);
    restIdleLogs(node, timers);
    flushQuietLogs(node, timers);
    metrics.exposeArchive(archiveInTime(node, timers), settings.archiveLagMs);
    return { url, node, close };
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
