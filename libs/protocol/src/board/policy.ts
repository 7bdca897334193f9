// What the holder of a `user` token may do with the rows of one entity.
import { z } from "zod";
import { boardLimits } from "./limits.ts";
import { rewrite, rowColumnOf, withOperands } from "./rewrite.ts";
import { isName, mapOf, name } from "./rows.ts";
import { type Where, where } from "./where.ts";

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

/** One with no rule is the same as none. */
export function hasRule(given: Policy): boolean {
  return actions.some((action) => given[action]);
}

/** Each gives what is to stand for a name, or throws. */
export interface Names {
  entity(name: string): string;
  column(entity: string, name: string): string;
}

export function entityRenamed(from: string, to: string): Names {
  return { entity: (name) => (name === from ? to : name), column: (_, name) => name };
}

export function columnRenamed(entity: string, from: string, to: string): Names {
  return { entity: (name) => name, column: (of, name) => (of === entity && name === from ? to : name) };
}

/** The policy of `owner` with every name in it replaced, and its conditions in the form that `rewrite` gives. */
export function withNames(given: Policy, owner: string, names: Names): Policy {
  const inRule = (rule: Where, entity: string, outer: string): Where =>
    rewrite(rule, {
      comparison: (each) =>
        withOperands({ ...each, column: names.column(entity, each.column) }, (operand) => {
          const column = rowColumnOf(operand);
          return column === undefined ? operand : { $row: names.column(outer, column) };
        }),
      exists: (inner) => ({
        entity: names.entity(inner.entity),
        where: inRule(inner.where, inner.entity, entity),
      }),
    });
  const own = (column: string): string => names.column(owner, column);
  const next: Policy = {};
  for (const action of actions) if (given[action]) next[action] = inRule(given[action], owner, owner);
  if (given.writable) next.writable = given.writable.map(own);
  const drawn = Object.entries(given.sequences ?? {}).map(([column, pattern]) => [
    own(column),
    fillSequence(pattern, (name) => `{${own(name)}}`),
  ]);
  return drawn.length > 0 ? { ...next, sequences: Object.fromEntries(drawn) } : next;
}
