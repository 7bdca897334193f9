// What the holder of a `user` token may do with the rows of one entity.
import { z } from "zod";
import { boardLimits } from "./limits.ts";
import { isName, mapOf, name } from "./rows.ts";
import { where } from "./where.ts";

export const actions = ["read", "insert", "update", "delete"] as const;
export type Action = (typeof actions)[number];

/** A rule that is left out allows no row, and `{}` allows all. */
export const policy = z.object({
  read: where.optional(),
  insert: where.optional(),
  /** It must hold of the row before and after. */
  update: where.optional(),
  delete: where.optional(),
  /** The columns that a user may set. Without it: all but those of `sequences`. */
  writable: z.array(name).max(boardLimits.columnsMax).optional(),
  /** By column, the sequence that `next` may draw from. In its name, `{project}` is that column of the row. */
  sequences: mapOf(name, "columns, each with the name of a sequence", isName).optional(),
});
export type Policy = z.output<typeof policy>;

/** A sequence's name, with each `{column}` replaced. */
export function fillSequence(pattern: string, fill: (column: string) => string): string {
  return pattern.replace(/\{([^{}]+)\}/g, (_, column: string) => fill(column));
}
