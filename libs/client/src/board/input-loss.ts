import { findJsonLoss } from "../exact-json.ts";

/**
 * Says where JSON would change the meaning of a procedure's input. Beyond `findJsonLoss`, that is a condition which
 * is undefined: left out, it would let its `where` match more rows, and perhaps delete them all.
 */
export function findInputLoss(input: object): string | undefined {
  const { where, steps } = input as { where?: unknown; steps?: unknown };
  let loss = findJsonLoss(input) ?? undefinedIn(where, "where");
  for (const [index, step] of Array.isArray(steps) ? steps.entries() : [])
    loss ??= undefinedIn(step?.where, `steps[${index}].where`);
  return loss;
}

function undefinedIn(conditions: unknown, path: string): string | undefined {
  if (typeof conditions !== "object" || conditions === null) return undefined;
  for (const [name, inner] of Object.entries(conditions)) {
    if (inner === undefined) return `${path}.${name} is undefined; leave the condition out, or give null`;
    const loss = undefinedIn(inner, `${path}.${name}`);
    if (loss) return loss;
  }
  return undefined;
}
