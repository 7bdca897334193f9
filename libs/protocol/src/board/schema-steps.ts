import { z } from "zod";
import { textOf } from "../json-text.ts";
import { defaultEntity, ruleLimits } from "./limits.ts";
import { policy } from "./policy.ts";
import { columnType, json, mapOf, name, position, reference } from "./rows.ts";

const entity = name.default(defaultEntity);
const { defaultCharsMax, keyColumnsMax } = ruleLimits;

/** A bare type leaves a column's rules as they are, and an object replaces them all. */
const declaration = z.union([
  columnType,
  z.strictObject({
    type: columnType,
    required: z.boolean().optional(),
    default: json.refine((value) => textOf(value).length <= defaultCharsMax).optional(),
    references: reference.optional(),
  }),
]);
export type Declaration = z.output<typeof declaration>;

const declarations = mapOf(
  declaration,
  `column names, each with a type or with {type, required, default, references}. A default has at most ${defaultCharsMax} characters, and a type is one of ${columnType.options.join(", ")}`,
);

export const schemaStep = z.discriminatedUnion("kind", [
  z.strictObject({
    kind: z.literal("declare"),
    entity,
    columns: declarations,
    strict: z.boolean().optional(),
  }),
  z.strictObject({ kind: z.literal("dropColumn"), entity, column: name }),
  z.strictObject({ kind: z.literal("dropEntity"), entity: name }),
  z.strictObject({ kind: z.literal("renameColumn"), entity, column: name, to: name }),
  z.strictObject({ kind: z.literal("renameEntity"), entity: name, to: name }),
  z.strictObject({ kind: z.literal("retypeColumn"), entity, column: name, to: columnType }),
  z.strictObject({
    kind: z.literal("createIndex"),
    entity,
    name,
    columns: z.array(name).min(1).max(keyColumnsMax),
    unique: z.boolean().optional(),
  }),
  z.strictObject({ kind: z.literal("dropIndex"), entity, name }),
  /** It replaces the entity's policy. With no rule, it removes that. */
  z.strictObject({ kind: z.literal("policy"), entity, ...policy.shape }),
  /** The sequence's next number is `last` + 1. */
  z.strictObject({ kind: z.literal("setSequence"), name, last: position }),
]);
export type SchemaStep = z.output<typeof schemaStep>;

/** The board must be at version `from`, and is at `to` afterwards. A board begins at 0. */
export const migration = z
  .strictObject({ from: position, to: position })
  .refine(({ from, to }) => from < to, "`to` must be above `from`");
