// Apart from the schemas, so that a page loads it only when it resolves a write.
import { stringify } from "../stringify.ts";
import type { Task } from "../task.ts";
import type { Mutation } from "./mutations.ts";

const leftOut = { idempotencyKey: undefined, cursor: undefined, schemaVersion: undefined };

/**
 * The text whose SHA-256 is a mutation's digest: the procedure, a newline, and the input as compact JSON
 * with its defaults filled in, its keys sorted and its identity left out. `schemaVersion` is left out too, since a
 * retry may come from a later build of the same program.
 */
export function* mutationContent({ procedure, input }: Mutation): Task<string> {
  const content = Object.assign({}, input, leftOut);
  return `${procedure}\n${yield* stringify(content, true)}`;
}
