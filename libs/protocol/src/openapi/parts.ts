import { z } from "zod";
import { header } from "../headers.ts";
import type { JsonObject } from "../json.ts";
import type { Label } from "../outcome.ts";

/** What one surface adds to the document. */
export interface Section {
  paths: Record<string, JsonObject>;
  schemas: Record<string, JsonObject>;
}

export function schemaRef(name: string): JsonObject {
  return { $ref: `#/components/schemas/${name}` };
}

/** Objects that are not strict stay open, as a later release may add fields to a reply. */
export function jsonSchemaOf(schema: z.ZodType): JsonObject {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io: "input", unrepresentable: "any" });
  return rest as JsonObject;
}

export function content(schema: JsonObject, type = "application/json"): JsonObject {
  return { [type]: { schema } };
}

export function parameter(
  place: "header" | "query",
  name: string,
  description: string,
  schema: JsonObject,
): JsonObject {
  return { in: place, name, description, schema };
}

export const text: JsonObject = { type: "string" };
export const wholeNumber: JsonObject = { type: "integer", minimum: 0 };

export const replyHeaders: Record<string, JsonObject> = {
  [header.outcome]: {
    required: true,
    description:
      "`settled` is true of every copy of the request. `refused` means that this copy did nothing. `uncertain` means that it may have been applied, or still may be.",
    schema: { type: "string", enum: ["settled", "refused", "uncertain"] satisfies Label[] },
  },
  [header.time]: { required: true, description: "The cluster's clock, in epoch ms.", schema: wholeNumber },
  [header.servedBy]: { description: "From a router: the node that answered.", schema: text },
  [header.hedged]: {
    description: "From a router: whether a hedge was in flight.",
    schema: { type: "boolean" },
  },
  [header.requestId]: { description: "From a router: the request's id in the logs.", schema: text },
};

export function reply(description: string, body: JsonObject): JsonObject {
  const headers = Object.keys(replyHeaders).map((name) => [name, { $ref: `#/components/headers/${name}` }]);
  return { description, headers: Object.fromEntries(headers), content: body };
}

export const tracing = [
  parameter(
    "header",
    header.requestId,
    "Names the request in the logs. A router makes one up if need be.",
    text,
  ),
  parameter(
    "header",
    header.traceparent,
    "W3C trace context, which is logged beside the request's id.",
    text,
  ),
];

/** The errors of a catalog that have one status: their names, and a list of their meanings. */
export function errorsWith(
  catalog: Record<string, { status: number; label: Label; meaning: string }>,
  status: number,
): { names: string[]; meanings: string } {
  const entries = Object.entries(catalog).filter(([, entry]) => entry.status === status);
  return {
    names: entries.map(([name]) => name),
    meanings: entries.map(([name, { label, meaning }]) => `- \`${name}\` (${label}): ${meaning}`).join("\n"),
  };
}

export function errorStatuses(catalog: Record<string, { status: number }>): number[] {
  return [...new Set(Object.values(catalog).map(({ status }) => status))].filter((status) => status !== 200);
}
