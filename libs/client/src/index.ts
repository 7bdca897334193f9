import { Client, type ClientOptions } from "./board/client.ts";
import { openRealm, type Realm, type RealmOptions } from "./transit/realm.ts";

export type { Change } from "#protocol/board/changes";
export type { BoardError, BoardErrorTag } from "#protocol/board/errors";
export type { ExportLine } from "#protocol/board/export";
export type { Column, ColumnType, Row } from "#protocol/board/rows";
export type { Json, JsonObject } from "#protocol/json";
export { action, allActions, allResourceActions, resourceAction } from "#protocol/transit/authorization";
export type { Command, CommandInput, OperationInput, RecordedOutcome } from "#protocol/transit/commands";
export type { ProcessInfo, SendReference } from "#protocol/transit/processes";
export type {
  BoardResult,
  MigrateEachOptions,
  MigrationTally,
  QueryEachOptions,
} from "./board/across-boards.ts";
export type { AbortOptions, PastOptions, StreamOptions } from "./board/api.ts";
export type { Board, RestoreOptions, SchemaChange, SchemaChangeOptions } from "./board/board.ts";
export type { BulkOptions, BulkOutcome, BulkProgress } from "./board/bulk.ts";
export type { TokenSource } from "./board/credentials.ts";
export type {
  DeleteOptions,
  Entity,
  InsertOptions,
  KeyOptions,
  ReturningOptions,
  RowVersion,
  UpdateOptions,
  WriteOptions,
} from "./board/entity.ts";
export type { FeedEvent, WatchOptions } from "./board/feed.ts";
export type { Live, LiveOptions, LiveResult } from "./board/live.ts";
export type { OutboxOutcome } from "./board/outbox/contents.ts";
export type { OutboxEntity, Queued, QueueOptions } from "./board/outbox/entity.ts";
export { indexedDbStorage } from "./board/outbox/indexed-db.ts";
export type {
  FailedWrite,
  Outbox,
  OutboxOptions,
  OutboxStatus,
  PendingWrite,
} from "./board/outbox/outbox.ts";
export type { TextStore } from "./board/outbox/queue.ts";
export { defineStorage, memoryStorage, type OutboxStorage } from "./board/outbox/storage.ts";
export type { LiveQueryOptions, QueryOptions, QueryResult } from "./board/query.ts";
export { ReadError } from "./board/replies.ts";
export type { FindInput, FindOptions, Page, Patch, RowEdit, Stored, Where } from "./board/row-types.ts";
export type { SavedWrite } from "./board/saved-write.ts";
export {
  defineSchema,
  type PolicyDefinition,
  type Schema,
  type SchemaDefinition,
} from "./board/schema/define.ts";
export type { MigrateOptions, MigrationOutcome } from "./board/schema/migrate.ts";
export type {
  TypedBoard,
  TypedEntity,
  TypedOutbox,
  TypedOutboxEntity,
  TypedTransaction,
} from "./board/schema/typed-board.ts";
export type { ChangeOf, NewRowOf, PatchOf, RowOf, StepOf, WhereOf } from "./board/schema/typed-rows.ts";
export type { BatchStep } from "./board/steps.ts";
export type { TransactionOptions, TransactionOutcome } from "./board/transaction/run.ts";
export type { Transaction, TransactionEntity } from "./board/transaction/transaction.ts";
export type { Prepared, WriteInput, WriteOutcome } from "./board/writer.ts";
export { fetchTransport } from "./http/fetch-transport.ts";
export type { Delivery, Exchange, HttpRequest, StreamedReply, Transport } from "./http/transport.ts";
export type { RetryPolicy } from "./retry.ts";
export type { Clock, Runtime } from "./runtime.ts";
export { everyItem, type ReadOptions, type RealmRuntime } from "./transit/api.ts";
export { decodeValue, encodeValue, ValueError } from "./transit/json-values.ts";
export type { SendOutcome } from "./transit/keyed.ts";
export {
  type Accepted,
  type CommandOutcome,
  type PendingCommand,
  RealmError,
  type RealmErrorCode,
  type RealmFailure,
} from "./transit/outcomes.ts";
export type { Enrolment, GrantInput, Policy, PolicyChangeInput, Rights } from "./transit/policy.ts";
export type {
  AwaitOptions,
  CallOutcome,
  KindContract,
  Process,
  SendOptions,
  SendResult,
  When,
} from "./transit/process.ts";
export type { Realm, RealmOptions, SessionOptions } from "./transit/realm.ts";
export type { Block, Contents, Resource, Snapshot } from "./transit/resource.ts";
export type { Recovered } from "./transit/sequencer.ts";
export type { CommandStore } from "./transit/signed-command.ts";
export { generateKey, type Signer } from "./transit/signer.ts";
export type {
  HistoryStep,
  RunResult,
  RunSummary,
  SignalOptions,
  StartOptions,
  WorkflowContract,
  WorkflowRun,
} from "./transit/workflows/run.ts";
export type { RunFilter, RunList, RunsOutcome } from "./transit/workflows/run-list.ts";
export type { Schedule, ScheduleState, ScheduleTerms } from "./transit/workflows/schedule.ts";
export type { RunError } from "./transit/workflows/step-results.ts";
export type { Client, ClientOptions };

/** Makes a client. Nothing is sent until its first call. */
export function connect(options: ClientOptions): Client {
  return new Client(options);
}

/** Makes a client of one realm. Nothing is sent until its first call. */
export function connectRealm(options: RealmOptions): Realm {
  return openRealm(options);
}
