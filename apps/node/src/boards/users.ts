import { type Failure, failure } from "#protocol/board/errors";
import type { Cursor, Step } from "#protocol/board/mutations";

/** The fields of any input that may ask for more than a user has. */
interface Asked {
  at?: unknown;
  cursor?: Cursor | string;
  steps?: Step[];
  mutations?: { input: Asked }[];
}

/** Refuses what no policy can grant: the past, which policies do not cover, and identities that all writers share. */
export function forbiddenToUsers(input: object, isRead: boolean): Failure | undefined {
  const { mutations, ...own } = input as Asked;
  for (const { at, cursor, steps = [] } of mutations?.map((each) => each.input) ?? [own]) {
    if (at !== undefined) return forbidden("read at an earlier point");
    if (cursor !== undefined && !isRead) return forbidden("write with a cursor; use an idempotencyKey");
    if (steps.some(readsHistory)) return forbidden("check `unchangedSince` without `count.eq`");
  }
  return undefined;
}

function readsHistory(step: Step): boolean {
  return step.kind === "check" && step.unchangedSince !== undefined && step.count?.eq === undefined;
}

function forbidden(what: string): Failure {
  return failure("Forbidden", `a user's token cannot ${what}`);
}
