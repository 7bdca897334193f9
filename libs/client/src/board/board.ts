import type { ExportLine } from "#protocol/board/export";
import type { MutationProcedure } from "#protocol/board/mutations";
import { type Input, procedureValues, type Value } from "#protocol/board/procedures";
import type { Row } from "#protocol/board/rows";
import { header } from "#protocol/headers";
import type { JsonObject } from "#protocol/json";
import { checkAddedOptions, checkOptions } from "../options.ts";
import { type AbortOptions, type PastOptions, rpc } from "./api.ts";
import { Entity, type KeyOptions, type ReturningOptions, type WriteOptions } from "./entity.ts";
import { type ExportOptions, exportBoard } from "./export.ts";
import { type FeedEvent, type WatchOptions, watch } from "./feed.ts";
import type { Outbox, OutboxOptions } from "./outbox/outbox.ts";
import type { OutboxStorage } from "./outbox/storage.ts";
import {
  type LiveQueryOptions,
  liveQuery,
  type QueryOptions,
  type QueryResult,
  queryInput,
} from "./query.ts";
import type { SavedWrite } from "./saved-write.ts";
import type { AnyStep, GivenSchemaStep, WithAnyRows } from "./steps.ts";
import type { TransactionOptions, TransactionOutcome } from "./transaction/run.ts";
import type { Transaction } from "./transaction/transaction.ts";
import type { Prepared, WriteInput, WriteOutcome } from "./writer.ts";

export type SchemaChange = Input<"schema.change">["steps"][number];

export interface SchemaChangeOptions extends WriteOptions {
  /** The board must be at version `from`, and is at `to` afterwards. */
  migration?: { from: number; to: number };
}

export interface RestoreOptions extends PastOptions, Omit<WriteOptions, "cursor"> {
  from?: string | undefined;
}

const queryOptions = ["params", "tables", "signal"] as const;
const streamOptions = ["signal", "silenceMsMax"] as const;

/** One tenant's board. Its `insert`, `update`, `delete` and `get` are those of the entity `items`. */
export class Board<Item extends { id: string } = Row> extends Entity<Item> {
  entity<Other extends { id: string } = Row>(name: string): Entity<Other> {
    return new Entity(this.link, name);
  }

  batch(steps: readonly AnyStep[], options?: ReturningOptions): Promise<WriteOutcome<"mutate.batch">> {
    return this.link.write("mutate.batch", { steps, ...options });
  }

  /**
   * Runs `work`, and applies its writes as one if all that it read still holds. Otherwise it runs `work` again, so that
   * must have no other effect.
   */
  async transaction<Result>(
    work: (tx: Transaction<Item>) => Result | Promise<Result>,
    options: TransactionOptions<Result> = {},
  ): Promise<TransactionOutcome<Result>> {
    // Loaded at first use, since most pages have none.
    const { transact } = await import("./transaction/run.ts");
    return transact(this.link, work, options);
  }

  /** Writes that outlast reloads and outages, and live results that show them at once. It starts on what is stored. */
  outbox(storage: OutboxStorage, options: OutboxOptions = {}): Outbox<Item> {
    if (typeof storage?.openOutbox !== "function")
      throw new TypeError("outbox: expected the result of indexedDbStorage, memoryStorage or defineStorage");
    return storage.openOutbox(this.link, options) as unknown as Outbox<Item>;
  }

  /** It waits for as long as a change that must go through many rows makes progress. */
  changeSchema(
    steps: readonly GivenSchemaStep[],
    options?: SchemaChangeOptions,
  ): Promise<WriteOutcome<"schema.change">> {
    return this.link.write("schema.change", { steps, ...options });
  }

  drop(options: KeyOptions = {}): Promise<WriteOutcome<"board.drop">> {
    return this.write("board.drop", options);
  }

  reopen(options: KeyOptions = {}): Promise<WriteOutcome<"board.reopen">> {
    return this.write("board.reopen", options);
  }

  /** Sets the rows and the schema to what they were `at` some moment, here or in the board `from`. */
  restore(options: RestoreOptions): Promise<WriteOutcome<"board.restore">> {
    return this.link.write("board.restore", options);
  }

  /** Removes every value that was deleted or overwritten up to the `seq` that is given, for good. */
  eraseHistory(
    through: number,
    options?: Omit<WriteOptions, "cursor">,
  ): Promise<WriteOutcome<"history.erase">> {
    return this.link.write("history.erase", { through, ...options });
  }

  /** Sets how long the board's past is kept. Null goes back to the installation's setting. */
  retainHistory(
    ms: number | null,
    options?: Omit<WriteOptions, "cursor">,
  ): Promise<WriteOutcome<"history.retain">> {
    return this.link.write("history.retain", { ms, ...options });
  }

  /** Any mutation, by its name and input on the wire. */
  write<P extends MutationProcedure>(
    procedure: P,
    input: WriteInput<P> | WithAnyRows<WriteInput<P>>,
  ): Promise<WriteOutcome<P>> {
    return this.link.write(procedure, input);
  }

  /** Fixes a write's key, time and bytes without sending it, so that it can be stored first. */
  prepare<P extends MutationProcedure>(
    procedure: P,
    input: WriteInput<P> | WithAnyRows<WriteInput<P>>,
  ): Promise<Prepared<P>> {
    return this.link.prepare(procedure, input);
  }

  /** Sends a prepared or uncertain write. However often that is done, it is applied at most once. */
  send<P extends MutationProcedure>(write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    return this.link.writer.send(this.boardId, write);
  }

  /** Finds the recorded outcome of a write, or else makes sure that it is never applied. */
  resolve<P extends MutationProcedure>(write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    return this.link.writer.resolve(this.boardId, write);
  }

  /** For a bridge: forgets the cursors of processes that will write no more. It throws unless that is done. */
  async collectCursors(realm: string, cursors: Input<"cursors.collect">["cursors"]): Promise<void> {
    const call = rpc(this.boardId, "cursors.collect", JSON.stringify({ realm, cursors }));
    call.headers[header.idempotent] = "1";
    await this.link.api.retryRead(() => this.link.api.attempt(call, procedureValues["cursors.collect"]));
  }

  async query<Result = JsonObject>(sql: string, options: QueryOptions = {}): Promise<QueryResult<Result>> {
    checkOptions("query", options, [...queryOptions, "at"]);
    const result = this.link.read("query.execute", queryInput(sql, options), options.signal);
    return result as Promise<QueryResult<Result>>;
  }

  liveQuery<Result = JsonObject>(
    sql: string,
    options: LiveQueryOptions = {},
  ): AsyncGenerator<QueryResult<Result>> {
    checkOptions("liveQuery", options, [...queryOptions, "silenceMsMax", "onInterrupted"]);
    return liveQuery(this.link, sql, options) as AsyncGenerator<QueryResult<Result>>;
  }

  async changes(
    after: number,
    options: { limit?: number } & AbortOptions = {},
  ): Promise<Value<"changes.read">> {
    checkOptions("changes", options, ["limit", "signal"]);
    const { limit, signal } = options;
    if (this.link.schemaVersion !== undefined) await this.link.head(signal);
    return this.link.api.read(this.boardId, "changes.read", { after, limit }, signal);
  }

  watch(options: WatchOptions = {}): AsyncGenerator<FeedEvent> {
    checkOptions("watch", options, ["after", ...streamOptions, "onInterrupted"]);
    return watch(this.link, options);
  }

  export(options: ExportOptions = {}): AsyncGenerator<ExportLine> {
    checkOptions("export", options, [...streamOptions, "sequences", "at"]);
    return exportBoard(this.link.api, this.boardId, options);
  }

  async schema(options: AbortOptions & PastOptions = {}): Promise<Value<"schema.read">> {
    checkAddedOptions("schema", options, ["at", "signal"]);
    return this.link.api.read(this.boardId, "schema.read", { at: options.at }, options.signal);
  }

  /** The part of the schema that a user's token may read too. */
  async columns(options: AbortOptions = {}): Promise<Value<"columns.read">> {
    checkOptions("columns", options, ["signal"]);
    return this.link.api.read(this.boardId, "columns.read", {}, options.signal);
  }

  async stats(options: AbortOptions & Input<"node.stats"> = {}): Promise<Value<"node.stats">> {
    checkAddedOptions("stats", options, ["costliest", "signal"]);
    return this.link.api.read(this.boardId, "node.stats", { costliest: options.costliest }, options.signal);
  }
}
