import { z } from "zod";
import type { JsonObject } from "../json.ts";
import { action, resourceAction } from "./authorization.ts";
import { blockDomain } from "./blocks.ts";
import { queryDomain, requestDomain } from "./canonical.ts";
import { receipt } from "./commands.ts";
import { blocksResponse, commandEnvelope, definition, response, signedQuery, version } from "./envelopes.ts";
import { errorBody, transitErrors } from "./errors.ts";
import { realmLimits, snapshotTerms, transitLimits } from "./limits.ts";
import { queryBodies } from "./queries.ts";

/** The JSON Schema of every message. The order of an object's `properties` is its canonical order. */
export function transitSchema(): JsonObject {
  const messages = z.strictObject({
    command: commandEnvelope,
    receipt,
    query: signedQuery,
    response,
    bodies: z.strictObject(queryBodies),
    blocks: blocksResponse,
    error: errorBody,
  });
  return {
    title: "Lakefront Transit protocol",
    description: "Each property is one message. `bodies` has the response body of each query kind.",
    "x-transit": {
      version,
      definition,
      domains: { request: requestDomain, query: queryDomain, block: blockDomain },
      actions: action,
      resourceActions: resourceAction,
      limits: { ...transitLimits, ...realmLimits, snapshot: snapshotTerms },
      errors: transitErrors,
    },
    ...(z.toJSONSchema(messages, { io: "input" }) as JsonObject),
  };
}
