import { z } from "zod";
import { type Envelope, type Failure, failure, ok } from "#protocol/board/errors";
import { type ParsedInput, procedureInputs } from "#protocol/board/procedures";
import type { Procedure } from "#protocol/board/verbs";
import { parseStrictJson } from "#protocol/strict-json";

/** The deepest that a row lies in any input: `mutations[].input.steps[].rows[]`. */
const levelsAboveRow = 7;

/** A position or a time, in a header or a URL. */
export const wholeNumberText = z
  .string()
  .regex(/^\d+$/, "expected a whole number")
  .transform(Number)
  .pipe(z.int());

export function check<Value>(schema: z.ZodType<Value>, given: unknown, what: string): Envelope<Value> {
  const result = schema.safeParse(given);
  if (result.success) return ok(result.data);
  const { path, message } = result.error.issues[0] as z.core.$ZodIssue;
  const where = z.core.toDotPath(path);
  return failure("InvalidInput", `${where || what}: ${message.slice(0, 300)}`, { path: where });
}

export function parseInput<P extends Procedure>(
  procedure: P,
  body: Buffer | undefined,
  nestingMax: number,
): Envelope<ParsedInput<P>> {
  const depthMax = nestingMax + levelsAboveRow;
  const parsed = parseStrictJson(body ?? "", { depthMax, statedDepthMax: nestingMax });
  if (!parsed.ok) return failure("InvalidInput", `the body is refused: ${parsed.problem}`);
  return check(
    procedureInputs[procedure] as z.ZodType as z.ZodType<ParsedInput<P>>,
    parsed.value,
    "the body",
  );
}

export function pastLimit(what: string, limit: string, max: number): Failure {
  return failure("InvalidInput", `${what} is past the limit of ${max}`, { limit, max });
}
