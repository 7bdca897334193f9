// A board, its entities and its transactions as a schema types them. At run time they are the ordinary ones.
import type { MutationProcedure } from "#protocol/board/mutations";
import type { Value } from "#protocol/board/procedures";
import type { AbortOptions } from "../api.ts";
import type { Board } from "../board.ts";
import type { BulkOptions, BulkOutcome } from "../bulk.ts";
import type { Entity, InsertOptions, ReturningOptions, UpdateOptions } from "../entity.ts";
import type { WatchOptions } from "../feed.ts";
import type { Expect, OutboxEntity, Queued, QueueOptions } from "../outbox/entity.ts";
import type { Outbox, OutboxOptions } from "../outbox/outbox.ts";
import type { OutboxStorage } from "../outbox/storage.ts";
import type { Completing, Increments, InsertRules } from "../row-types.ts";
import type { TransactionOptions, TransactionOutcome } from "../transaction/run.ts";
import type { TransactionEntity } from "../transaction/transaction.ts";
import type { Prepared, WriteInput, WriteOutcome } from "../writer.ts";
import type { Schema } from "./define.ts";
import type { MigrateOptions, MigrationOutcome } from "./migrate.ts";
import type {
  ChangeOf,
  EditOf,
  EntityName,
  FieldsOf,
  NewRowOf,
  PatchOf,
  RowOf,
  StepOf,
  SubqueryOf,
  WhereOf,
} from "./typed-rows.ts";

/** The compiler looks for stray fields only in literals. This finds them in the result of a `map` too. */
type Only<Given, Known> = Given & {
  [Column in Exclude<keyof Given, keyof Known | "_seq">]: { thereIsNoColumn: Column };
};

/** The parameters after `Name` are the options of each call, and what it returns. */
export interface RowWrites<
  S extends Schema,
  Name extends EntityName<S>,
  ForInsert,
  ForUpdate,
  Inserted,
  Updated,
> {
  insert<Given extends PatchOf<S, Name>>(
    rows: readonly Only<Given, RowOf<S, Name>>[],
    options: ForInsert & Completing,
  ): Inserted;
  insert<Given extends NewRowOf<S, Name>>(
    rows: readonly Only<Given, RowOf<S, Name>>[],
    options?: ForInsert,
  ): Inserted;
  update<Given extends PatchOf<S, Name>>(
    rows: readonly Only<Given, RowOf<S, Name>>[],
    options?: ForUpdate,
  ): Updated;
}

export interface TypedEntity<S extends Schema, Name extends EntityName<S>>
  extends Omit<Entity<RowOf<S, Name>, SubqueryOf<S>>, "insert" | "update" | "updateWhere" | "updateAll">,
    RowWrites<
      S,
      Name,
      InsertOptions<RowOf<S, Name>>,
      UpdateOptions<RowOf<S, Name>>,
      Promise<WriteOutcome<"mutate.insert">>,
      Promise<WriteOutcome<"mutate.update">>
    > {
  updateWhere(
    where: WhereOf<S, Name>,
    edit: EditOf<S, Name>,
    options?: ReturningOptions,
  ): Promise<WriteOutcome<"mutate.batch">>;
  updateAll(where: WhereOf<S, Name>, edit: EditOf<S, Name>, options?: BulkOptions): Promise<BulkOutcome>;
}

export interface TypedTransactionEntity<S extends Schema, Name extends EntityName<S>>
  extends Omit<TransactionEntity<RowOf<S, Name>, SubqueryOf<S>>, "insert" | "update" | "updateWhere">,
    RowWrites<S, Name, InsertRules<RowOf<S, Name>>, Increments<RowOf<S, Name>>, void, void> {
  updateWhere(where: WhereOf<S, Name>, edit: EditOf<S, Name>): void;
}

export type TypedTransaction<S extends Schema> = {
  entity<Name extends EntityName<S>>(name: Name): TypedTransactionEntity<S, Name>;
} & ("items" extends EntityName<S> ? TypedTransactionEntity<S, "items"> : unknown);

export interface TypedOutboxEntity<S extends Schema, Name extends EntityName<S>>
  extends Omit<OutboxEntity<RowOf<S, Name>, SubqueryOf<S>>, "insert" | "update" | "updateWhere">,
    RowWrites<
      S,
      Name,
      InsertRules<RowOf<S, Name>> & QueueOptions,
      Increments<RowOf<S, Name>> & Expect & QueueOptions,
      Promise<Queued>,
      Promise<Queued>
    > {
  updateWhere(where: WhereOf<S, Name>, edit: EditOf<S, Name>, options?: QueueOptions): Promise<Queued>;
}

export type TypedOutbox<S extends Schema> = {
  entity<Name extends EntityName<S>>(name: Name): TypedOutboxEntity<S, Name>;
  batch(steps: readonly StepOf<S>[], options?: QueueOptions): Promise<Queued>;
} & Omit<Outbox, "entity" | "batch" | keyof OutboxEntity> &
  ("items" extends EntityName<S> ? TypedOutboxEntity<S, "items"> : unknown);

interface RowInputs<S extends Schema> {
  "mutate.insert": FieldsOf<S, "insert">;
  "mutate.update": FieldsOf<S, "update">;
  "mutate.delete": FieldsOf<S, "delete">;
  "mutate.batch": { steps: readonly StepOf<S>[] };
}

type InputOf<S extends Schema, P extends MutationProcedure> = P extends keyof RowInputs<S>
  ? RowInputs<S>[P] & ReturningOptions
  : WriteInput<P>;

interface TypedCalls<S extends Schema> {
  readonly boardId: string;
  entity<Name extends EntityName<S>>(name: Name): TypedEntity<S, Name>;
  batch(steps: readonly StepOf<S>[], options?: ReturningOptions): Promise<WriteOutcome<"mutate.batch">>;
  write<P extends MutationProcedure>(procedure: P, input: InputOf<S, P>): Promise<WriteOutcome<P>>;
  prepare<P extends MutationProcedure>(procedure: P, input: InputOf<S, P>): Promise<Prepared<P>>;
  transaction<Result>(
    work: (tx: TypedTransaction<S>) => Result | Promise<Result>,
    options?: TransactionOptions<Result>,
  ): Promise<TransactionOutcome<Result>>;
  outbox(storage: OutboxStorage, options?: OutboxOptions): TypedOutbox<S>;
  changes(
    after: number,
    options?: { limit?: number } & AbortOptions,
  ): Promise<Omit<Value<"changes.read">, "changes"> & { changes: ChangeOf<S>[] }>;
  watch(options?: WatchOptions): AsyncGenerator<ChangeOf<S> | { kind: "resync"; from: number }>;
  /** Gives the board the migrations that it lacks: all of them, or none. It is safe to repeat. */
  migrate(options?: MigrateOptions): Promise<MigrationOutcome>;
}

/** It has an entity's methods only if the schema has `items`. */
export type TypedBoard<S extends Schema> = TypedCalls<S> &
  Omit<Board, keyof TypedCalls<S> | keyof Entity> &
  ("items" extends EntityName<S> ? TypedEntity<S, "items"> : unknown);
