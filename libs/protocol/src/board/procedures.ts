import { z } from "zod";
import type { BoardList, Change } from "./changes.ts";
import type { BoardError } from "./errors.ts";
import { entityShape } from "./export.ts";
import { boardLimits, defaultEntity, ruleLimits } from "./limits.ts";
import { collectInput, manyInput, mutationInputs, resolveInput } from "./mutations.ts";
import { json, jsonObject, moment, name, position, rowId, schemaVersion, storedRow } from "./rows.ts";
import type { Procedure } from "./verbs.ts";
import { orderBy, pageCursor, where } from "./where.ts";

/** Reads the board as it was then. */
const at = moment.optional();

const queryInput = z.strictObject({
  sql: z.string().min(1),
  tables: z
    .array(z.strictObject({ token: name.regex(/^[^{}]*$/, "a token cannot hold braces"), entity: name }))
    .default([]),
  /** An array for `?` and `$1`, or an object for `$name`. */
  params: z.union([z.array(json), jsonObject]).optional(),
  at,
  schemaVersion,
});

const findInput = z.strictObject({
  entity: name.default(defaultEntity),
  where: where.optional(),
  /** Rows that tie are in the order of their ids. */
  orderBy: orderBy.optional(),
  limit: z.int().min(0).max(ruleLimits.pageRowsMax).default(1000),
  cursor: pageCursor.optional(),
  /** The columns to return, besides `id` and `_seq`. */
  select: z.array(name).max(boardLimits.columnsMax).optional(),
  count: z.boolean().optional(),
  /** Needs `admin`. Finds what the policies show to a user's token with this subject and these claims. */
  asUser: z.strictObject({ subject: z.string().min(1), claims: jsonObject.optional() }).optional(),
  at,
  schemaVersion,
});

export const procedureInputs = {
  ...mutationInputs,
  "mutate.many": manyInput,
  "mutate.resolve": resolveInput,
  "cursors.collect": collectInput,
  "query.execute": queryInput,
  "changes.read": z.strictObject({ after: position, limit: z.int().min(1).max(10_000).default(1000) }),
  "rows.get": z.strictObject({ ids: z.array(rowId), entity: name.default(defaultEntity), at, schemaVersion }),
  "rows.find": findInput,
  "rows.history": z.strictObject({
    entity: name.default(defaultEntity),
    id: rowId,
    limit: z.int().min(1).max(1000).default(100),
    cursor: pageCursor.optional(),
  }),
  "schema.read": z.strictObject({ at }),
  "columns.read": z.strictObject({}),
  "node.stats": z.strictObject({ costliest: z.boolean().optional() }),
} satisfies Record<Procedure, z.ZodType>;

// Values are open: a later release may add fields and error tags, and an older client must still read them.
export const boardError = z.looseObject({
  _tag: z.string(),
  message: z.string(),
  details: jsonObject.optional(),
}) as unknown as z.ZodType<BoardError>;

export const change = z.looseObject({
  seq: position,
  kind: z.string(),
  payload: jsonObject,
  actor: z.string().optional(),
}) as unknown as z.ZodType<Change>;

export const boardList: z.ZodType<BoardList> = z.object({
  boards: z.array(z.object({ board: z.string(), watermark: position, dropped: z.literal(true).optional() })),
  next: z.string().optional(),
});

/** By row id and column. A decimal is text. */
const values = (jsonObject as z.ZodType as z.ZodType<Returned>).optional();
export type Returned = Record<string, Record<string, number | string>>;

const written = z.object({ seq: position, affected: position, values });
const changed = z.object({ seq: position });
const accepted = z.object({
  outcome: z.literal("accepted"),
  value: z.object({ seq: position, affected: position.optional(), values }),
});
const rejected = z.object({ outcome: z.literal("rejected"), error: boardError });
const uncertain = z.object({ outcome: z.literal("uncertain"), error: boardError });
/** `ms` is the time that its requests took together, waits included. */
const boardCost = z.object({ board: z.string(), requests: position, ms: position });
export type BoardCost = z.output<typeof boardCost>;
const counters = z.record(z.string(), z.number());

export const procedureValues = {
  "mutate.insert": written,
  "mutate.update": written,
  "mutate.delete": written,
  "mutate.batch": written,
  "schema.change": changed,
  "board.drop": changed,
  "board.reopen": changed,
  "board.restore": changed,
  "history.erase": changed,
  "history.retain": changed,
  "mutate.many": z.object({
    outcomes: z.array(z.discriminatedUnion("outcome", [accepted, rejected, uncertain])),
  }),
  "mutate.resolve": z.discriminatedUnion("outcome", [accepted, rejected]),
  /** Empty, since only the first copy finds anything to collect. */
  "cursors.collect": z.object({}),
  "query.execute": z.object({
    rows: z.array(jsonObject),
    /** In the order of the select list. `type` is the SQL type. */
    columns: z.array(z.object({ name: z.string(), type: z.string() })),
    watermark: position,
    /** Columns that the query names and nothing has written, which read as NULL. */
    absentColumns: z.array(z.string()),
    /** The entities that the query reads. A node of the first release leaves out this and the next. */
    entities: z.array(z.string()).default([]),
    /** Those of them that nothing has written, which read as empty. */
    absentEntities: z.array(z.string()).default([]),
  }),
  "changes.read": z.object({
    changes: z.array(change),
    /** Pass as `after` to go on. It is the board's head once no change is left. */
    watermark: position,
    resync: z.object({ from: position }).optional(),
  }),
  /** The rows that exist, in the order asked. */
  "rows.get": z.object({ rows: z.array(storedRow), watermark: position }),
  "rows.find": z.object({
    rows: z.array(storedRow),
    /** Pass it with the same `orderBy` for the next page. Absent on the last. */
    cursor: z.string().optional(),
    /** Of all the rows that match, on every page. */
    count: position.optional(),
    /** The index that was used, if any. An `$or` may use several, with commas between them. */
    index: z.string().optional(),
    /** How many rows were read. A user is told neither this nor the index. */
    scanned: position.optional(),
    watermark: position,
  }),
  "rows.history": z.object({
    /** The newest first. `row` is null where the row was deleted. */
    versions: z.array(
      z.object({
        seq: position,
        at: z.string(),
        actor: z.string().optional(),
        meta: json.optional(),
        row: storedRow.nullable(),
      }),
    ),
    /** Pass it for older versions. Absent once no other is kept. */
    cursor: z.string().optional(),
    watermark: position,
  }),
  "schema.read": z.object({
    entities: z.array(z.object({ name, ...entityShape })),
    /** The last migration, if there has been one. */
    version: position.optional(),
    /** The progress of a schema change that is going through rows. */
    job: z.object({ rowsDone: position, rowCount: position }).optional(),
    watermark: position,
  }),
  /** What a client needs to work out its own writes. A user gets only the entities that have a policy. */
  "columns.read": z.object({
    entities: z.array(z.object({ name, columns: entityShape.columns })),
    watermark: position,
  }),
  "node.stats": z.object({
    nodeId: z.string(),
    node: counters,
    board: counters,
    /** If asked for: the boards that lately cost this node most, among those where the token has `admin`. */
    costliest: z.array(boardCost).optional(),
  }),
} satisfies Record<Procedure, z.ZodType>;

/** An input as a caller writes it. */
export type Input<P extends Procedure> = z.input<(typeof procedureInputs)[P]>;
/** An input once checked, with its defaults filled in. */
export type ParsedInput<P extends Procedure> = z.output<(typeof procedureInputs)[P]>;
export type Value<P extends Procedure> = z.output<(typeof procedureValues)[P]>;
