// The writes that may become jobs: a change of schema, a restore and an erasure.
import { failure } from "#protocol/board/errors";
import type { Mutation, SchemaStep } from "#protocol/board/mutations";
import type { ParsedInput } from "#protocol/board/procedures";
import type { Answer } from "../answer.ts";
import { allows } from "../auth/claims.ts";
import { runJob } from "./jobs.ts";
import { answer } from "./request.ts";
import { isMarkedIdempotent, mutate, type WriteRequest } from "./writes.ts";

/** A change waits this long for its job, so that all three of its copies end within a client's attempt. */
const jobWaitMs = 3000;

export function changeSchema(write: WriteRequest, input: ParsedInput<"schema.change">): Promise<Answer> {
  return mutateAsJob(write, input, "schema.change", input.steps.some(mayBeJob));
}

export async function restoreBoard(
  write: WriteRequest,
  input: ParsedInput<"board.restore">,
): Promise<Answer> {
  const { claims, board } = write.request;
  const { at, from } = input;
  if (from === board || (at === undefined && from === undefined))
    return answer(failure("InvalidInput", "a restore needs `at`, and `from` only for another board"));
  if (claims && from !== undefined && !allows(claims, from, "read"))
    return answer(failure("Forbidden", `the token does not allow read on board ${from}`));
  return mutateAsJob(write, input, "board.restore");
}

export function eraseHistory(write: WriteRequest, input: ParsedInput<"history.erase">): Promise<Answer> {
  const { node, board } = write.request;
  return mutateAsJob(write, input, "history.erase").finally(() => node.sql.forget(board));
}

/** A change that becomes a job is answered when that ends, or as uncertain if it takes long. */
async function mutateAsJob(
  write: WriteRequest,
  given: Mutation["input"],
  procedure: Mutation["procedure"],
  mayTakeSteps = true,
): Promise<Answer> {
  const { node, board, head } = write.request;
  const hasCursor = "cursor" in given && given.cursor !== undefined;
  // Only a key can tell a job's outcome. One that the router may have copied must bring its own.
  const needsKey =
    given.idempotencyKey === undefined && !hasCursor && !isMarkedIdempotent(head) && mayTakeSteps;
  const input = needsKey ? { ...given, idempotencyKey: node.runtime.uniqueId() } : given;
  const first = await mutate(write, input, procedure);
  // The doubt may be the journal's, and the job another's. Only with an identity is it safe to ask again.
  const isIdentified = input.idempotencyKey !== undefined || hasCursor;
  const job = first.error === "OutcomeUncertain" && isIdentified && runJob(node, board);
  if (!job) return first;
  await Promise.race([job, node.runtime.sleep(jobWaitMs)]);
  const second = await mutate(write, input, procedure);
  // The first try may have begun the job, so this copy can no longer say that it did nothing.
  return second.label === "refused" ? first : second;
}

function mayBeJob(step: SchemaStep): boolean {
  if (step.kind === "declare")
    return Object.values(step.columns).some((column) => typeof column === "object");
  // A reference whose index is dropped, by name or with one of its columns, needs a new one.
  return ["createIndex", "dropIndex", "dropColumn", "retypeColumn"].includes(step.kind);
}
