import type { IncomingMessage } from "node:http";
import { header } from "#protocol/headers";
import { trunkLimits } from "#protocol/trunk";
import type { NodeReply } from "../nodes/reply.ts";
import type { Verdict } from "../policy/evidence.ts";
import type { Plan } from "../policy/plan.ts";
import { Race } from "../policy/race.ts";
import { receiveBody } from "./body.ts";
import type { Call } from "./call.ts";

/** A smaller reply goes straight into the socket's buffer. */
const chargedReplyBytesMin = 64 * 1024;

/** Serves a request that has one whole reply, by racing copies of it. */
export function relayRequest(call: Call, plan: Plan): void {
  receiveBody(call, (body) => {
    if (!call.admit(plan.lane)) return;
    const { policy, links } = call.services;
    const request = call.forNode(body);
    if (plan.effect !== "read" && call.request.headers[header.sentAt] === undefined) {
      request.headers.push(header.sentAt, String(Date.now()));
    }
    const byTrunk = fitsTrunk(call.request, plan, body);
    const race = new Race<NodeReply>(
      policy,
      plan,
      (member, done) =>
        byTrunk
          ? links.to(member).sendByTrunk(request, plan.effect === "read", done)
          : links.to(member).send(plan.lane, request, done),
      (verdict) => deliver(call, plan, verdict, plan.effect === "read" ? 0 : body.length),
    );
    call.onClose = () => race.cancel();
    race.start();
  });
}

/** SQL is not among them, since only a closed connection can stop a query that is no longer wanted. */
const trunkPaths = new Set([
  ...["insert", "update", "delete", "batch", "many"].map((name) => `/rpc/mutate.${name}`),
  ...["/rpc/rows.get", "/v1/command", "/v1/query"],
]);

/** Whatever needs a node's HTTP server to judge it stays off the trunk: CORS, a hint, a repeated or odd header. */
function fitsTrunk({ url = "", headers, rawHeaders }: IncomingMessage, plan: Plan, body: Buffer): boolean {
  return (
    trunkPaths.has(url) &&
    plan.effect !== "unmarkedWrite" &&
    body.length <= trunkLimits.requestBytesMax &&
    headers["content-type"] === "application/json" &&
    headers.origin === undefined &&
    headers[header.transitWait] === undefined &&
    headers[header.transitControl] === undefined &&
    rawHeaders.length === 2 * Object.keys(headers).length
  );
}

function deliver(call: Call, plan: Plan, verdict: Verdict<NodeReply>, writtenBytes: number): void {
  if (verdict.kind !== "reply") {
    call.fail(verdict.kind);
    return;
  }
  const { reply, hedged } = verdict;
  // Only a read can be refused after it has run.
  const charged = plan.effect === "read" && reply.body.length >= chargedReplyBytesMin;
  if (charged && !call.admit("bytes", reply.body.length)) return;
  call.relay(reply, hedged);
  if (reply.label === "settled") call.services.warmer.served(plan, call.request.headers, writtenBytes);
}
