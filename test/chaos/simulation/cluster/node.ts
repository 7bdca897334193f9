import { setMaxListeners } from "node:events";
import type { FastifyInstance } from "fastify";
import { ReplicaCache } from "#authority/replica/cache";
import type { ReplicaEvent } from "#authority/replica/environment";
import type { Runtime } from "#authority/replica/runtime";
import { JournalUnavailable } from "#journal/journal";
import type { Store } from "#journal/store";
import { InFlight } from "#node/admission";
import { NodeClock, systemTimers } from "#node/clock";
import { Conditions } from "#node/conditions";
import type { NodeContext } from "#node/context";
import { serveHealth } from "#node/health";
import { flushQuietLogs, restIdleLogs } from "#node/idle-logs";
import { InstallationLimits } from "#node/limits";
import type { NodeSettings } from "#node/settings";
import { serveSurfaces } from "#node/surfaces";
import { ObjectsUnavailable } from "#objects/object-store";
import { ObjectGone } from "#storage/log-objects";
import { Resources } from "#storage/resources";
import type { Listener } from "../world/network.ts";
import type { Host } from "../world/world.ts";
import { Routes } from "./fastify.ts";
import { logOf, unobserved } from "./reporting.ts";

/** Simulated work takes no time, so it is put aside at random, as long work would be. */
const putAsideChance = 0.01;

export function replicaRuntime(host: Host): Runtime {
  return {
    now: () => host.world.now,
    sleep: (ms) => host.sleep(ms),
    nextTurn: () => host.sleep(host.world.random.between(0, 0.3)),
    async run(_queue, task) {
      for (let step = task.next(); ; step = task.next()) {
        if (step.done) return step.value;
        if (host.world.random.next() < putAsideChance) await host.sleep(host.world.random.between(0, 2));
      }
    },
    uniqueId: () => host.world.uniqueId(),
  };
}

/** Puts a node together as `startNode` does, from its routes inwards. */
export async function startNode(
  host: Host,
  settings: NodeSettings,
  store: Store,
  draining: AbortSignal,
  broke: (message: string, lie?: "log stopped") => void,
): Promise<Listener & { resources: Resources }> {
  const observe = (_log: unknown, event: ReplicaEvent) => {
    if (event.kind === "stopped") broke(`${host.name} stopped the log: ${event.message}`, "log stopped");
    else if (event.kind === "checkpoint") host.world.count("checkpoint", `${host.name} at ${event.position}`);
    else if (event.kind === "append" && event.outcome === "conflict") host.world.count("append race lost");
    else if (event.kind === "merge") host.world.count("merge", host.name);
    else if ("cause" in event && event.cause !== undefined) noteFailure(event.kind, event.cause);
  };
  const noteFailure = (kind: "refused" | "compactionFailed", cause: unknown) => {
    // No object is ever lost here, so this would be a false alarm to an operator.
    if (cause instanceof ObjectGone)
      broke(`${host.name} took a collected object for a lost one: ${cause.stack}`);
    else if (cause instanceof ObjectsUnavailable) host.world.count(`${kind}: ${cause.fault}`, host.name);
    else if (!(cause instanceof JournalUnavailable)) broke((cause as Error).stack ?? JSON.stringify(cause));
  };
  const resources = new Resources({ ...settings, storageProgram: undefined });
  const replicas = new ReplicaCache({ store, resources, settings, runtime: replicaRuntime(host), observe });
  setMaxListeners(0, draining);
  const log = logOf(broke);
  const conditions = new Conditions(log);
  const limits = new InstallationLimits(store, settings, log);
  const clock = new NodeClock({ store, timers: systemTimers, settings, limits, conditions });
  await clock.start(draining);
  const node: NodeContext = {
    settings,
    limits,
    clock,
    timers: systemTimers,
    store,
    replicas,
    runtime: replicaRuntime(host),
    inFlight: new InFlight(settings.boardRequestBytesMax),
    draining,
    metrics: Object.create(unobserved, { archiveLagMs: { value: () => 0 } }),
    log,
    conditions,
  };

  const routes = new Routes();
  const server = routes as unknown as FastifyInstance;
  serveHealth(server, node, false);
  serveSurfaces(server, node, undefined);
  await limits.start(systemTimers, draining);
  restIdleLogs(node, systemTimers);
  flushQuietLogs(node, systemTimers);
  return {
    resources,
    handle: (request, response) => void routes.handle(request, response),
    connect: (url, socket) => routes.server.emit("connect", { url }, socket, []),
  };
}
