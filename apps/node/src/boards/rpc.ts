import type { FastifyError, FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { schemaOf } from "#authority/board/views";
import { type Failure, failure, ok } from "#protocol/board/errors";
import type { Mutation } from "#protocol/board/mutations";
import type { ParsedInput } from "#protocol/board/procedures";
import { isProcedure, type Procedure, procedureVerbs } from "#protocol/board/verbs";
import { header } from "#protocol/headers";
import { type Answer, respond } from "../respond.ts";
import type { Ticket } from "../ticket.ts";
import { answer, isFailure } from "./answers.ts";
import { readChanges } from "./changes.ts";
import { authenticate, authorize, type Caller } from "./gate.ts";
import { check, parseInput, wholeNumberText } from "./input.ts";
import { atHead, getRows, readStats, runQuery } from "./reads.ts";
import { type BoardServices, boardReplica } from "./services.ts";
import { mutate, mutateMany, resolve, type WriteCall } from "./writes.ts";

type Call = { [P in Procedure]: { procedure: P; input: ParsedInput<P> } }[Procedure];
type Route = { Params: { "*": string }; Body: Buffer | undefined };

interface Admitted {
  procedure: Procedure;
  caller: Caller;
  ticket: Ticket;
}

/** `POST /rpc/<procedure>`. A request is authorized and admitted before its body is read. */
export function serveRpc(server: FastifyInstance, services: BoardServices): void {
  const { node } = services;
  const bodyLimit = node.settings.mutationBytesMax;
  const routeOf = ({ params }: FastifyRequest<Route>): string =>
    isProcedure(params["*"]) ? params["*"] : "unknown";
  server.decorateRequest("admitted", null);

  server.route<Route>({
    method: "POST",
    url: "/rpc/*",
    bodyLimit,
    async onRequest(request, reply) {
      const admitted = await admit(services, request);
      if (isFailure(admitted)) return respond(node, reply, routeOf(request), answer(admitted));
      request.setDecorator("admitted", admitted);
      admitted.ticket.releaseOnClose(reply.raw);
      return undefined;
    },
    async handler(request, reply) {
      const { procedure, caller, ticket } = request.getDecorator<Admitted>("admitted");
      if (!ticket.hold()) return respond(node, reply, procedure, answer(callerGone));
      // A caller that hangs up frees nothing until its work is done.
      const answered = await handle(services, procedure, caller, request, reply).catch((cause) =>
        failed(procedure, cause),
      );
      ticket.release();
      return respond(node, reply, procedure, answered);
    },
    errorHandler(error: FastifyError, request, reply) {
      const unread =
        error.code === "FST_ERR_CTP_BODY_TOO_LARGE"
          ? failure("PayloadTooLarge", `the body is past the limit of ${bodyLimit} bytes`, {
              limit: "mutationBytesMax",
              max: bodyLimit,
            })
          : failure("InvalidInput", `the body could not be read: ${error.message}`);
      // Once the body has been read, the handler may have run.
      const answered =
        request.body === undefined ? answer(unread) : failed(request.params["*"] as Procedure, error);
      respond(node, reply, routeOf(request), answered);
    },
  });
}

const callerGone = failure("NodeUnavailable", "the connection closed before the request could run");

function failed(procedure: Procedure, cause: unknown): Answer {
  const tag = procedureVerbs[procedure] === "read" ? "NodeUnavailable" : "OutcomeUncertain";
  return { ...answer(failure(tag, "the node failed while handling the request")), cause };
}

async function admit(services: BoardServices, request: FastifyRequest<Route>): Promise<Admitted | Failure> {
  const bearer = await authenticate(services, request);
  if (isFailure(bearer)) return bearer;
  const procedure = request.params["*"];
  if (!isProcedure(procedure)) {
    return failure("UnknownProcedure", `the procedures are ${Object.keys(procedureVerbs).join(", ")}`);
  }
  const caller = authorize(bearer, request, [procedureVerbs[procedure]]);
  if (isFailure(caller)) return caller;
  const { mutationBytesMax } = services.node.settings;
  const bytes = Math.min(Number(request.headers["content-length"] ?? mutationBytesMax), mutationBytesMax);
  const ticket = services.admission.admitRequest(caller.board, bytes);
  return isFailure(ticket) ? ticket : { procedure, caller, ticket };
}

async function handle(
  services: BoardServices,
  procedure: Procedure,
  caller: Caller,
  request: FastifyRequest<Route>,
  reply: FastifyReply,
): Promise<Answer> {
  const { node } = services;
  const { board } = caller;
  const input = parseInput(procedure, request.body, node.settings.nestingMax);
  if (input.status === "error") return answer(input);
  const call = { procedure, input: input.value } as Call;

  switch (call.procedure) {
    case "rows.get":
      return atHead(services, board, (cut) => getRows(cut, call.input, node.settings));
    case "schema.read":
      return atHead(services, board, (cut) => answer(ok(schemaOf(cut))));
    case "node.stats":
      return atHead(services, board, (cut) => readStats(services, board, cut));
    case "changes.read":
      return atHead(services, board, (cut) => readChanges(boardReplica(node, board), cut, call.input));
    case "query.execute": {
      const abandoned = new AbortController();
      reply.raw.once("close", () => reply.raw.writableEnded || abandoned.abort());
      return atHead(services, board, (cut) => runQuery(services, board, cut, call.input, abandoned.signal));
    }
    default: {
      const write = writeCall(services, caller, request);
      if (isFailure(write)) return answer(write);
      if (call.procedure === "mutate.many") return mutateMany(write, call.input);
      if (call.procedure === "mutate.resolve") return resolve(write, call.input);
      const answered = await mutate(write, call satisfies Mutation);
      if (call.procedure === "board.drop" && !answered.error) services.sql.forget(board);
      return answered;
    }
  }
}

function writeCall(
  { node }: BoardServices,
  { board, claims }: Caller,
  { headers }: FastifyRequest,
): WriteCall | Failure {
  const now = Date.now();
  const given = headers[header.sentAt];
  const sentAt = given === undefined ? ok(now) : check(wholeNumberText, given, header.sentAt);
  if (sentAt.status === "error") return sentAt;
  const mark = headers[header.idempotent];
  return {
    replica: boardReplica(node, board),
    settings: node.settings,
    actor: claims?.sub,
    now,
    sentAt: sentAt.value,
    marked: mark !== undefined && mark !== "0" && mark !== "false",
  };
}
