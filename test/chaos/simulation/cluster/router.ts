import type { IncomingMessage, ServerResponse } from "node:http";
import { header } from "#protocol/headers";
import { Calls } from "#router/clients/calls";
import { routeToNodes } from "#router/clients/routes";
import { Links } from "#router/nodes/links";
import { Warmer } from "#router/nodes/warmer";
import { Policy } from "#router/policy/policy";
import type { Services } from "#router/services";
import type { RouterSettings } from "#router/settings";
import type { Listener } from "../world/network.ts";
import type { Host } from "../world/world.ts";
import { logOf } from "./reporting.ts";

/** Puts a router together as `startRouter` does, without its own routes but for the time. */
export async function startRouter(
  host: Host,
  settings: RouterSettings,
  broke: (message: string) => void,
): Promise<{ handle: Listener["handle"]; services: Services }> {
  const log = logOf(broke);
  const clock = { now: () => host.world.now, after: host.after.bind(host) };
  const policy = new Policy({ ...settings, requireAuth: false }, clock);
  const links = new Links(policy, settings, log);
  const warmer = new Warmer(policy, links, settings);
  const services: Services = { settings, policy, links, warmer, calls: new Calls(settings), log };
  links.setAddresses(settings.node);
  await links.startProbing(50);

  const handle: Listener["handle"] = (request, response) => {
    if (routeToNodes(services, request as unknown as IncomingMessage, response as unknown as ServerResponse))
      return;
    response.writeHead(200, { [header.outcome]: "settled", [header.time]: host.wallClock() }).end("{}");
  };
  return { handle, services };
}
