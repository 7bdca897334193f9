import type { IncomingHttpHeaders } from "node:http";
import type { FastifyError, FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { header } from "#protocol/headers";
import { type Hint, parseHint } from "#protocol/transit/hints";
import { transitLimits } from "#protocol/transit/limits";
import type { NodeContext } from "../context.ts";
import { type Answer, respond, whenAbandoned } from "../respond.ts";
import type { Ticket } from "../ticket.ts";
import type { Admission } from "./admission.ts";
import { failure, invalidRequest } from "./answers.ts";
import { runCommand } from "./commands.ts";
import { type QueryHint, runBlocksQuery, runQuery } from "./queries.ts";
import type { Realms } from "./realms.ts";

interface Admitted {
  hint: Hint;
  ticket: Ticket;
}

type Handler = (realms: Realms, body: Uint8Array, hint: QueryHint) => Promise<Answer>;

const handlers: Record<string, Handler> = { command: runCommand, query: runQuery, blocks: runBlocksQuery };
const noBody = new Uint8Array();
const ordinary = { class: "ordinary" } as const;

/** The three signed routes. A request is admitted, by its hint alone, before its body is read. */
export function serveSignedRoutes(
  server: FastifyInstance,
  node: NodeContext,
  realms: Realms,
  admission: Admission,
): void {
  const overloads = node.metrics.counter("transit_overloads_total", "Transit requests that found no slot.", [
    "class",
  ]);
  server.decorateRequest("transit", null);

  const admit = (hint: Hint | undefined, takesHints: boolean): Admitted | Answer => {
    if (node.draining.aborted) return failure("Overloaded");
    if (!hint) return invalidRequest({ err: "InvalidHint", problem: hintRule });
    if (hint.class !== "ordinary" && !takesHints) {
      return invalidRequest({ err: "InvalidHint", problem: "only /v1/query takes a hint" });
    }
    const ticket = admission.admit(hint.class);
    if (ticket) return { hint, ticket };
    overloads.inc({ class: hint.class });
    return failure("Overloaded");
  };

  for (const [name, handle] of Object.entries(handlers)) {
    const route = `v1.${name}`;
    node.trunkRoutes.set(`/v1/${name}`, {
      name: route,
      isRead: name !== "command",
      async handle(headers, body) {
        const admitted = admit(hasHint(headers) ? undefined : ordinary, false);
        if ("status" in admitted) return admitted;
        const answer = await handle(realms, body, ordinary).catch(failedInside);
        admitted.ticket.release();
        return answer;
      },
    });
    server.route<{ Body: Buffer | undefined }>({
      method: "POST",
      url: `/v1/${name}`,
      bodyLimit: transitLimits.bodyBytesMax,
      onRequest(request, reply, done) {
        const admitted = admit(hintOf(request), name === "query");
        if ("status" in admitted) return void respond(node, reply, route, admitted);
        request.setDecorator("transit", admitted);
        admitted.ticket.releaseOnClose(reply.raw);
        done();
      },
      async handler(request, reply) {
        const { hint, ticket } = request.getDecorator<Admitted>("transit");
        if (!ticket.hold()) return respond(node, reply, route, failure("Overloaded"));
        // A caller that hangs up frees its slot once the journal has let go of its request.
        const answer = await handle(realms, request.body ?? noBody, cancellable(hint, reply)).catch(
          failedInside,
        );
        ticket.release();
        return respond(node, reply, hint.class === "ordinary" ? route : `v1.${hint.class}`, answer);
      },
      errorHandler(error: FastifyError, request, reply) {
        // Once the body has been read, the handler may have run.
        respond(node, reply, route, request.body === undefined ? unreadable(error) : failedInside(error));
      },
    });
  }
}

const hintRule = `expected one hint at most: ${header.transitWait}: POSITION:MILLISECONDS, from 1 to ${transitLimits.waitMsMax}, or ${header.transitControl}: snapshot`;

function hasHint(headers: IncomingHttpHeaders): boolean {
  return header.transitWait in headers || header.transitControl in headers;
}

function hintOf({ headers, raw }: FastifyRequest): Hint | undefined {
  if (!hasHint(headers)) return ordinary;
  return parseHint(raw.headersDistinct[header.transitWait], raw.headersDistinct[header.transitControl]);
}

function cancellable(hint: Hint, reply: FastifyReply): QueryHint {
  return hint.class === "wait" ? { ...hint, signal: whenAbandoned(reply) } : hint;
}

function failedInside(cause: unknown): Answer {
  return { ...failure("AuthorityUnavailable"), cause };
}

function unreadable({ code, message }: FastifyError): Answer {
  return code === "FST_ERR_CTP_BODY_TOO_LARGE"
    ? invalidRequest({
        err: "RequestTooLarge",
        problem: `the body is longer than ${transitLimits.bodyBytesMax} bytes`,
      })
    : invalidRequest({ err: "MalformedRequest", problem: `the body could not be read: ${message}` });
}
