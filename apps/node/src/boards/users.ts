import type { User } from "#authority/board/workspace";
import { type Failure, failure } from "#protocol/board/errors";
import type { Cursor, Step } from "#protocol/board/mutations";
import type { ParsedInput } from "#protocol/board/procedures";
import { allows } from "../auth/claims.ts";
import { inMutation } from "./input.ts";
import type { Caller } from "./request.ts";

/** About what a token in a header can hold. */
const claimsCharsMax = 16_384;

/** The fields of any input that may ask for more than a user has. */
interface Asked {
  at?: unknown;
  cursor?: Cursor | string;
  steps?: Step[];
  mutations?: { input: Asked }[];
}

/** Refuses what no policy can grant: the past, which policies do not cover, and identities that all writers share. */
export function forbiddenToUsers(input: object, isRead: boolean): Failure | undefined {
  const { mutations, at, cursor, steps = [] } = input as Asked;
  for (const [index, mutation] of mutations?.entries() ?? []) {
    const fault = forbiddenToUsers(mutation.input, isRead);
    if (fault) return inMutation(index, fault);
  }
  if (at !== undefined) return forbidden("read at an earlier point");
  if (cursor !== undefined && !isRead) return forbidden("write with a cursor; use an idempotencyKey");
  return steps.some(readsHistory) ? forbidden("check `unchangedSince` without `count.eq`") : undefined;
}

/** The user whose view a search asks for. Only an admin may ask. */
export function userToViewAs(
  { claims, board, user }: Caller,
  asked: NonNullable<ParsedInput<"rows.find">["asUser"]>,
): User | Failure {
  if (user || (claims && !allows(claims, board, "admin")))
    return failure("Forbidden", `\`asUser\` needs read and admin on board ${board}`);
  if (JSON.stringify(asked).length > claimsCharsMax)
    return failure("InvalidInput", `\`asUser\` has at most ${claimsCharsMax} characters`);
  return { subject: asked.subject, claims: { ...asked.claims, sub: asked.subject } };
}

function readsHistory(step: Step): boolean {
  return step.kind === "check" && step.unchangedSince !== undefined && step.count?.eq === undefined;
}

function forbidden(what: string): Failure {
  return failure("Forbidden", `a user's token cannot ${what}`);
}
