import type { FastifyInstance } from "fastify";
import pLimit from "p-limit";
import { z } from "zod";
import { refusalFor } from "#authority/replica/result";
import type { Journal, ListedLog } from "#journal/journal";
import type { Store } from "#journal/store";
import type { BoardList } from "#protocol/board/changes";
import { failure, ok } from "#protocol/board/errors";
import { isLogName } from "#protocol/headers";
import type { Answer } from "../answer.ts";
import { type Claims, coversEveryBoard } from "../auth/claims.ts";
import { headOf, type RequestHead, respond } from "../routes.ts";
import { isDropped } from "./dropped.ts";
import { check, wholeNumberText } from "./input.ts";
import { admit, answer, answerRefusal, authenticate, type Boards, isFailure } from "./request.ts";

const partOfId = z
  .string()
  .regex(/^\w{0,64}$/, "expected the start of a board id")
  .default("");
const parameters = z.object({
  prefix: partOfId,
  after: partOfId,
  limit: wholeNumberText.pipe(z.int().min(1).max(1000)).default(1000),
});
type Page = z.output<typeof parameters>;

/** Of one listing. A token can name thousands of boards, and every tenant shares the journal's connections. */
const headReadsMax = 8;

/** A listing takes the room of its token's first board, and those of every board share one board's room. */
function shareOf(claims: Claims | undefined): string {
  return (claims && !coversEveryBoard(claims) && claims.boards[0]) || "/boards";
}

/** `GET /boards`: the boards that the caller may read, with their heads. Dropped ones are marked. */
export function serveListing(server: FastifyInstance, node: Boards): void {
  server.get("/boards", async (request, reply) =>
    respond(node, reply, "boards", await list(node, headOf(reply), request.query)),
  );
}

async function list(node: Boards, head: RequestHead, query: unknown): Promise<Answer> {
  const bearer = await authenticate(node, head);
  if (isFailure(bearer)) return answer(bearer);
  const { claims } = bearer;
  if (claims && !claims.verbs.includes("read"))
    return answer(failure("Forbidden", "the token does not allow read"));
  const page = check(parameters, query, "the URL");
  if (page.status === "error") return answer(page);
  const request = admit(node, { claims, board: shareOf(claims) }, head, node.requests);
  if (isFailure(request)) return answer(request);

  const { store } = node;
  try {
    const everyBoard = !claims || coversEveryBoard(claims);
    const { logs, next } = await (everyBoard
      ? listAll(store.journal, page.value)
      : listNamed(store.journal, claims, page.value));
    const boards = await pLimit(headReadsMax).map(logs, (listed) => describeBoard(store, listed));
    return answer(ok({ boards, next }));
  } catch (error) {
    return answerRefusal(refusalFor(error));
  } finally {
    request.charge.release();
  }
}

export async function describeBoard(store: Store, listed: ListedLog): Promise<BoardList["boards"][number]> {
  return {
    board: listed.name,
    // A restored log moves above its lost history only when it is first used.
    watermark: Math.max(listed.position, store.installation.restored?.position ?? 0),
    ...((await isDropped(store, listed)) && { dropped: true }),
  };
}

interface Listing {
  logs: ListedLog[];
  next: string | undefined;
}

async function listAll(journal: Journal, page: Page): Promise<Listing> {
  const found = await journal.list("board", { ...page, limit: page.limit + 1 });
  const logs = found.slice(0, page.limit);
  return { logs, next: found.length > page.limit ? logs.at(-1)?.name : undefined };
}

/** Goes by the token's own list, so that not even `next` can name another tenant's board. */
export async function listNamed(
  journal: Journal,
  claims: Claims,
  { prefix, after, limit }: Page,
): Promise<Listing> {
  const names = [...new Set(claims.boards)].filter(
    (name) => isLogName(name) && name.startsWith(prefix) && name > after,
  );
  const asked = names.sort().slice(0, limit);
  const listed = await pLimit(headReadsMax).map(asked, async (name): Promise<ListedLog> => {
    const { head, trimmedThrough, checkpoint } = await journal.read({ kind: "board", name }, 0, 0);
    return { name, position: head.position, trimmedThrough, checkpoint };
  });
  return {
    logs: listed.filter(({ position }) => position > 0),
    next: names.length > limit ? asked.at(-1) : undefined,
  };
}
