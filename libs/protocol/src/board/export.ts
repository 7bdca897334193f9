import { z } from "zod";
import { policy } from "./policy.ts";
import { column, index, name, position, schemaVersion, storedRow } from "./rows.ts";

/** What `schema.read` and an export say of an entity, besides its name. */
export const entityShape = {
  columns: z.array(column),
  strict: z.literal(true).optional(),
  indexes: z.array(index).optional(),
  policy: policy.optional(),
  rowCount: position,
};

/** A line of `GET /export`. A row is of the entity named last, and an export without its `end` was cut off. */
export const exportLine = z.discriminatedUnion("kind", [
  z.object({
    kind: z.literal("begin"),
    version: z.literal(1),
    board: z.string(),
    watermark: position,
    schemaVersion,
  }),
  /** Only with `?sequences=true`, since a client of the first release stops at a kind that it does not know. */
  z.object({ kind: z.literal("sequence"), name, last: position }),
  z.object({ kind: z.literal("entity"), entity: name, ...entityShape }),
  z.object({ kind: z.literal("row"), row: storedRow }),
  z.object({ kind: z.literal("end"), rowCount: position }),
]);
export type ExportLine = z.output<typeof exportLine>;
