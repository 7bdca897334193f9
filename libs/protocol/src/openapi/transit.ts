import { z } from "zod";
import { header } from "../headers.ts";
import type { JsonObject } from "../json.ts";
import { transitErrors } from "../transit/errors.ts";
import { controlHint } from "../transit/hints.ts";
import { transitLimits } from "../transit/limits.ts";
import { transitSchema } from "../transit/schema.ts";
import {
  content,
  errorStatuses,
  errorsWith,
  jsonSchemaOf,
  parameter,
  reply,
  type Section,
  schemaRef,
  text,
  tracing,
} from "./parts.ts";

/** Keeps these names apart from the board surface's. */
const prefix = "Transit";

interface Generated {
  $defs: Record<string, JsonObject>;
  properties: Record<"command" | "receipt" | "query" | "response" | "blocks", JsonObject> & {
    bodies: { properties: Record<string, JsonObject> };
  };
}

/** What `lakefront schema` prints, with its references moved to where OpenAPI keeps schemas. */
function generated(): Generated {
  return JSON.parse(JSON.stringify(transitSchema()), (key, value) =>
    key === "$ref" ? value.replace("#/$defs/", `#/components/schemas/${prefix}`) : value,
  );
}

const realm = parameter(
  "header",
  header.realm,
  "An unsigned hint for the router. The signed body names the realm.",
  text,
);
const idempotent = parameter(
  "header",
  header.idempotent,
  "Lets a router hedge the command, whose sequence is its key.",
  { type: "string", enum: ["1", "true"] },
);
const hints = [
  parameter(
    "header",
    header.transitWait,
    `\`POSITION:MILLISECONDS\`: wait up to ${transitLimits.waitMsMax} ms for the realm to pass that position.`,
    { type: "string", pattern: "^(0|[1-9][0-9]*):[1-9][0-9]*$" },
  ),
  parameter("header", header.transitControl, "Reserved admission, to close or finish a snapshot.", {
    const: controlHint,
  }),
];

function route(
  name: string,
  summary: string,
  parameters: JsonObject[],
  request: JsonObject,
  success: JsonObject,
): Section["paths"] {
  const failures = errorStatuses(transitErrors).map((status) => [
    status,
    reply(errorsWith(transitErrors, status).meanings, content(schemaRef(`${prefix}Failure${status}`))),
  ]);
  const post = {
    operationId: `v1.${name}`,
    tags: ["Processes"],
    summary,
    description:
      "The body carries an Ed25519 signature over its canonical form. Never take a 503 for a rejection.",
    security: [],
    parameters: [realm, ...parameters, ...tracing],
    requestBody: { required: true, content: content(request) },
    responses: { 200: success, ...Object.fromEntries(failures) },
  };
  return { [`/v1/${name}`]: { post } };
}

export function transitSection(): Section {
  const { $defs, properties: messages } = generated();
  const schemas: Section["schemas"] = {};
  for (const [name, schema] of Object.entries($defs)) schemas[prefix + name] = schema;
  for (const status of errorStatuses(transitErrors)) {
    const err = z.enum(errorsWith(transitErrors, status).names);
    schemas[`${prefix}Failure${status}`] = jsonSchemaOf(z.strictObject({ err }));
  }
  const bodies = Object.entries(messages.bodies.properties).map(([kind, body]) => ({ title: kind, ...body }));
  const response = schemas[`${prefix}Response`] as JsonObject & { properties: JsonObject };
  response.properties.body = { description: "The body for the query's kind.", anyOf: bodies };

  const paths = {
    ...route(
      "command",
      "Submit a signed command",
      [idempotent],
      messages.command,
      reply("The command is durable.", content(messages.receipt)),
    ),
    ...route(
      "query",
      "Ask a signed query",
      hints,
      messages.query,
      reply("The answer at one position.", content(messages.response)),
    ),
    ...route(
      "blocks",
      "Read blocks with their bytes",
      [],
      messages.query,
      reply("The answer, and its blocks end to end.", content(messages.blocks)),
    ),
  };
  return { paths, schemas };
}
