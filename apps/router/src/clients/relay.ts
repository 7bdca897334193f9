import { header } from "#protocol/headers";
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
    const race = new Race<NodeReply>(
      policy,
      plan,
      (member, done) => links.to(member).send(plan.lane, request, done),
      (verdict) => deliver(call, plan, verdict),
    );
    call.onClose = () => race.cancel();
    race.start();
  });
}

function deliver(call: Call, plan: Plan, verdict: Verdict<NodeReply>): void {
  if (verdict.kind !== "reply") {
    call.fail(verdict.kind);
    return;
  }
  const { reply, hedged } = verdict;
  // Only a read can be refused after it has run.
  const charged = plan.effect === "read" && reply.body.length >= chargedReplyBytesMin;
  if (charged && !call.admit("bytes", reply.body.length)) return;
  call.relay(reply, hedged);
  if (reply.label === "settled") call.services.warmer.served(plan, call.request.headers);
}
