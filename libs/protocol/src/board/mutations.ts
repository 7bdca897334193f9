import { z } from "zod";
import { logNamePattern } from "../headers.ts";
import { decimalPattern } from "./decimal.ts";
import { collectedCursorsMax, defaultEntity, lengthMax } from "./limits.ts";
import {
  isName,
  json,
  jsonObject,
  mapOf,
  moment,
  name,
  position,
  row,
  rowId,
  schemaVersion,
} from "./rows.ts";
import { migration, schemaStep } from "./schema-steps.ts";
import { orderBy, pageCursor, where } from "./where.ts";

export type { SchemaStep } from "./schema-steps.ts";

const idempotencyKey = z.string().min(1).max(lengthMax.key);
const entity = name.default(defaultEntity);
const expect = mapOf(position, "row ids and the _seq expected of each").optional();

/**
 * An identity that never expires, for a source that writes in order. The board keeps each source's latest
 * position and its result. If `previous` is given, it must be the position that the board holds. `since` is
 * any `seq` that the source has had from the board, which must not have begun a new incarnation after it.
 */
const cursor = z.strictObject({
  source: z.string().min(1).max(lengthMax.key),
  position: z.int().positive(),
  previous: position.optional(),
  since: position.optional(),
});
export type Cursor = z.infer<typeof cursor>;

const common = {
  idempotencyKey: idempotencyKey.optional(),
  cursor: cursor.optional(),
  meta: json.optional(),
};

const administrative = { idempotencyKey: common.idempotencyKey, meta: common.meta };

const rowOptions = {
  ...common,
  schemaVersion,
  /** The receipt gets `values`: what each increment and `next` came to. */
  returning: z.boolean().optional(),
};

/** An amount for a decimal column may be text. */
const amounts = mapOf(
  z.union([z.number(), z.string().regex(decimalPattern)]),
  "numbers",
  (value) => Number.isFinite(value) || (typeof value === "string" && decimalPattern.test(value)),
);
export type Amounts = z.output<typeof amounts>;
const increment = mapOf(amounts, "row ids, each with columns and amounts").optional();

const insert = {
  entity,
  rows: z.array(row),
  onConflict: z.enum(["reject", "replace", "merge", "skip"]).default("reject"),
  increment,
  next: mapOf(
    mapOf(name, "names", isName),
    "row ids, each with columns and the names of sequences",
  ).optional(),
};
const update = { entity, rows: z.array(row).default([]), expect, increment };
const remove = { entity, ids: z.array(rowId), expect };
const updateWhere = { entity, where, set: jsonObject.optional(), increment: amounts.optional() };
const check = {
  entity,
  exists: z.array(rowId).optional(),
  absent: z.array(rowId).optional(),
  expect,
  where: where.optional(),
  count: z.strictObject({ eq: position, lte: position, gte: position }).partial().optional(),
  /** No row that matches has been written since this watermark, and none that matched has left. */
  unchangedSince: position.optional(),
  /** Only the matches between two cursors of `rows.find` count. */
  page: z.strictObject({ orderBy, after: pageCursor, through: pageCursor }).partial().optional(),
};

const step = z.discriminatedUnion("kind", [
  z.strictObject({ kind: z.literal("insert"), ...insert }),
  z.strictObject({ kind: z.literal("update"), ...update }),
  z.strictObject({ kind: z.literal("delete"), ...remove }),
  z.strictObject({ kind: z.literal("updateWhere"), ...updateWhere }),
  z.strictObject({ kind: z.literal("deleteWhere"), entity, where }),
  z.strictObject({ kind: z.literal("check"), ...check }),
]);
export type Step = z.output<typeof step>;

/** The rows that a step names, some perhaps twice. */
export function* idsIn(step: Step): Iterable<string> {
  if ("expect" in step) yield* Object.keys(step.expect ?? {});
  if ("rows" in step) for (const { id } of step.rows) yield id;
  if (step.kind === "insert" || step.kind === "update") yield* Object.keys(step.increment ?? {});
  if (step.kind === "insert") yield* Object.keys(step.next ?? {});
  if (step.kind === "delete") yield* step.ids;
  if (step.kind === "check") yield* [...(step.exists ?? []), ...(step.absent ?? [])];
}

/** The procedures that make one change to a board. */
export const mutationInputs = {
  "mutate.insert": z.strictObject({ ...insert, ...rowOptions }),
  "mutate.update": z.strictObject({ ...update, ...rowOptions }),
  "mutate.delete": z.strictObject({ ...remove, ...rowOptions }),
  "mutate.batch": z.strictObject({ steps: z.array(step).min(1), ...rowOptions }),
  "schema.change": z.strictObject({
    steps: z.array(schemaStep).min(1),
    migration: migration.optional(),
    ...common,
  }),
  "board.drop": z.strictObject({ idempotencyKey }),
  "board.reopen": z.strictObject({ idempotencyKey }),
  "board.restore": z.strictObject({
    /** With `from`, it may be left out for that board's present. */
    at: moment.optional(),
    from: z.string().regex(logNamePattern).optional(),
    ...administrative,
  }),
  "history.erase": z.strictObject({ through: position, ...administrative }),
  /** Null goes back to the installation's setting. */
  "history.retain": z.strictObject({ ms: position.nullable(), ...administrative }),
};

export type MutationProcedure = keyof typeof mutationInputs;
export type Mutation = {
  [P in MutationProcedure]: { procedure: P; input: z.output<(typeof mutationInputs)[P]> };
}[MutationProcedure];

function keyed<P extends MutationProcedure>(procedure: P) {
  return z.strictObject({
    procedure: z.literal(procedure),
    input: mutationInputs[procedure],
    /** When this mutation was first sent, if not at the time of the request that carries it. */
    sentAt: position.optional(),
  });
}

export const manyInput = z.strictObject({
  mutations: z
    .array(
      z.discriminatedUnion("procedure", [
        keyed("mutate.insert"),
        keyed("mutate.update"),
        keyed("mutate.delete"),
        keyed("mutate.batch"),
      ]),
    )
    .min(1),
});

/** The cursor that a bridge gives the writes of a process. */
export function processSource(realm: string, pid: number): string {
  return `${realm}/${pid}`;
}

/** Each `position` is that of the last write of a process which will write no more. */
export const collectInput = z.strictObject({
  realm: z.string().regex(logNamePattern),
  cursors: z
    .array(z.strictObject({ pid: z.int().positive(), position: z.int().positive() }))
    .min(1)
    .max(collectedCursorsMax),
});

export const resolveInput = z.strictObject({
  idempotencyKey,
  sentAt: position,
  /** SHA-256 of `mutationContent`. With it, a key that other content used resolves as rejected. */
  digest: z
    .string()
    .regex(/^[0-9a-f]{64}$/)
    .optional(),
});
