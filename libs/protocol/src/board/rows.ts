import { z } from "zod";
import { isJsonObject, type Json, type JsonObject } from "../json.ts";
import { lengthMax, namePattern } from "./limits.ts";

export { foldName } from "./fold.ts";

export type Row = { id: string; [column: string]: Json };
/** A row as reads return it. `_seq` is the change that last wrote it. */
export type StoredRow = Row & { _seq: number };

/** Lets a list end at its first fault: zod goes on after a check that is not marked so. */
const abort = { abort: true };

export const rowId = z.string().min(1, abort).max(lengthMax.id, abort);
export const position = z.int().nonnegative();

const notAMoment = { error: "expected a seq, or an ISO 8601 time with Z or an offset" };
/** A moment of a board's past: a `seq`, or an ISO 8601 time with `Z` or an offset. */
export const moment = z.union([position, z.iso.datetime({ offset: true, ...notAMoment })], notAMoment);
export type At = z.output<typeof moment>;

/** The request fails with `SchemaBehind` unless the board has been migrated at least this far. */
export const schemaVersion = position.optional();

/** A column or entity name. */
export const name = z
  .string()
  .min(1, abort)
  .max(lengthMax.name, abort)
  .regex(namePattern, { ...abort, error: "a name cannot hold control characters" });

/** Nearly every name is like this, and the schema costs far more than the pattern. */
const plainName = /^[ -~]{1,64}$/;

export function isName(value: unknown): boolean {
  return (typeof value === "string" && plainName.test(value)) || z.validate(name, value);
}

// These are checked in place, not rebuilt as zod's records are, so that a key named `__proto__` survives.
export const json = z.custom<Json>((value) => value !== undefined).meta({ description: "Any JSON value" });
export const jsonObject = z.custom<JsonObject>(isJsonObject, "expected an object").meta({ type: "object" });

/** `isValue` is for maps with so many values that the schema would take too long. It must agree with `values`. */
export function mapOf<Value>(
  values: z.ZodType<Value>,
  what: string,
  isValue = (value: unknown): boolean => z.validate(values, value),
): z.ZodType<Record<string, Value>> {
  const fits = (map: unknown): boolean =>
    isJsonObject(map) && Object.values(map).every((value) => isValue(value));
  const { $schema: _, ...additionalProperties } = z.toJSONSchema(values, { unrepresentable: "any" });
  return z
    .custom<Record<string, Value>>(fits, `expected an object of ${what}`)
    .meta({ type: "object", additionalProperties });
}

export const row = z
  .custom<Row>(
    (value) =>
      isJsonObject(value) &&
      typeof value.id === "string" &&
      value.id !== "" &&
      value.id.length <= lengthMax.id,
    `a row is an object whose "id" is a string of 1 to ${lengthMax.id} characters`,
  )
  .meta({
    type: "object",
    required: ["id"],
    properties: { id: { type: "string", minLength: 1, maxLength: lengthMax.id } },
  });

export const storedRow = row as z.ZodType as z.ZodType<StoredRow>;

export const columnType = z.enum([
  "text",
  "number",
  "integer",
  "float",
  "decimal",
  "boolean",
  "json",
  "timestamp",
  "date",
]);
export type ColumnType = z.infer<typeof columnType>;

/** The column holds ids of that entity. Without `onDelete`, it is `restrict`. */
export const reference = z.strictObject({
  entity: name,
  onDelete: z.enum(["restrict", "cascade", "setNull"]).optional(),
});

export const column = z.object({
  name,
  type: columnType,
  /** Set on a number column once it has held a fraction: it is then DOUBLE in SQL, and BIGINT until then. */
  fractional: z.literal(true).optional(),
  /** Of a decimal column: the most digits that it has held after the point. */
  scale: position.optional(),
  required: z.literal(true).optional(),
  default: json.optional(),
  references: reference.optional(),
});
export type Column = z.infer<typeof column>;

export const index = z.object({
  name,
  columns: z.array(name),
  unique: z.literal(true).optional(),
  /** The board made it for a reference, and removes it when another index serves that. */
  implicit: z.literal(true).optional(),
});
export type Index = z.infer<typeof index>;
