import type { FastifyReply } from "fastify";
import { header } from "#protocol/headers";
import type { Label } from "#protocol/outcome";
import { loggable, type NodeContext } from "./context.ts";

/** A whole reply of either surface. */
export interface Answer {
  status: number;
  label: Label;
  /** JSON text. */
  body: string;
  /** The tag or code, if it is an error. */
  error?: string;
  /** What was wrong with the request, where the body has no room to say. */
  problem?: string;
  /** What went wrong inside the node, for the log alone. */
  cause?: unknown;
}

/** A problem may quote the request, so it is cut to this, and to printable ASCII, before it becomes a header. */
const problemCharsMax = 256;

/** Sets the headers that every reply of a node has. */
export function stamp(node: NodeContext, reply: FastifyReply, label: Label): FastifyReply {
  if (node.draining.aborted) reply.header(header.draining, "1");
  return reply
    .header(header.outcome, label)
    .header(header.node, node.settings.id)
    .header(header.time, Date.now());
}

/** `route` names the kind of request in metrics and logs, and must come from a fixed set. */
export function respond(node: NodeContext, reply: FastifyReply, route: string, answer: Answer): FastifyReply {
  const { status, label, body, error, problem, cause } = answer;
  const ms = reply.elapsedTime;
  node.metrics.replied(route, label, error ?? "none", ms);
  const level = label === "uncertain" || cause !== undefined ? "warn" : "debug";
  if (node.log.isLevelEnabled(level)) {
    const { headers } = reply.request;
    const trace = { requestId: headers[header.requestId], traceparent: headers[header.traceparent] };
    node.log[level](
      { ...trace, route, status, outcome: label, error, ms, cause: loggable(cause) },
      "replied",
    );
  }
  if (problem) reply.header(header.problem, problem.slice(0, problemCharsMax).replace(/[^ -~]/g, "?"));
  // With text, fastify would add a charset to the content type that the protocols name.
  return stamp(node, reply, label).code(status).type("application/json").send(Buffer.from(body));
}
