import type { JsonObject } from "../json.ts";
import { boardSection } from "./boards.ts";
import { operatingSection } from "./operating.ts";
import { replyHeaders } from "./parts.ts";
import { transitSection } from "./transit.ts";

/** Both surfaces in OpenAPI 3.1, from the schemas and catalogs that the servers themselves use. */
export function openApiDocument(): JsonObject {
  const sections = [boardSection(), transitSection(), operatingSection()];
  return {
    openapi: "3.1.0",
    info: {
      title: "Lakefront",
      version: "1",
      description:
        "A write is accepted, rejected or uncertain. After an uncertain reply, or none, send the same bytes again: a write with a key or a sequence is applied at most once.",
    },
    tags: [
      { name: "Boards", description: "Per-tenant SQL tables with a change feed." },
      { name: "Processes", description: "Durable actors, driven by signed commands." },
      { name: "Operating", description: "These need no credential." },
    ],
    paths: Object.assign({}, ...sections.map(({ paths }) => paths)),
    components: {
      schemas: Object.assign({}, ...sections.map(({ schemas }) => schemas)),
      headers: replyHeaders,
      securitySchemes: {
        token: {
          type: "http",
          scheme: "bearer",
          bearerFormat: "JWT",
          description: "With the claims `sub`, `exp`, `boards` and `verbs`. Each operation names its verb.",
        },
      },
    },
  };
}
