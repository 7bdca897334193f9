import type { IncomingMessage, ServerResponse } from "node:http";
import { type Placement, placeBoard } from "../policy/placement.ts";
import { isNativePath, planRequest } from "../policy/plan.ts";
import type { Services } from "../services.ts";
import { Watch } from "../watch/watch.ts";
import { Call } from "./call.ts";
import { relayExport } from "./export.ts";
import { relayRequest } from "./relay.ts";

/** Serves the request if it is one for the nodes, and says whether it was. */
export function routeToNodes(
  services: Services,
  request: IncomingMessage,
  response: ServerResponse,
): boolean {
  const { method = "", url = "", headers } = request;
  const mark = url.indexOf("?");
  const path = mark < 0 ? url : url.slice(0, mark);
  const open = (placement: Placement, kind: string): Call | undefined => {
    if (services.policy.fleet.serves(placement.surface)) {
      return unlessDraining(new Call(services, request, response, placement, kind));
    }
    refuseRoute(services, request, response);
    return undefined;
  };

  const plan = planRequest(method, path, headers);
  if (plan) {
    const call = open(plan, plan.kind);
    if (call) relayRequest(call, plan);
  } else if (method === "GET" && path === "/watch") {
    const query = new URLSearchParams(url.slice(path.length));
    const placement = placeBoard(
      headers,
      query.get("board") ?? undefined,
      query.get("access_token") ?? undefined,
    );
    serveStream(open(placement, "watch"), relayWatch);
  } else if (method === "GET" && path === "/export") {
    serveStream(open(placeBoard(headers), "export"), relayExport);
  } else {
    return false;
  }
  return true;
}

/** Answers 404 in the shape of the surface that the path belongs to, or else of one that the nodes serve. */
export function refuseRoute(services: Services, request: IncomingMessage, response: ServerResponse): void {
  const { fleet } = services.policy;
  const native = !fleet.serves("boards") || (isNativePath(request.url ?? "") && fleet.serves("native"));
  const placement: Placement = { surface: native ? "native" : "boards", log: "" };
  new Call(services, request, response, placement, "unknown").fail("unknownRoute");
}

function unlessDraining(call: Call): Call | undefined {
  if (!call.services.calls.draining) return call;
  call.fail("unavailable", "The router is shutting down. Send the same request again.");
  return undefined;
}

function serveStream(call: Call | undefined, relay: (call: Call) => Promise<void>): void {
  if (!call?.admit("stream")) return;
  relay(call).catch((error: unknown) => {
    call.services.log.error({ err: error }, "a stream failed inside the router");
    call.response.destroy();
  });
}

async function relayWatch(call: Call): Promise<void> {
  const { watches } = call.services.calls;
  watches.add(call);
  await new Watch(call).run().finally(() => watches.delete(call));
}
