import type { FastifyReply, FastifyRequest } from "fastify";
import { header } from "#protocol/headers";
import type { Label } from "#protocol/outcome";
import { loggable, type NodeContext } from "./context.ts";
import { type WriteTally, writesIn } from "./write-tally.ts";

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
  /** For a request whose writes each have their own outcome. */
  writes?: WriteTally;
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

/** What ties a log line to the router's line for the same request. */
export function traceOf({ headers }: FastifyRequest): Record<"requestId" | "traceparent", unknown> {
  return { requestId: headers[header.requestId], traceparent: headers[header.traceparent] };
}

/** `route` names the kind of request in metrics and logs, and must come from a fixed set. */
export function respond(node: NodeContext, reply: FastifyReply, route: string, answer: Answer): FastifyReply {
  const { status, label, body, error, problem, cause } = answer;
  const ms = reply.elapsedTime;
  node.metrics.replied(route, label, error ?? "none", ms);
  const writes = writesIn(route, answer);
  if (writes) node.metrics.wrote(writes.kind, writes.counts);
  const level = label === "uncertain" || cause !== undefined ? "warn" : "debug";
  if (node.log.isLevelEnabled(level)) {
    const fields = { route, status, outcome: label, writes: writes?.counts, error, ms };
    node.log[level]({ ...traceOf(reply.request), ...fields, cause: loggable(cause) }, "replied");
  }
  if (problem) reply.header(header.problem, problem.slice(0, problemCharsMax).replace(/[^ -~]/g, "?"));
  // With text, fastify would add a charset to the content type that the protocols name.
  return stamp(node, reply, label).code(status).type("application/json").send(Buffer.from(body));
}
