import { z } from "zod";
import { column, name, position, storedRow } from "./rows.ts";

/** A line of `GET /export`. A row is of the entity named last, and an export without its `end` was cut off. */
export const exportLine = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("begin"), version: z.literal(1), board: z.string(), watermark: position }),
  z.object({ kind: z.literal("entity"), entity: name, columns: z.array(column), rowCount: position }),
  z.object({ kind: z.literal("row"), row: storedRow }),
  z.object({ kind: z.literal("end"), rowCount: position }),
]);
export type ExportLine = z.output<typeof exportLine>;
