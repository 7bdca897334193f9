import { schemaBehind } from "#authority/board/judge";
import { entityGone } from "#authority/board/older-programs";
import type { Snapshot } from "#authority/machine";
import { Refused, refusalFor } from "#authority/replica/result";
import { type Failure, failure } from "#protocol/board/errors";
import type { ParsedInput } from "#protocol/board/procedures";
import { type Procedure, procedureVerbs, verbsFor } from "#protocol/board/verbs";
import type { State } from "#state/state";
import type { Need } from "#state/stored-table";
import type { Answer } from "../answer.ts";
import type { Route } from "../routes.ts";
import { readChanges } from "./changes.ts";
import { type Parsed, parseInput } from "./input.ts";
import { changeSchema, eraseHistory, restoreBoard } from "./job-writes.ts";
import { readAt } from "./past.ts";
import {
  atHead,
  findPage,
  getRows,
  needsOfGet,
  readColumns,
  readSchema,
  readStats,
  runQuery,
} from "./reads.ts";
import {
  admit,
  answer,
  answerRefusal,
  authenticate,
  authorize,
  type BoardRequest,
  type Boards,
  isFailure,
} from "./request.ts";
import { readRowHistory } from "./row-history.ts";
import { forbiddenToUsers } from "./users.ts";
import {
  beginWrite,
  collectCursors,
  dropBoard,
  mutate,
  mutateMany,
  resolve,
  type WriteRequest,
} from "./writes.ts";

type Handler<P extends Procedure> = (
  request: BoardRequest,
  parsed: Parsed<P>,
  procedure: P,
) => Answer | Promise<Answer>;

/**
 * Every board procedure. To add one, give it a verb in `#protocol/board/verbs`, its schemas in
 * `#protocol/board/procedures`, and a row here. It is then authorized, admitted and counted, by HTTP and in frames.
 */
export const procedures: { [P in Procedure]: Handler<P> } = {
  "query.execute": (request, ...rest) => {
    request.node.sql.prepare();
    return read<"query.execute">(runQuery)(request, ...rest);
  },
  "changes.read": read(readChanges),
  "node.stats": read(readStats),
  "rows.get": read(getRows, needsOfGet),
  "rows.find": read(findPage),
  "rows.history": read(readRowHistory),
  "schema.read": read(readSchema),
  "columns.read": read(readColumns),
  "mutate.insert": write(mutate),
  "mutate.update": write(mutate),
  "mutate.delete": write(mutate),
  "mutate.batch": write(mutate),
  "mutate.many": write(mutateMany),
  "mutate.resolve": write(resolve),
  "cursors.collect": write(collectCursors),
  "schema.change": write(changeSchema),
  "board.drop": write(dropBoard),
  "board.reopen": write(mutate),
  "board.restore": write(restoreBoard),
  "history.erase": write(eraseHistory),
  "history.retain": write(mutate),
};

function read<P extends Procedure>(
  handle: (
    request: BoardRequest,
    snapshot: Snapshot,
    input: ParsedInput<NoInfer<P>>,
  ) => Answer | Promise<Answer>,
  needsOf?: (state: State, input: ParsedInput<NoInfer<P>>) => Iterable<Need | undefined>,
): Handler<P> {
  return (request, { input, rounded }) => {
    if (rounded) return answer(rounded);
    const serve = (snapshot: Snapshot): Answer | Promise<Answer> => {
      const misfit = "schemaVersion" in input && schemaMisfit(request, snapshot, input as VersionedRead);
      return misfit ? answer(misfit) : handle(request, snapshot, input);
    };
    const at = "at" in input ? input.at : undefined;
    if (needsOf && at === undefined) request.replica.expect((state) => needsOf(state, input));
    return atHead(
      request.node,
      request.board,
      at === undefined ? serve : (head) => readAt(request, head, at, serve),
    );
  };
}

type VersionedRead = ParsedInput<"rows.get" | "rows.find" | "query.execute">;

function schemaMisfit(
  { user }: BoardRequest,
  { state }: Snapshot,
  input: VersionedRead,
): Failure | undefined {
  // SQL reports absent entities itself, and a get of no ids asks only for the watermark.
  const targets = !("entity" in input) || ("ids" in input && input.ids.length === 0) ? [] : [input];
  return schemaBehind(state, input.schemaVersion) ?? entityGone(state, input.schemaVersion, targets, user);
}

function write<P extends Procedure>(
  handle: (write: WriteRequest, input: ParsedInput<NoInfer<P>>, procedure: NoInfer<P>) => Promise<Answer>,
): Handler<P> {
  return (request, { input, rounded }, procedure) => {
    const begun = beginWrite(request, rounded);
    return isFailure(begun) ? answer(begun) : handle(begun, input, procedure);
  };
}

/** `POST /rpc/<procedure>`. */
export function procedureRoute<P extends Procedure>(node: Boards, procedure: P): Route<BoardRequest> {
  const handle: Handler<P> = procedures[procedure];
  const verbs = verbsFor(procedure);
  const isRead = procedureVerbs[procedure] === "read";
  const max = node.settings.mutationBytesMax;
  return {
    path: `/rpc/${procedure}`,
    name: procedure,
    isRead,
    bodyBytesMax: max,
    async admit(head, bodyBytes): Promise<BoardRequest | Answer> {
      const bearer = await authenticate(node, head);
      const caller = isFailure(bearer) ? bearer : authorize(bearer, head, verbs);
      const request = isFailure(caller) ? caller : admit(node, caller, head, node.requests, bodyBytes);
      return isFailure(request) ? answer(request) : request;
    },
    async run(request, body): Promise<Answer> {
      const parsing = parseInput(procedure, body, node.settings, (bytes) => request.charge.add(bytes));
      const parsed = await request.inTurns(parsing);
      if (isFailure(parsed)) return answer(parsed);
      const forbidden = request.user && forbiddenToUsers(parsed.input, isRead);
      if (forbidden) return answer(forbidden);
      const began = node.runtime.now();
      try {
        return await handle(request, parsed, procedure);
      } finally {
        if (procedure !== "node.stats") node.costs.add(request.board, began, node.runtime.now());
      }
    },
    notRun: answer(failure("NodeUnavailable", "the connection closed before the request could run")),
    tooLarge: answer(
      failure("PayloadTooLarge", `the body is past the limit of ${max} bytes`, {
        limit: "mutationBytesMax",
        max,
      }),
    ),
    unreadable: (problem) => answer(failure("InvalidInput", problem)),
    failed(cause): Answer {
      // Room is asked for only before anything is appended.
      if (cause instanceof Refused) return answerRefusal(refusalFor(cause));
      const tag = isRead ? "NodeUnavailable" : "OutcomeUncertain";
      return { ...answer(failure(tag, "the node failed while handling the request")), cause };
    },
  };
}
