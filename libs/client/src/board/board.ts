import type { MutationProcedure } from "#protocol/board/mutations";
import { type Input, procedureValues, type Value } from "#protocol/board/procedures";
import type { ExportLine, Row } from "#protocol/board/rows";
import { header } from "#protocol/headers";
import type { JsonObject } from "#protocol/json";
import { checkOptions } from "../options.ts";
import { rpc } from "./api.ts";
import { Entity, type KeyOptions, type WriteOptions } from "./entity.ts";
import { type ExportOptions, exportBoard } from "./export.ts";
import { type FeedEvent, type WatchOptions, watch } from "./feed.ts";
import {
  type LiveQueryOptions,
  liveQuery,
  type QueryOptions,
  type QueryResult,
  queryInput,
} from "./query.ts";
import type { SavedWrite } from "./saved-write.ts";
import type { Prepared, WriteInput, WriteOutcome } from "./writer.ts";

export type BatchStep = Input<"mutate.batch">["steps"][number];
export type SchemaChange = Input<"schema.change">["steps"][number];

const queryOptions = ["params", "tables"] as const;
const streamOptions = ["signal", "silenceMsMax"] as const;

/** One tenant's board. Its `insert`, `update`, `delete` and `get` are those of the entity `items`. */
export class Board<Item extends { id: string } = Row> extends Entity<Item> {
  entity<Other extends { id: string } = Row>(name: string): Entity<Other> {
    return new Entity(this.api, this.writer, this.boardId, name);
  }

  batch(steps: BatchStep[], options?: WriteOptions): Promise<WriteOutcome<"mutate.batch">> {
    return this.write("mutate.batch", { steps, ...options });
  }

  changeSchema(steps: SchemaChange[], options?: WriteOptions): Promise<WriteOutcome<"schema.change">> {
    return this.write("schema.change", { steps, ...options });
  }

  drop(options: KeyOptions = {}): Promise<WriteOutcome<"board.drop">> {
    return this.write("board.drop", options);
  }

  reopen(options: KeyOptions = {}): Promise<WriteOutcome<"board.reopen">> {
    return this.write("board.reopen", options);
  }

  /** Any mutation, by its name and input on the wire. */
  write<P extends MutationProcedure>(procedure: P, input: WriteInput<P>): Promise<WriteOutcome<P>> {
    return this.writer.write(this.boardId, procedure, input);
  }

  /** Fixes a write's key, time and bytes without sending it, so that it can be stored first. */
  prepare<P extends MutationProcedure>(procedure: P, input: WriteInput<P>): Promise<Prepared<P>> {
    return this.writer.prepare(this.boardId, procedure, input);
  }

  /** Sends a prepared or uncertain write. However often that is done, it is applied at most once. */
  send<P extends MutationProcedure>(write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    return this.writer.send(this.boardId, write);
  }

  /** Finds the recorded outcome of a write, or else makes sure that it is never applied. */
  resolve<P extends MutationProcedure>(write: SavedWrite<P>): Promise<WriteOutcome<P>> {
    return this.writer.resolve(this.boardId, write);
  }

  /** For a bridge: forgets the cursors of processes that will write no more. It throws unless that is done. */
  async collectCursors(realm: string, cursors: Input<"cursors.collect">["cursors"]): Promise<void> {
    const call = rpc(this.boardId, "cursors.collect", JSON.stringify({ realm, cursors }));
    call.headers[header.idempotent] = "1";
    await this.api.retryRead(() => this.api.attempt(call, procedureValues["cursors.collect"]));
  }

  async query<Result = JsonObject>(sql: string, options: QueryOptions = {}): Promise<QueryResult<Result>> {
    checkOptions("query", options, queryOptions);
    const result = this.api.read(this.boardId, "query.execute", queryInput(sql, options));
    return result as Promise<QueryResult<Result>>;
  }

  liveQuery<Result = JsonObject>(
    sql: string,
    options: LiveQueryOptions = {},
  ): AsyncGenerator<QueryResult<Result>> {
    checkOptions("liveQuery", options, [...queryOptions, ...streamOptions, "onInterrupted"]);
    return liveQuery(this.api, this.boardId, sql, options) as AsyncGenerator<QueryResult<Result>>;
  }

  async changes(after: number, options: { limit?: number } = {}): Promise<Value<"changes.read">> {
    checkOptions("changes", options, ["limit"]);
    return this.api.read(this.boardId, "changes.read", { after, ...options });
  }

  watch(options: WatchOptions = {}): AsyncGenerator<FeedEvent> {
    checkOptions("watch", options, ["after", ...streamOptions, "onInterrupted"]);
    return watch(this.api, this.boardId, options);
  }

  export(options: ExportOptions = {}): AsyncGenerator<ExportLine> {
    checkOptions("export", options, [...streamOptions, "sequences"]);
    return exportBoard(this.api, this.boardId, options);
  }

  schema(): Promise<Value<"schema.read">> {
    return this.api.read(this.boardId, "schema.read", {});
  }

  stats(): Promise<Value<"node.stats">> {
    return this.api.read(this.boardId, "node.stats", {});
  }
}
