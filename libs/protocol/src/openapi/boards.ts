import { z } from "zod";
import { boardErrors } from "../board/errors.ts";
import { exportLine } from "../board/export.ts";
import { liveDiff, liveResult } from "../board/live.ts";
import { boardError, boardList, change, procedureInputs, procedureValues } from "../board/procedures.ts";
import { position } from "../board/rows.ts";
import { type Procedure, procedureVerbs, type Verb, verbsFor } from "../board/verbs.ts";
import { header, logNamePattern } from "../headers.ts";
import type { JsonObject } from "../json.ts";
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
  wholeNumber,
} from "./parts.ts";

const summaries: Record<Procedure, string> = {
  "query.execute": "Run one read-only SQL statement at one watermark",
  "changes.read": "Read a page of the change feed",
  "node.stats": "Read the node's counters and this board's",
  "rows.get": "Read rows by id",
  "rows.find": "Read a page of the rows that match a condition",
  "rows.history": "Read a row's versions, with who wrote each and when",
  "columns.read": "Read the columns of the entities that the token may use",
  "schema.read": "Read the entities, their rules and their row counts",
  "mutate.insert": "Insert rows",
  "mutate.update": "Set or increment fields of rows",
  "mutate.delete": "Delete rows",
  "mutate.batch": "Apply several steps, all or none",
  "mutate.many": "Send independent keyed mutations in one request",
  "mutate.resolve": "Find a key's outcome, or close the key for good",
  "cursors.collect": "Forget the cursors of a realm's finished processes",
  "schema.change": "Declare, rename, retype or drop columns, entities and indexes",
  "board.drop": "Drop the board",
  "board.reopen": "Reopen a dropped board",
  "board.restore": "Set the rows and schema to this or another board's past",
  "history.erase": "Erase every value that was deleted or overwritten up to a seq",
  "history.retain": "Set how long the board's past is kept",
};

const boardId = { type: "string", pattern: logNamePattern.source };
const board = parameter(
  "header",
  header.board,
  "May be left out if the token names exactly one board.",
  boardId,
);
const writeHeaders = [
  parameter(
    "header",
    header.idempotent,
    "Lets a router hedge the write. Send it only with a key or a cursor.",
    { type: "string", enum: ["1", "true"] },
  ),
  parameter(
    "header",
    header.sentAt,
    "When the first copy was sent, in epoch ms by the cluster's clock.",
    wholeNumber,
  ),
];

const failureName = (status: number): string => `BoardFailure${status}`;

function envelope(status: "ok" | "error", field: string, schema: JsonObject): JsonObject {
  return {
    type: "object",
    required: ["status", field],
    properties: { status: { const: status }, [field]: schema },
  };
}

function failureSchema(status: number): JsonObject {
  const { names, meanings } = errorsWith(boardErrors, status);
  const tagged = { type: "object", properties: { _tag: { enum: names } } };
  return {
    description: meanings,
    ...envelope("error", "error", { allOf: [schemaRef("BoardError"), tagged] }),
  };
}

function valueOrFailure(name: string): JsonObject {
  return content({ oneOf: [envelope("ok", "value", schemaRef(name)), schemaRef(failureName(200))] });
}

function operation(
  id: string,
  summary: string,
  verbs: Verb[],
  parameters: JsonObject[],
  success: JsonObject,
): JsonObject {
  const refusals = errorStatuses(boardErrors).map((status) => [
    status,
    reply(
      `This copy had no effect.\n\n${errorsWith(boardErrors, status).meanings}`,
      content(schemaRef(failureName(status))),
    ),
  ]);
  return {
    operationId: id,
    tags: ["Boards"],
    summary,
    // The empty requirement stands for nodes that have auth off.
    security: [...verbs.map((verb) => ({ token: [verb] })), {}],
    parameters: [...parameters, ...tracing],
    responses: { 200: success, ...Object.fromEntries(refusals) },
  };
}

function streams(): Section["paths"] {
  const stream = (type: string, item: string): JsonObject => ({
    [type]: { schema: text, "x-itemSchema": schemaRef(item) },
  });
  const watchParameters = [
    board,
    parameter("query", "after", "A watermark. By default, the board's head.", wholeNumber),
    parameter("header", header.lastEventId, "A watermark to resume from. It wins over `after`.", wholeNumber),
    parameter("query", "board", "In place of the header, for EventSource.", boardId),
    parameter("query", "access_token", "In place of the bearer token, for EventSource.", text),
  ];
  const events = reply(
    "Server-sent events. The data of `change` is a Change, of `resync` `{from}`, and of `error`, which ends the stream, a BoardError. `Overloaded` and `NodeUnavailable` come as such an event, with `retry`.",
    stream("text/event-stream", "WatchData"),
  );
  const lines = reply(
    "JSON Lines, of which the last is `end` unless the export was cut off. Or else an error.",
    {
      ...stream("application/x-ndjson", "ExportLine"),
      ...content(schemaRef(failureName(200))),
    },
  );
  const sequences = parameter("query", "sequences", "Adds a line for each sequence.", { type: "boolean" });
  const at = parameter("query", "at", "A seq or an ISO 8601 time. By default, the board's head.", text);
  const have = parameter("query", "have", "The `digest` of a result that the caller still has.", text);
  const results = reply(
    "Server-sent events: a `result` or a `diff` first, then a `diff` at each change, and perhaps an `error`, which ends the stream. Or else an error.",
    { ...stream("text/event-stream", "LiveData"), ...content(schemaRef(failureName(200))) },
  );
  return {
    "/live": {
      post: {
        ...operation("live", "Follow the result of a `rows.find`", ["read", "user"], [board, have], results),
        requestBody: { required: true, content: content(schemaRef("RowsFindInput")) },
      },
    },
    "/watch": { get: operation("watch", "Follow the change feed", ["read"], watchParameters, events) },
    "/export": {
      get: operation(
        "export",
        "Stream the whole board at one watermark",
        ["read"],
        [board, sequences, at],
        lines,
      ),
    },
  };
}

function listing(): JsonObject {
  const parameters = [
    parameter("query", "prefix", "Only ids that begin so.", text),
    parameter("query", "after", "The `next` of the page before.", text),
    parameter("query", "limit", "Boards in a page.", { type: "integer", minimum: 1, maximum: 1000 }),
  ];
  const page = reply("A page, in the order of the ids.", valueOrFailure("BoardList"));
  return { get: operation("boards", "List the boards that the token may read", ["read"], parameters, page) };
}

export function boardSection(): Section {
  const paths: Section["paths"] = {};
  const schemas: Section["schemas"] = {
    BoardError: jsonSchemaOf(boardError),
    BoardList: jsonSchemaOf(boardList),
    Change: jsonSchemaOf(change),
    ExportLine: jsonSchemaOf(exportLine),
    LiveData: { oneOf: [jsonSchemaOf(liveResult), jsonSchemaOf(liveDiff), schemaRef("BoardError")] },
    WatchData: {
      oneOf: [schemaRef("Change"), jsonSchemaOf(z.object({ from: position })), schemaRef("BoardError")],
    },
  };
  for (const status of [200, ...errorStatuses(boardErrors)])
    schemas[failureName(status)] = failureSchema(status);

  for (const [procedure, verb] of Object.entries(procedureVerbs) as [Procedure, Verb][]) {
    const name = procedure.replace(/(?:^|\.)(\w)/g, (_, initial: string) => initial.toUpperCase());
    schemas[`${name}Input`] = jsonSchemaOf(procedureInputs[procedure]);
    schemas[`${name}Value`] = jsonSchemaOf(procedureValues[procedure]);
    const parameters = verb === "read" ? [board] : [board, ...writeHeaders];
    const result = reply(
      "The value, or an error. An uncertain error is not a rejection.",
      valueOrFailure(`${name}Value`),
    );
    const requestBody = { required: true, content: content(schemaRef(`${name}Input`)) };
    paths[`/rpc/${procedure}`] = {
      post: {
        ...operation(procedure, summaries[procedure], verbsFor(procedure), parameters, result),
        requestBody,
      },
    };
  }
  return { paths: { ...paths, ...streams(), "/boards": listing() }, schemas };
}
