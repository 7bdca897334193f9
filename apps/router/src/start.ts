import { type DestinationStream, destination, pino } from "pino";
import { isLoopback } from "#protocol/loopback";
import { OperatorError } from "#protocol/operator-error";
import { Calls } from "./clients/calls.ts";
import { routeToNodes } from "./clients/routes.ts";
import { createListener, drain, listen } from "./listener.ts";
import { followAddresses, readAddresses } from "./nodes/addresses.ts";
import { Links } from "./nodes/links.ts";
import { Warmer } from "./nodes/warmer.ts";
import { ownRoutes } from "./own-routes.ts";
import type { Clock } from "./policy/clock.ts";
import { Policy } from "./policy/policy.ts";
import type { Services } from "./services.ts";
import type { RouterSettings } from "./settings.ts";

export interface RunningRouter {
  url: string;
  /** Ends the watches, lets other requests finish, and frees everything. */
  close(): Promise<void>;
}

/** A node that takes longer than this to answer its first probe does not hold up the start. */
const firstProbeMsMax = 2000;

const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, action) {
    const timer = setTimeout(action, ms);
    return () => clearTimeout(timer);
  },
};

export async function startRouter(
  settings: RouterSettings,
  logTo: DestinationStream = destination(2),
): Promise<RunningRouter> {
  if (settings.hedgeDelayMsMin > settings.hedgeDelayMsMax) {
    throw new OperatorError("--hedge-delay-ms-min cannot be more than --hedge-delay-ms-max.");
  }
  const addresses = await readAddresses(settings);
  const services = assemble(settings, logTo);
  const { links, log } = services;
  const app = ownRoutes(services);
  await app.ready();
  const server = await createListener(settings, (request, response) => {
    if (!routeToNodes(services, request, response)) app.routing(request, response);
  });

  links.setAddresses(addresses);
  await links.startProbing(firstProbeMsMax);
  let url: string;
  try {
    refuseBarredNodes(services);
    url = await listen(server, settings);
  } catch (error) {
    await links.close();
    throw error;
  }

  log.info({ url }, "listening");
  const following = new AbortController();
  if (settings.nodesFile !== undefined) {
    const changed = (listed: string[]): void => links.setAddresses(listed);
    void followAddresses(settings, addresses, { changed, log, signal: following.signal });
  }
  const close = async (): Promise<void> => {
    following.abort();
    endWatches(services.calls);
    await drain(server, settings.drainMsMax);
    await links.close();
  };
  let closing: Promise<void> | undefined;
  return { url, close: () => (closing ??= close()) };
}

function assemble(settings: RouterSettings, logTo: DestinationStream): Services {
  const requireAuth = !isLoopback(settings.host) && !settings.allowUnauthenticated;
  const log = pino({ name: "router", level: settings.logLevel }, logTo);
  const policy = new Policy({ ...settings, requireAuth }, systemClock);
  const links = new Links(policy, settings, log);
  return {
    settings,
    policy,
    links,
    warmer: new Warmer(policy, links, settings),
    calls: new Calls(settings),
    log,
  };
}

function refuseBarredNodes({ policy, settings }: Services): void {
  const barred = policy.fleet.members.find((member) => member.standing === "barred");
  if (barred === undefined) return;
  throw new OperatorError(
    `The node at ${barred.address} has auth off, so the router will not listen on ${settings.host}. ` +
      "Turn auth on, or pass --allow-unauthenticated.",
  );
}

/** An end with no error event tells a watcher to resume, which it can do at another router. */
function endWatches(calls: Calls): void {
  calls.draining = true;
  for (const call of calls.watches) {
    if (call.response.headersSent) call.end();
    else call.fail("unavailable");
  }
}
