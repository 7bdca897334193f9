import { boardMachine } from "#authority/board/machine";
import type { BoardRecord } from "#authority/board/record";
import type { User } from "#authority/board/workspace";
import type { Replica } from "#authority/replica/replica";
import { type Refusal, type RefusalReason, refusalFor } from "#authority/replica/result";
import { queueOf } from "#authority/replica/runtime";
import {
  type BoardErrorTag,
  boardErrors,
  type Envelope,
  type Failure,
  failure,
} from "#protocol/board/errors";
import { pinnedBoard, type Verb } from "#protocol/board/verbs";
import { conditions } from "#protocol/conditions";
import { header, isLogName } from "#protocol/headers";
import type { Task } from "#protocol/task";
import { tokenExpired } from "#server/tokens/verifier";
import type { SqlEngine } from "#sql/engine";
import type { Charge, Slots } from "../admission.ts";
import type { Answer } from "../answer.ts";
import type { BoardTokens } from "../auth/claims.ts";
import { allows, type Claims } from "../auth/claims.ts";
import type { NodeContext } from "../context.ts";
import type { RequestHead } from "../routes.ts";
import type { BoardCosts } from "./costs.ts";
import type { RecentPages } from "./recent-pages.ts";

// The two ends of every board request: how it is let in (who sends it, whether they may, and whether there is room),
// and the envelope in which it is answered.

/** All that the board surface works with. */
export interface Boards extends NodeContext {
  /** Undefined when auth is off. */
  tokens: BoardTokens | undefined;
  requests: Slots;
  streams: Slots;
  sql: SqlEngine;
  costs: BoardCosts;
  pages: RecentPages;
}

/** `claims` is undefined when auth is off. */
export interface Bearer {
  claims: Claims | undefined;
}

export interface Caller extends Bearer {
  board: string;
  /** Set if only the verb `user` lets it make this request, so that policies decide what it sees and does. */
  user?: User | undefined;
}

/** What `/watch` may take from its URL in place of headers. */
export interface UrlCredentials {
  board?: string;
  access_token?: string;
}

export const draining: Failure = failure("NodeUnavailable", "this node is shutting down");

/** Such a node cannot even tell whether a token has expired. */
const skewed = failure("NodeUnavailable", `this node is out of service: ${conditions.clock_skew.problem}`, {
  condition: "clock_skew",
});

/** Node would join or drop the repeats of these, and the router might have read another one. */
const singleHeaders = ["authorization", header.board, header.sentAt, header.idempotent];

export async function authenticate(
  node: Boards,
  head: RequestHead,
  fromUrl: UrlCredentials = {},
): Promise<Bearer | Failure> {
  if (node.draining.aborted) return draining;
  if (await node.clock.isSkewed()) return skewed;
  const raw = head.reply?.request.raw;
  const repeated = raw && singleHeaders.find((name) => (raw.headersDistinct[name]?.length ?? 0) > 1);
  if (repeated) return failure("InvalidInput", `the ${repeated} header is given more than once`);
  if (!node.tokens) return { claims: undefined };

  const { authorization } = head.headers;
  const token =
    authorization === undefined ? fromUrl.access_token : /^Bearer +(\S+)$/i.exec(authorization)?.[1];
  if (!token) return failure("Unauthenticated", "send a token as `authorization: Bearer <token>`");
  const claims = await node.tokens.verify(
    token,
    (head.headers[header.board] as string | undefined) ?? fromUrl.board,
  );
  return isFailure(claims) ? claims : { claims };
}

/** Finds the board that a request is for, and checks that its token has one of `verbs` there. */
export function authorize(
  { claims }: Bearer,
  head: RequestHead,
  verbs: readonly Verb[],
  fromUrl: UrlCredentials = {},
): Caller | Failure {
  const named = head.headers[header.board] as string | undefined;
  if (named !== undefined && fromUrl.board !== undefined && named !== fromUrl.board) {
    return failure(
      "InvalidInput",
      `the board parameter and the ${header.board} header name different boards`,
    );
  }
  const board = named ?? fromUrl.board ?? pinnedBoard(claims?.boards);
  if (board === undefined) {
    return failure("MissingBoardEnvelope", `send ${header.board}, or a token that names exactly one board`);
  }
  if (!isLogName(board)) {
    return failure("InvalidBoardId", "a board id is 1 to 64 ASCII letters, digits and underscores");
  }
  if (!claims) return { claims, board };
  const granted = verbs.filter((verb) => allows(claims, board, verb));
  if (granted.some((verb) => verb !== "user")) return { claims, board };
  if (granted.length > 0) return { claims, board, user: { subject: claims.sub, claims: claims.payload } };
  return failure("Forbidden", `the token does not allow ${verbs.join(" or ")} on board ${board}`);
}

export async function identify(
  node: Boards,
  head: RequestHead,
  verbs: readonly Verb[],
  fromUrl?: UrlCredentials,
): Promise<Caller | Failure> {
  const bearer = await authenticate(node, head, fromUrl);
  return isFailure(bearer) ? bearer : authorize(bearer, head, verbs, fromUrl);
}

/** Finds a slot for the caller's board, and room for a body of `bytes`. Whoever gets a request releases its charge. */
export function admit(
  node: Boards,
  caller: Caller,
  head: RequestHead,
  slots: Slots,
  bytes = 0,
): BoardRequest | Failure {
  const charge = node.inFlight.open(caller.board);
  if (!charge.takeSlot(slots)) {
    const what = slots === node.streams ? "open streams" : "requests in progress";
    return failure("Overloaded", `this board has its share of the node's ${what}`, { limit: slots.limit });
  }
  try {
    charge.add(bytes);
    return new BoardRequest(node, caller, head, charge);
  } catch (error) {
    charge.release();
    return failureOf(refusalFor(error));
  }
}

/** A request that has been let in, with all that its handler needs. */
export class BoardRequest implements Caller {
  readonly board: string;
  readonly claims: Claims | undefined;
  readonly user: User | undefined;
  readonly #queue: string;

  constructor(
    readonly node: Boards,
    { board, claims, user }: Caller,
    readonly head: RequestHead,
    readonly charge: Charge,
  ) {
    this.board = board;
    this.claims = claims;
    this.user = user;
    this.#queue = queueOf({ kind: "board", name: board });
  }

  /** Looked up at each use, since an idle one may be evicted. */
  get replica(): Replica<BoardRecord> {
    return boardReplica(this.node, this.board);
  }

  /** Runs a task on the board's share of the thread. */
  inTurns<Result>(task: Task<Result>): Promise<Result> {
    return this.node.runtime.run(this.#queue, task);
  }
}

export function boardReplica({ replicas }: NodeContext, name: string): Replica<BoardRecord> {
  return replicas.get({ kind: "board", name }, boardMachine);
}

/** How long the caller's token has left, with no allowance for clock skew. */
export function msLeft({ claims }: Bearer): number {
  return claims ? claims.exp * 1000 - Date.now() : Number.POSITIVE_INFINITY;
}

/** For a stream, which ends with its token, and so cannot be opened on the allowance for clock skew. */
export async function identifyReader(
  node: Boards,
  head: RequestHead,
  fromUrl?: UrlCredentials,
  verbs: readonly Verb[] = ["read"],
): Promise<Caller | Failure> {
  const caller = await identify(node, head, verbs, fromUrl);
  return isFailure(caller) || msLeft(caller) > 0 ? caller : tokenExpired;
}

export function answer(envelope: Envelope<unknown>): Answer {
  const body = JSON.stringify(envelope);
  if (envelope.status === "ok") return { status: 200, label: "settled", body };
  const { status, label } = boardErrors[envelope.error._tag];
  const { _tag: error, details } = envelope.error;
  // An overload that names a limit is the board's own doing, and a copy would only spread it.
  return { status, label, body, error, final: error === "Overloaded" && details?.limit !== undefined };
}

const okStart = '{"status":"ok","value":';
const [okStartBytes, okEndBytes] = [Buffer.from(okStart), Buffer.from("}")];

export function answerOk(body: Answer["body"]): Answer {
  return { status: 200, label: "settled", body };
}

/** For a value that is already JSON, whole or in parts. */
export function answerJson(value: string | Buffer[]): Answer {
  return answerOk(typeof value === "string" ? `${okStart}${value}}` : [okStartBytes, ...value, okEndBytes]);
}

const refusalTags: Record<RefusalReason, BoardErrorTag> = {
  overloaded: "Overloaded",
  conflict: "Overloaded",
  pinned: "Overloaded",
  unavailable: "NodeUnavailable",
  full: "NodeUnavailable",
  internal: "NodeUnavailable",
  tooLarge: "BoardFull",
  unsupported: "NodeUnavailable",
  unloaded: "NodeUnavailable",
  quarantined: "LogQuarantined",
  corrupt: "LogCorrupt",
};

export function failureOf({ reason, message, limit }: Refusal): Failure {
  return failure(refusalTags[reason], message, limit === undefined ? undefined : { limit });
}

export function answerRefusal(refusal: Refusal): Answer {
  return { ...answer(failureOf(refusal)), cause: refusal.reason === "internal" ? refusal.cause : undefined };
}

export function isFailure(value: object): value is Failure {
  return "status" in value && value.status === "error";
}
