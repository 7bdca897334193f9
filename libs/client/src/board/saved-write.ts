import { z } from "zod";
import { type Envelope, failure, ok } from "#protocol/board/errors";
import {
  type Mutation,
  type MutationProcedure,
  mutationInputs,
} from "#protocol/board/mutations";
import { position } from "#protocol/board/rows";
import { findInputLoss } from "./input-loss.ts";
import { parseJson } from "./replies.ts";

/** All that it takes to send a write again or to resolve it. It is plain JSON, so it can be stored. */
export interface SavedWrite<P extends MutationProcedure = MutationProcedure> {
  version: 1;
  board: string;
  procedure: P;
  /** The request's body, byte for byte. */
  body: string;
  /** Absent if a cursor is the write's only identity. */
  idempotencyKey?: string;
  /** By the cluster's clock. Absent only if the cluster was never reached. */
  sentAt?: number;
}

const savedWrite = z.object({
  version: z.literal(1),
  board: z.string(),
  procedure: z.enum(Object.keys(mutationInputs) as MutationProcedure[]),
  body: z.string(),
  idempotencyKey: z.string().optional(),
  sentAt: position.optional(),
});

const identity = mutationInputs["mutate.insert"].pick({ idempotencyKey: true, cursor: true });

/** Throws if a cursor, or the key beside it, is malformed. The same write may have been applied with a good one. */
export function checkCursor(
  procedure: MutationProcedure,
  { idempotencyKey, cursor }: { idempotencyKey?: unknown; cursor?: unknown },
): void {
  if (cursor === undefined) return;
  const { error } = identity.safeParse({ idempotencyKey, cursor });
  if (error) throw new TypeError(`${procedure}: ${firstProblem(error)}`);
}

/** The body for `input`, or the reason why no node would take it. */
export function serialise(procedure: MutationProcedure, input: object): Envelope<string> {
  const loss = findInputLoss(input);
  if (loss) return failure("InvalidInput", loss);
  const { error } = mutationInputs[procedure].safeParse(input);
  return error ? failure("InvalidInput", firstProblem(error)) : ok(JSON.stringify(input));
}

/** Checks a write that comes back from storage. Its body is spliced into requests, so it must be whole. */
export function restore(write: unknown, board: string): Envelope<Mutation> {
  const saved = savedWrite.safeParse(write);
  if (!saved.success) return failure("InvalidInput", `Not a saved write: ${firstProblem(saved.error)}`);
  const { procedure, body, idempotencyKey } = saved.data;
  if (saved.data.board !== board) {
    return failure("InvalidInput", `The write was made for the board ${saved.data.board}, not ${board}.`);
  }
  const input = mutationInputs[procedure].safeParse(parseJson(body)).data;
  const identified = input && (input.idempotencyKey !== undefined || "cursor" in input);
  if (!identified || input.idempotencyKey !== idempotencyKey) {
    return failure("InvalidInput", "The body of the saved write is damaged.");
  }
  return ok({ procedure, input } as Mutation);
}

function firstProblem({ issues: [issue] }: z.ZodError): string {
  return issue?.path.length ? `${z.core.toDotPath(issue.path)}: ${issue.message}` : `${issue?.message}`;
}
