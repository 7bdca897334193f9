import { z } from "zod";
import { logNamePattern } from "../headers.ts";
import { stringify } from "../json-text.ts";
import type { Task } from "../task.ts";
import { collectedCursorsMax, defaultEntity, lengthMax } from "./limits.ts";
import { columnType, json, mapOf, name, position, row, rowId } from "./rows.ts";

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

const insert = { entity, rows: z.array(row), onConflict: z.enum(["reject", "replace"]).default("reject") };
const update = {
  entity,
  rows: z.array(row).default([]),
  expect,
  increment: mapOf(mapOf(z.number(), "numbers"), "row ids, each with columns and amounts").optional(),
};
const remove = { entity, ids: z.array(rowId), expect };
const check = { entity, exists: z.array(rowId).optional(), absent: z.array(rowId).optional(), expect };

const step = z.discriminatedUnion("kind", [
  z.strictObject({ kind: z.literal("insert"), ...insert }),
  z.strictObject({ kind: z.literal("update"), ...update }),
  z.strictObject({ kind: z.literal("delete"), ...remove }),
  z.strictObject({ kind: z.literal("check"), ...check }),
]);
export type Step = z.output<typeof step>;

const schemaStep = z.discriminatedUnion("kind", [
  z.strictObject({
    kind: z.literal("declare"),
    entity,
    columns: mapOf(columnType, "column names and types"),
  }),
  z.strictObject({ kind: z.literal("dropColumn"), entity, column: name }),
  z.strictObject({ kind: z.literal("dropEntity"), entity: name }),
]);
export type SchemaStep = z.output<typeof schemaStep>;

/** The procedures that make one change to a board. */
export const mutationInputs = {
  "mutate.insert": z.strictObject({ ...insert, ...common }),
  "mutate.update": z.strictObject({ ...update, ...common }),
  "mutate.delete": z.strictObject({ ...remove, ...common }),
  "mutate.batch": z.strictObject({ steps: z.array(step).min(1), ...common }),
  "schema.change": z.strictObject({ steps: z.array(schemaStep).min(1), ...common }),
  "board.drop": z.strictObject({ idempotencyKey }),
  "board.reopen": z.strictObject({ idempotencyKey }),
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

/**
 * The text whose SHA-256 is a mutation's digest: the procedure, a newline, and the input as compact JSON
 * with its defaults filled in, its keys sorted and its identity left out.
 */
export function* mutationContent({ procedure, input }: Mutation): Task<string> {
  const content = { ...input, idempotencyKey: undefined, cursor: undefined };
  return `${procedure}\n${yield* stringify(content, true)}`;
}
