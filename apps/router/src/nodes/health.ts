import { z } from "zod";
import { header } from "#protocol/headers";
import { nodeVitals } from "#protocol/router-status";
import type { Health, Member, NodeState } from "../policy/fleet.ts";
import type { Surface } from "../policy/plan.ts";
import type { Cancel } from "../policy/policy.ts";
import { type Probe, Prober } from "../policy/prober.ts";
import type { Services } from "../services.ts";
import type { NodeReply, NodeRequest } from "./messages.ts";

const healthRequest: NodeRequest = { method: "GET", path: "/health", headers: [], body: null };

/** A node shows the fields of each surface that it serves. Only a native node answers with `err`. */
const healthBody = z.object({
  ok: z.boolean().optional(),
  ready: z.boolean().optional(),
  profile: z.string().optional(),
  err: z.string().optional(),
});

/** Resolves, to the way to stop, once every node has had the chance to say what it is or after `waitMsMax`. */
export async function startProbing({ policy, upstreams, log }: Services, waitMsMax: number): Promise<Cancel> {
  const { clock, fleet } = policy;
  const logged = new WeakMap<Member, NodeState>();
  const logStates = (): void => {
    for (const member of fleet.members) {
      const { state, id, address } = member;
      if (state === (logged.get(member) ?? "down")) continue;
      logged.set(member, state);
      const message = state === "barred" ? "node has auth off, so it gets no requests" : `node is ${state}`;
      log[state === "healthy" ? "info" : "warn"]({ node: id, address, standing: state }, message);
    }
  };
  const probe: Probe = (member, done) => {
    const askedAt = clock.now();
    const upstream = upstreams.to(member);
    return upstream.http.send("probe", healthRequest, (result) => {
      const reply = result.kind === "reply" ? result.reply : undefined;
      if (reply) upstream.fitTo(String(reply.headers[header.slots] ?? ""));
      const health = reply && readHealth(reply);
      if (health?.ready) upstreams.observeTime(reply?.headers[header.time], clock.now() - askedAt);
      done(health);
      logStates();
    });
  };
  const probeFirst = (member: Member): Promise<void> =>
    new Promise((resolve) => {
      const cancelTimer = clock.after(waitMsMax, () => {
        cancelProbe();
        resolve();
      });
      const cancelProbe = probe(member, (health) => {
        cancelTimer();
        if (health) member.reported(health, clock.now());
        resolve();
      });
    });
  await Promise.all(fleet.members.map(probeFirst));
  const prober = new Prober(policy, probe);
  prober.start();
  return () => prober.stop();
}

/** Gives nothing for a reply that is not a node's. */
function readHealth({ status, label, headers, body, servedBy }: NodeReply): Health | undefined {
  const fields = parseAs(healthBody, Buffer.concat(body).toString());
  if (fields === undefined || label === undefined) return undefined;
  const surfaces: Surface[] = [];
  if (fields.ok !== undefined) surfaces.push("boards");
  if (fields.profile !== undefined || fields.err !== undefined) surfaces.push("native");
  if (surfaces.length === 0) return undefined;
  return {
    id: servedBy,
    surfaces,
    ready: status === 200 && fields.ready !== false,
    draining: headers[header.draining] !== undefined,
    authOff: headers[header.auth] === "off",
    origins: headers[header.origins]?.toString().split(" "),
    conditions: String(headers[header.conditions] ?? "").match(/\w+/g) ?? [],
    vitals: headers[header.vitals] ? parseAs(nodeVitals, String(headers[header.vitals])) : undefined,
  };
}

function parseAs<Value>(schema: z.ZodType<Value>, text: string): Value | undefined {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
