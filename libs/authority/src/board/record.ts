import type { Change, ChangeStep } from "#protocol/board/changes";
import type { BoardError } from "#protocol/board/errors";
import type { MutationProcedure, SchemaStep } from "#protocol/board/mutations";
import { type ColumnType, column, columnType, type Row, type StoredRow } from "#protocol/board/rows";
import { schemaStep } from "#protocol/board/schema-steps";
import type { Json } from "#protocol/json";
import type { JsonText } from "#protocol/json-text";
import { type Layout, parseLargeJson, pieceBytes } from "#protocol/large-json";
import type { Task } from "#protocol/task";
import type { Write } from "#state/transaction";
import type { Forgotten } from "../key-window.ts";
import { assertKnownFields, Unsupported } from "../machine.ts";
import type { CursorHorizon } from "./collected-cursors.ts";
import type { Entity } from "./tables.ts";

/** A `ChangeStep`, whose rows may be kept as text. */
export type RecordedStep = { entity: string; before: (Row | JsonText)[] } & (
  | { kind: "insert" | "update"; rows: (StoredRow | JsonText)[] }
  | { kind: "delete"; ids: string[] }
);

export type Verdict =
  /** `columns` holds only those that are new or wider. `values` is the JSON text of what `returning` gives back. */
  | { kind: "rows"; steps: RecordedStep[]; affected: number; columns?: Entity[]; values?: string }
  /** The steps are for the feed. Only in format 1, whose records have no effect, are they what is applied. */
  | { kind: "schema"; steps: SchemaStep[] }
  /** A step of a job that is not its last. The first of an erasure says through which position it erases. */
  | { kind: "job"; erases?: number }
  /** `to` is a position of this board, or of `from`. The record takes one above it, and `skips` those between. */
  | { kind: "restored"; to: number; from?: string | undefined; skips?: number | undefined }
  | { kind: "erased"; through: number }
  | { kind: "retained"; ms: number | null }
  | { kind: "dropped"; sentAt: number }
  | { kind: "reopened" }
  | { kind: "rejected"; error: BoardError }
  /**
   * A known key came again. Its result stands, but it must now be remembered as of this `sentAt`. `was` is what was
   * remembered of it, so that replay need not load that. Format 1 has none.
   */
  | { kind: "repeated"; was?: string }
  /** The cursors of these processes are forgotten, and the realm's horizon now covers them. */
  | { kind: "collected"; realm: string; pids: number[]; horizon: CursorHorizon }
  /** An operator brought the horizon back from the future. */
  | ({ kind: "mended" } & Required<Forgotten>);

/** What a record does to the state besides rows and identities, in this order. So replay needs no rules. */
export interface Effect {
  clears?: string[] | undefined;
  /** A manifest as JSON text, whose tables become the board's. */
  adopts?: string;
  drops?: [table: string, field: string][];
  /** Index entries, sequences, the catalog, and all that a job keeps. */
  writes?: Write[];
}

export interface Judgement {
  verdict: Verdict;
  effect?: Effect | undefined;
}

/** What a record does about times that lie ahead of its own, which clocks that were wrong have left behind. */
export interface Ahead {
  /** Of the keys that expire with the record, those sent after this are set aside, and not forgotten. */
  keepAfter?: number;
  /** How many of the keys that were set aside are now forgotten, the earliest first. */
  forget?: number;
  /** The last drop counts as sent at this time from now on. */
  dropSentAt?: number;
}

/** Of a user's key: its number among its subject's, and the bytes that it takes of their quota. */
export type Share = [number: number, bytes: number];

export interface KeyIdentity {
  /** A user's has its subject in front. See user-keys.ts. */
  key: string;
  sentAt: number;
  /** Absent where `mutate.resolve` closed the key. */
  digest?: string | undefined;
  /** Of any other key that came with a token: its subject. */
  owner?: string | undefined;
  share?: Share | undefined;
}

export type Identity = KeyIdentity | { source: string; position: number; digest: string };

/** What a board's log stores. A request's content is here as its digest and, if accepted, as its effect. */
export interface BoardRecord {
  /** The version of this shape and of the rules that gave the verdict. It must be `versionNeeded`. */
  v: 1 | 2;
  procedure: MutationProcedure | "mutate.resolve" | "cursors.collect" | "mend-clock";
  at: number;
  actor?: string;
  meta?: Json;
  identity?: Identity;
  /** How many of the oldest keys expire with this record. */
  forget?: number;
  ahead?: Ahead;
  verdict: Verdict;
  effect?: Effect | undefined;
}

/** A record has the lowest version that can say it, so that older builds stop only where they must. */
export function versionNeeded({ ahead, effect, procedure, identity }: BoardRecord): BoardRecord["v"] {
  const isOwned = identity && "key" in identity && identity.owner !== undefined;
  return ahead || effect || isOwned || procedure === "mend-clock" ? 2 : 1;
}

/**
 * The record as the feed shows it, for `stringify`. Rejections and bookkeeping are no change, which is why `seq`
 * may skip.
 */
export function changeOf(
  { procedure, verdict, at, meta, actor }: BoardRecord,
  seq: number,
): Change | undefined {
  if (verdict.kind !== "rows" && verdict.kind !== "schema") return undefined;
  const stamp = { at: new Date(at).toISOString(), meta };
  if (verdict.kind === "schema")
    return { seq, kind: "schema", payload: { steps: verdict.steps, ...stamp }, actor };
  // A delete that cascades is a batch too.
  if (procedure === "mutate.batch" || verdict.steps.length > 1)
    return { seq, kind: "batch", payload: { steps: verdict.steps as ChangeStep[], ...stamp }, actor };
  const { kind, ...effect } = verdict.steps[0] as ChangeStep;
  return { seq, kind, payload: { ...effect, ...stamp }, actor } as Change;
}

const texts: Layout = { items: "text" };
const object = (fields: Record<string, Layout>): Layout => ({ fields, others: "text" });
const flat = object({});
const recordLayout = object({
  identity: object({ share: texts }),
  ahead: flat,
  verdict: object({
    steps: { items: object({ rows: texts, before: texts, ids: texts, columns: flat }) },
    columns: { items: object({ columns: { items: object({ references: flat }) } }) },
    closed: { items: flat },
    error: object({ details: flat }),
  }),
  effect: object({ clears: texts, drops: { items: texts }, writes: { items: texts } }),
});

/** In a large record, the rows and `meta` stay text. */
export function* decodeRecord(bytes: Buffer): Task<BoardRecord> {
  const record =
    bytes.length <= pieceBytes ? JSON.parse(bytes.toString()) : yield* parseLargeJson(bytes, recordLayout);
  assertKnown(record);
  return record;
}

type FieldsByKind<Kind extends string> = Record<Kind, string[]>;

const recordFields = [
  "v",
  "procedure",
  "at",
  "actor",
  "meta",
  "identity",
  "forget",
  "ahead",
  "verdict",
  "effect",
];
const effectFields = ["clears", "adopts", "drops", "writes"];
const identityFields = ["key", "sentAt", "digest", "owner", "share", "source", "position"];
const aheadFields = ["keepAfter", "forget", "dropSentAt"];
const verdictFields: FieldsByKind<Verdict["kind"]> = {
  rows: ["kind", "steps", "affected", "columns", "values"],
  schema: ["kind", "steps"],
  job: ["kind", "erases"],
  restored: ["kind", "to", "from", "skips"],
  erased: ["kind", "through"],
  retained: ["kind", "ms"],
  dropped: ["kind", "sentAt"],
  reopened: ["kind"],
  rejected: ["kind", "error"],
  repeated: ["kind", "was"],
  collected: ["kind", "realm", "pids", "horizon"],
  mended: ["kind", "horizon", "closed"],
};
const rowStepFields: FieldsByKind<RecordedStep["kind"]> = {
  insert: ["kind", "entity", "rows", "before"],
  update: ["kind", "entity", "rows", "before"],
  delete: ["kind", "entity", "ids", "before"],
};
const schemaStepFields: FieldsByKind<string> = Object.fromEntries(
  schemaStep.options.map(({ shape }) => [shape.kind.value, Object.keys(shape)]),
);
const columnFields = [...Object.keys(column.shape), "storedAs"];

function assertKnown(record: BoardRecord): void {
  const { v, identity = {}, ahead = {}, effect = {}, verdict } = record;
  if (v !== 1 && v !== 2) throw new Unsupported(`its version is ${v}`);
  if (!verdict) throw new Unsupported(`its version is ${v} and it has no verdict`);
  assertKnownFields("it", record, recordFields);
  assertKnownFields("its identity", identity, identityFields);
  assertKnownFields("its note on times", ahead, aheadFields);
  assertKnownFields("its effect", effect, effectFields);
  assertKnownKind("its verdict", verdict, verdictFields);
  if (v !== versionNeeded(record)) throw new Unsupported(`its version is ${v}`);
  if (verdict.kind === "rows") {
    for (const step of verdict.steps) assertKnownKind("a step", step, rowStepFields);
    for (const { columns } of verdict.columns ?? []) {
      for (const each of columns) assertKnownFields("a column", each, columnFields);
      assertKnownTypes(columns.map(({ type }) => type));
    }
  } else if (verdict.kind === "schema") {
    for (const step of verdict.steps) {
      assertKnownKind("a step", step, schemaStepFields);
      if (step.kind === "declare" && !record.effect)
        assertKnownTypes(Object.values(step.columns) as ColumnType[]);
    }
  }
}

function assertKnownKind(what: string, value: { kind: string }, fields: FieldsByKind<string>): void {
  if (!Object.hasOwn(fields, value.kind))
    throw new Unsupported(`${what} is of the kind ${JSON.stringify(value.kind)}`);
  assertKnownFields(what, value, fields[value.kind] as string[]);
}

function assertKnownTypes(types: ColumnType[]): void {
  const unknown = types.find((type) => !columnType.options.includes(type));
  if (unknown !== undefined) throw new Unsupported(`a column is of the type ${JSON.stringify(unknown)}`);
}
