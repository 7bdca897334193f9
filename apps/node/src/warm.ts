import type { FastifyInstance, FastifyRequest } from "fastify";
import { header } from "#protocol/headers";
import type { NodeContext } from "./context.ts";
import { type Answer, respond, stamp } from "./respond.ts";

/** Catches up on the log that a request names. Answers nothing if all went well. */
export type Warmer = (request: FastifyRequest) => Promise<Answer | undefined>;

/** `POST /warm`, by which a router keeps a log's second node ready for a hedge. It discloses nothing of the log. */
export function serveWarm(
  server: FastifyInstance,
  node: NodeContext,
  warmers: { board: Warmer; realm?: Warmer },
): void {
  server.post("/warm", async (request, reply) => {
    const warm = (header.realm in request.headers && warmers.realm) || warmers.board;
    const problem = await warm(request);
    return problem ? respond(node, reply, "warm", problem) : stamp(node, reply, "settled").code(204).send();
  });
}
