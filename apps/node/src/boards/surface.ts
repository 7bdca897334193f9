import type { FastifyInstance, FastifyReply } from "fastify";
import { failure } from "#protocol/board/errors";
import { type Procedure, procedureVerbs, verbs } from "#protocol/board/verbs";
import { SqlEngine } from "#sql/engine";
import { Slots } from "../admission.ts";
import type { Answer } from "../answer.ts";
import type { BoardTokens } from "../auth/claims.ts";
import type { NodeContext } from "../context.ts";
import { headOf, respond, type Surface } from "../routes.ts";
import { BoardCosts } from "./costs.ts";
import { exportRoute } from "./export.ts";
import { serveListing } from "./listing.ts";
import { liveRoute } from "./live/route.ts";
import { procedureRoute } from "./procedures.ts";
import { atHead } from "./reads.ts";
import { RecentPages } from "./recent-pages.ts";
import {
  answer,
  answerRefusal,
  authenticate,
  type Boards,
  boardReplica,
  identify,
  isFailure,
} from "./request.ts";
import { watchRoute } from "./watch.ts";

const names = Object.keys(procedureVerbs) as Procedure[];
const unknownProcedure = failure("UnknownProcedure", `the procedures are ${names.join(", ")}`);

/** The Lakefront wire protocol. What only HTTP can carry is served here, and the rest is handed back. */
export function serveBoards(
  server: FastifyInstance,
  context: NodeContext,
  tokens: BoardTokens | undefined,
): Surface {
  const { settings, metrics } = context;
  const node: Boards = {
    ...context,
    tokens,
    requests: new Slots("boardRequestsMax", settings.boardRequestsMax),
    streams: new Slots("streamsMax", settings.streamsMax),
    sql: new SqlEngine(settings),
    costs: new BoardCosts(),
    pages: new RecentPages(settings.blockCacheBytesMax),
  };
  tokens?.keySet?.follow(node);
  server.addHook("onClose", () => node.sql.close());
  metrics.exposeBoards(node);
  metrics.exposeSql(node.sql);

  serveListing(server, node);
  const refuse = async (_request: unknown, reply: FastifyReply): Promise<FastifyReply> => {
    const bearer = await authenticate(node, headOf(reply));
    return respond(node, reply, "unknown", answer(isFailure(bearer) ? bearer : unknownProcedure));
  };
  // In `onRequest`, so that the body is never read.
  server.route({ method: "POST", url: "/rpc/*", onRequest: refuse, handler: refuse });

  return {
    routes: names.map((name) => procedureRoute(node, name)),
    streams: [watchRoute(node), liveRoute(node), exportRoute(node)],
    async warm(head): Promise<Answer | undefined> {
      const caller = await identify(node, head, verbs);
      if (isFailure(caller)) return answer(caller);
      if (!(await boardReplica(node, caller.board).isWorthWarming())) return undefined;
      const read = await boardReplica(node, caller.board).warm();
      return read.kind === "refused"
        ? answerRefusal(read)
        : atHead(node, caller.board, () => undefined, read.reply);
    },
  };
}
