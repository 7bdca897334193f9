import { once } from "node:events";
import { type DestinationStream, destination, pino } from "pino";
import { OperatorError } from "#operator/messages";
import { Connections, isLoopback } from "#server/connections";
import { Sockets } from "#server/frames/sockets";
import { refuseUnreadable, relayToNodes } from "./clients/relay.ts";
import { socketHandler } from "./clients/socket.ts";
import { createListener, listen } from "./listener.ts";
import { followAddresses, readAddresses } from "./nodes/addresses.ts";
import { startProbing } from "./nodes/health.ts";
import { ownRoutes } from "./own-routes.ts";
import { systemClock } from "./policy/policy.ts";
import { Services } from "./services.ts";
import type { RouterSettings } from "./settings.ts";

export interface RunningRouter {
  url: string;
  /** Ends the watches, lets other requests finish, and frees everything. */
  close(): Promise<void>;
}

/** A node that takes longer than this to answer its first probe does not hold up the start. */
const firstProbeMsMax = 2000;

export async function startRouter(
  settings: RouterSettings,
  logTo: DestinationStream = destination(2),
): Promise<RunningRouter> {
  if (settings.hedgeDelayMsMin > settings.hedgeDelayMsMax) {
    throw new OperatorError("--hedge-delay-ms-min cannot be more than --hedge-delay-ms-max.");
  }
  const addresses = await readAddresses(settings);
  const requireAuth = !isLoopback(settings.host) && !settings.allowUnauthenticated;
  const log = pino({ name: "router", level: settings.logLevel }, logTo);
  const services = new Services({ ...settings, requireAuth }, systemClock, log);
  const { upstreams } = services;
  const app = ownRoutes(services);
  await app.ready();
  const server = await createListener(settings, relayToNodes(services, app.routing));
  server.on("connection", () => {
    services.pacer.hurry();
    services.requestPacer.hurry();
  });
  const connections = new Connections(server, settings.connectionsMax, (request) =>
    refuseUnreadable(services, request),
  );
  const sockets = new Sockets(server, connections, {
    connectionsMax: settings.connectionsMax,
    origins: () => services.policy.fleet.members.flatMap(({ health }) => health?.origins ?? []),
    handler: () => socketHandler(services),
  });
  services.metrics.sockets = sockets;

  upstreams.setAddresses(addresses);
  const stopProbing = await startProbing(services, firstProbeMsMax);
  let url: string;
  try {
    refuseBarredNodes(services);
    url = await listen(server, settings);
  } catch (error) {
    stopProbing();
    await upstreams.close();
    throw error;
  }

  log.info({ url }, "listening");
  const following = new AbortController();
  if (settings.nodesFile !== undefined) {
    const changed = (listed: string[]): void => upstreams.setAddresses(listed);
    void followAddresses(settings, addresses, { changed, log, signal: following.signal });
  }
  const close = async (): Promise<void> => {
    following.abort();
    services.draining = true;
    sockets.drain();
    for (const watch of services.watches) watch.end();
    await connections.drain(
      () => once(server.close(), "close"),
      settings.drainMsMax,
      (socket) => sockets.isBusy(socket),
    );
    stopProbing();
    await upstreams.close();
  };
  let closing: Promise<void> | undefined;
  return { url, close: () => (closing ??= close()) };
}

function refuseBarredNodes({ policy, settings }: Services): void {
  const barred = policy.fleet.members.find((member) => member.state === "barred");
  if (barred === undefined) return;
  throw new OperatorError(
    `The node at ${barred.address} has auth off, so the router will not listen on ${settings.host}. ` +
      "Turn auth on, or pass --allow-unauthenticated.",
  );
}
